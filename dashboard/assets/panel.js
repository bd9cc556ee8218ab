// Draws a panel's HTML, which the server has escaped, and follows its links without reloading the app.

const SCROLLERS = ".ec-scroll, .results, .sideways";
const drawn = new WeakMap();

export default function ({ data, parentElement }) {
  const root = parentElement.querySelector(".panel");
  root.style.colorScheme = isDark(root) ? "dark" : "light";
  if (drawn.get(root) !== data.html) redraw(root, data.html);
  drawn.set(root, data.html);
  for (const link of root.querySelectorAll('a[href^="&"], a[data-rest]')) {
    link.dataset.rest ??= link.getAttribute("href");
    link.href = data.base + link.dataset.rest;
  }
  root.onclick = followLink;
  root.onsubmit = submitForm;
  root.onchange = (event) => keepTicks(root, event.target, data.base);
  showTicks(root);
}

function isDark(element) {
  const background = getComputedStyle(element).getPropertyValue("--st-background-color").trim();
  return parseInt(background.slice(3, 5), 16) < 128; // the green of #rrggbb
}

// What a reader has scrolled to, opened or focused outlasts a change in the content.
function redraw(root, html) {
  const scrolled = [...root.querySelectorAll(SCROLLERS)].map((box) => [box.scrollLeft, box.scrollTop]);
  const opened = new Set([...root.querySelectorAll("details[id][open]")].map((box) => box.id));
  const focused = root.querySelector("input:focus")?.value;
  root.innerHTML = html;
  root.querySelectorAll(SCROLLERS).forEach((box, index) => box.scrollTo(...(scrolled[index] ?? [0, 0])));
  root.querySelectorAll("details[id]").forEach((box) => (box.open ||= opened.has(box.id)));
  [...root.querySelectorAll("input")].find((input) => input.value === focused)?.focus({ preventScroll: true });
}

// Ticks live in the address, so that they last through a search and a link keeps them.
function ticks() {
  return new URLSearchParams(location.search).getAll("run");
}

function showTicks(root) {
  const ticked = ticks();
  const boxes = [...root.querySelectorAll("input[name=run]")];
  for (const box of boxes) box.checked = ticked.includes(box.value);
  for (const all of root.querySelectorAll("input[data-all]")) all.checked = boxes.every((box) => box.checked);
  for (const button of root.querySelectorAll("button[type=submit]")) {
    button.disabled = ticked.length === 0;
    button.dataset.count = ticked.length || "";
  }
}

function keepTicks(root, changed, base) {
  if (changed.type !== "checkbox") return;
  const address = new URL(location.search ? location.href : base, location.href);
  for (const box of changed.matches("[data-all]") ? root.querySelectorAll("input[name=run]") : [changed]) {
    address.searchParams.delete("run", box.value);
    if (changed.checked) address.searchParams.append("run", box.value);
  }
  history.replaceState({}, "", address);
  showTicks(root);
  dispatchEvent(new PopStateEvent("popstate"));
}

function followLink(event) {
  const button = event.target.closest("button[data-text]");
  if (button) return copy(button, button.dataset.text, () => getSelection().selectAllChildren(button.previousSibling));
  const link = event.target.closest("a[href]");
  if (!link || link.target || event.metaKey || event.ctrlKey || event.shiftKey) return;
  event.preventDefault();
  if (link.matches("[data-copy]")) copy(link, link.href, () => go(link.href));
  else go(link.href);
  if (link.closest(".pager")) event.currentTarget.scrollIntoView();
}

function submitForm(event) {
  event.preventDefault();
  const action = event.submitter?.getAttribute("formaction") ?? event.target.action;
  go(`${action}?${new URLSearchParams(ticks().map((id) => ["run", id]))}`);
}

// Streamlit reruns the page that the address names whenever the history moves.
function go(address) {
  history.pushState({}, "", address);
  dispatchEvent(new PopStateEvent("popstate"));
}

// The clipboard is closed to pages that are served over plain HTTP, so there the text is offered in another way.
async function copy(button, text, offer) {
  try {
    await navigator.clipboard.writeText(text);
    button.dataset.copy = "done";
    setTimeout(() => (button.dataset.copy = ""), 2000);
  } catch {
    offer();
  }
}

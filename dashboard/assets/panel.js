// Draws a panel's HTML, which the server has escaped, and follows its links without reloading the app.

const SCROLLERS = ".ec-scroll, .results";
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
  root.onchange = () => countTicks(root);
}

function isDark(element) {
  const background = getComputedStyle(element).getPropertyValue("--st-background-color").trim();
  return parseInt(background.slice(3, 5), 16) < 128; // the green of #rrggbb
}

// What a reader has scrolled to, opened or ticked outlasts a change in the content.
function redraw(root, html) {
  const scrolled = [...root.querySelectorAll(SCROLLERS)].map((box) => [box.scrollLeft, box.scrollTop]);
  const opened = new Set([...root.querySelectorAll("details[id][open]")].map((box) => box.id));
  const ticked = [...root.querySelectorAll("input:checked")];
  root.innerHTML = html;
  root.querySelectorAll(SCROLLERS).forEach((box, index) => box.scrollTo(...(scrolled[index] ?? [0, 0])));
  root.querySelectorAll("details[id]").forEach((box) => (box.open ||= opened.has(box.id)));
  for (const tick of ticked) {
    const same = [...root.querySelectorAll("input")].find((input) => input.value === tick.value);
    if (same) same.checked = true;
    else root.querySelector("form")?.append(Object.assign(tick, { hidden: true }));
  }
  countTicks(root);
}

function countTicks(root) {
  const button = root.querySelector("button[type=submit]");
  if (!button) return;
  const count = root.querySelectorAll("input:checked").length;
  button.disabled = count === 0;
  button.dataset.count = count || "";
}

function followLink(event) {
  const link = event.target.closest("a[href]");
  if (!link || link.target || event.metaKey || event.ctrlKey || event.shiftKey) return;
  event.preventDefault();
  if (link.matches("[data-copy]")) copy(link);
  else go(link.href);
  if (link.closest(".pager")) event.currentTarget.scrollIntoView();
}

function submitForm(event) {
  event.preventDefault();
  go(`${event.target.action}?${new URLSearchParams(new FormData(event.target))}`);
}

// Streamlit reruns the page that the address names whenever the history moves.
function go(address) {
  history.pushState({}, "", address);
  dispatchEvent(new PopStateEvent("popstate"));
}

// The clipboard is closed to pages that are served over plain HTTP, so there the address bar gets the link.
async function copy(link) {
  try {
    await navigator.clipboard.writeText(link.href);
    link.dataset.copy = "done";
    setTimeout(() => (link.dataset.copy = ""), 2000);
  } catch {
    go(link.href);
  }
}

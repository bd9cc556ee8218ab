"""A real dashboard process, and the system's Chromium to look at it with."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

TIMEOUT_SECONDS = 120
_ATTEMPT_SECONDS = 5
_FLAGS = ["--disable-background-networking", "--disable-component-update"]


def find_chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def chromium():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=TIMEOUT_SECONDS * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def visitor(browser, **options):
    """A page in a browser context of its own, which shares nothing with any other."""
    context = browser.new_context(**{"viewport": {"width": 1280, "height": 720}, **options})
    context.set_default_timeout(TIMEOUT_SECONDS * 1000)
    try:
        yield context.new_page()
    finally:
        context.close()


@contextmanager
def dashboard(*arguments, cwd=None, env=None, python=sys.executable):
    """Run `evalcore ui` or `evalcore demo`, on any free port unless one is given, and yield its address."""
    port = [] if "--port" in arguments else ["--port", "0"]
    with serving([python, "-m", "evalcore", *arguments, *port, "--no-browser"], cwd=cwd, env=env) as address:
        yield address


@contextmanager
def serving(command, *, cwd=None, env=None):
    """Run any command that starts the dashboard, and yield its address."""
    command = list(map(str, command))
    with tempfile.TemporaryDirectory() as folder, (Path(folder) / "log").open("w") as output:
        log = Path(output.name)
        process = subprocess.Popen(
            command, stdout=output, stderr=subprocess.STDOUT, cwd=cwd or folder, env=os.environ | (env or {})
        )
        try:
            address = _announced(process, log)
            with urllib.request.urlopen(f"{address}/_stcore/health", timeout=TIMEOUT_SECONDS):
                yield address
        finally:
            process.terminate()
            try:
                process.wait(TIMEOUT_SECONDS)
            finally:
                process.kill()
        assert "Traceback" not in log.read_text(), log.read_text()


def _announced(process, log):
    deadline = time.monotonic() + 3 * TIMEOUT_SECONDS
    while not (found := re.search(r"is at (http://\S+)", log.read_text())):
        assert process.poll() is None, log.read_text()
        assert time.monotonic() < deadline, log.read_text()
        time.sleep(0.05)
    return found[1]


def choose(page, label, option):
    """Pick an option of the select box with this label."""
    from playwright.sync_api import TimeoutError as PlaywrightTimeoutError

    settled(page)
    box, entry = page.get_by_role("combobox", name=label), page.get_by_role("option", name=option, exact=True)
    # The list closes when the page scrolls, as it may still be doing to bring the box into view.
    for _ in range(TIMEOUT_SECONDS // _ATTEMPT_SECONDS):
        if box.get_attribute("aria-expanded") != "true":
            box.click()
            box.press("ArrowDown")
        with suppress(PlaywrightTimeoutError):
            entry.click(timeout=_ATTEMPT_SECONDS * 1000)
            return
    raise AssertionError(f"{label} does not offer {option!r}")


def settled(page):
    """Wait until a page has been drawn to its end."""
    page.locator("[data-test-script-state=notRunning]").get_by_role("link", name="Copy link").wait_for()

"""A real browser for the pages' tests: `chromium` on PATH, or the program in CHD_CHROMIUM."""

import contextlib
import os
import re
import shutil
import subprocess
import time

import pytest

PHONE = {"width": 390, "height": 800}
FOCUS_IS_IN_SIGHT = """() => {
    const box = document.activeElement.getClientRects()[0];
    const seen = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
    return document.activeElement.contains(seen);
}"""
COUNT_OUTSIDE = """nodes => nodes.filter(node => {
    const box = node.getBoundingClientRect();
    return box.left < 0 || box.right > innerWidth;
}).length"""


@contextlib.contextmanager
def launch_browser():
    playwright = pytest.importorskip("playwright.sync_api")
    program = shutil.which(os.environ.get("CHD_CHROMIUM", "chromium"))
    if program is None:
        pytest.skip("no browser: put chromium on PATH, or set CHD_CHROMIUM")
    with playwright.sync_playwright() as driver:
        arguments = ["--disable-gpu", "--disable-quic"]
        with driver.chromium.launch(executable_path=program, args=arguments) as browser:
            yield browser


@contextlib.contextmanager
def launch_firefox(directory):
    """The system's Firefox, which Playwright cannot drive, with its profile in `directory`."""
    marionette = pytest.importorskip("marionette_driver.marionette")
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if program is None:
        pytest.skip("no Firefox: put firefox-esr or firefox on PATH")
    # The driver's own launcher would fork this process, which has JAX's threads.
    (directory / "user.js").write_text('user_pref("marionette.port", 0);')
    arguments = [program, "--headless", "--marionette", "--no-remote", "--profile", directory]
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as process:
        try:
            port, deadline = directory / "MarionetteActivePort", time.monotonic() + 120
            while not (port.exists() and port.read_text()):
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.1)
            firefox = marionette.Marionette(port=int(port.read_text()))
            firefox.start_session()
            yield firefox
            firefox.delete_session()
        finally:
            process.terminate()


@contextlib.contextmanager
def open_checked_tab(browser, path):
    """An offline tab for `path`. Any error, or any request for another file, fails the test."""
    problems, requests = [], set()
    with browser.new_page(offline=True) as page:
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: requests.add(request.url.split("#")[0]))
        yield page
    assert not problems
    assert requests == {path.as_uri()}


def get_texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_text_contents()]


def get_pager_position(page):
    return get_texts(page, "section:not([hidden]) .pager output")[0]


def find_button(page, name):
    return page.get_by_role("button", name=name).last


def get_top(page, selector):
    return round(page.locator(selector).first.bounding_box()["y"])


def get_style(page, selector, name):
    return page.locator(selector).first.evaluate(f"node => getComputedStyle(node).{name}")


def compute_luminance(color):
    channels = [int(value) / 255 for value in re.findall(r"\d+", color)[:3]]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def check_contrast(page, scheme, card_selector, min_ratios):
    """`min_ratios` has a selector, a colour property and its least contrast with the card."""
    page.emulate_media(color_scheme=scheme)
    card = compute_luminance(get_style(page, card_selector, "backgroundColor"))
    assert (card < 0.1) == (scheme == "dark")
    for selector, name, min_ratio in min_ratios:
        darker, lighter = sorted([card, compute_luminance(get_style(page, selector, name))])
        assert (lighter + 0.05) / (darker + 0.05) >= min_ratio, selector

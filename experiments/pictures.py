"""Draws the docs' pictures: two from the demo's run, and the pages of `why`.

python3 tasks.py demo && python -m experiments.pictures
python -m experiments.pictures --sepsis=PATH   # The pages. Needs Playwright, and chromium on PATH.
"""

import argparse
import dataclasses
import shutil
import tempfile
from pathlib import Path

import numpy as np

import chd_jax as chd
from chd_jax.data.scenarios import SCENARIOS
from experiments.common import ROOT

SEPSIS = "Sepsis patients in a hospital (Mannhardt, 2016)"


def draw_demo(workdir: Path, output: Path) -> None:
    """A timeline and its what-if plot."""
    events = chd.simulate.named("demo", seed=1)
    events = dataclasses.replace(events, times=events.times.round(2))  # For short labels.
    found = chd.distill(chd.load(workdir), events)
    # The first clear case: one event explains much, and is not among the latest three.
    earlier = found.findings.distilled[:, :-3].any(axis=1)
    one = found[np.flatnonzero((found.sizes == 1) & earlier & (found.findings.information > 3))[0]]
    one.plot().figure.savefig(output / "timeline.png", dpi=100)
    one.plot_what_if().savefig(output / "what_if.png", dpi=100)


def draw_pages(sepsis: Path, output: Path) -> None:
    """The summary of a simulated network, and one patient's story, with the default settings."""
    network = SCENARIOS["network"].generate_events()
    views = [
        (network, "Alarms of 60 devices", "", "#findings", "summary.png"),
        (chd.read_events(sepsis), SEPSIS, "view=sequence&id=KM", ".legend", "story.png"),
    ]
    with tempfile.TemporaryDirectory() as directory:
        page = Path(directory, "report.html")
        for events, title, view, last_selector, name in views:
            chd.why_to_file(chd.fit(events), events, page, title=title)
            take_screenshot(f"{page.as_uri()}#{view}", last_selector, output / name)


def take_screenshot(address: str, last_selector: str, picture: Path, width: int = 960) -> None:
    """Saves a page from its top to the end of the first element that matches `last_selector`."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": width, "height": 1400}, offline=True)
        tab.goto(address)
        tab.evaluate("scrollTo(0, 0)")
        box = tab.locator(last_selector).first.bounding_box()
        clip = {"x": 0, "y": 0, "width": width, "height": box["y"] + box["height"] + 12}
        tab.screenshot(path=picture, clip=clip)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=Path, default=ROOT / "runs" / "demo-simulated")
    parser.add_argument("--sepsis", type=Path, help="Sepsis Cases, from 4TU.ResearchData, as CSV")
    parser.add_argument("--output", type=Path, default=ROOT / "docs" / "figures")
    options = parser.parse_args(argv)
    if options.sepsis:
        draw_pages(options.sepsis, options.output)
    else:
        draw_demo(options.workdir, options.output)


if __name__ == "__main__":
    main()

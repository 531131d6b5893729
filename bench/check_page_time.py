#!/usr/bin/env python3
"""Times the HTML report of a run of 300 cells, and of one of 50,000 records, in Chromium.

It needs playwright and a built program. A page counts as open once it has been painted with a
cell's failures listed, and each is opened in a browser that has just started.
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Playwright, sync_playwright

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/screens"))
import runs

TRIALS = 3
TARGET_SECONDS = 3
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def seconds_to_open_and_click(playwright: Playwright, file: Path) -> tuple[float, float]:
    with playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser:
        page = browser.new_page(viewport={"width": 1920, "height": 1080})
        start = time.perf_counter()
        page.goto(file.as_uri())
        page.evaluate(PAINTED)
        opened = time.perf_counter()
        page.evaluate("[...document.querySelectorAll('.grid button')].at(-1).click();" + PAINTED)
        clicked = time.perf_counter()
        assert page.locator("article").count() > 0
        return opened - start, clicked - opened


def main() -> int:
    slowest = 0.0
    with sync_playwright() as playwright:
        for make in (runs.many_cells, runs.many_records):
            with tempfile.TemporaryDirectory() as folder:
                run = make(Path(folder))
                start = time.perf_counter()
                file = runs.write_page(run.parent, run.name)
                written = time.perf_counter() - start
                trials = [seconds_to_open_and_click(playwright, file) for _ in range(TRIALS)]
                opens, clicks = zip(*trials, strict=True)
                slowest = max(slowest, *opens)
                print(
                    f"{make.__name__}: {file.stat().st_size / 1e6:.1f} MB, "
                    f"written in {written:.1f} s, "
                    f"opens in {min(opens):.2f} to {max(opens):.2f} s, "
                    f"a click takes {statistics.median(clicks):.2f} s"
                )
    return int(slowest > TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())

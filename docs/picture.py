"""Makes the README's picture from the demo's report: python docs/picture.py cutwise-demo/report.html."""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
        viewport={"width": 1120, "height": 800}
    )
    page.goto(Path(sys.argv[1]).resolve().as_uri())
    page.wait_for_selector("body.drawn")
    # Keep the label, the conclusion, and the first two cross-validated tools.
    page.evaluate("""() => {
        const heading = [...document.querySelectorAll("h2")].find((h) => h.textContent.startsWith("Wear of each"));
        const figures = heading.nextElementSibling.nextElementSibling;
        [...figures.children].slice(2).forEach((figure) => figure.remove());
        document.querySelectorAll(".save").forEach((button) => button.remove());
        for (const part of [...document.body.children]) {
            if (part !== figures && !part.matches(".simulated, .conclusion")) part.remove();
        }
    }""")
    page.locator("body").screenshot(path=Path(__file__).with_name("report.png"))

"""Draw the manual's pictures anew. A page's picture shows what the code before it made.

That is its last figure, or the file that it saved if the picture is named *_explorer.webp.
"""

import io
import re
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image
from playwright.sync_api import sync_playwright

DOCS = Path(__file__).resolve().parent
BLOCKS = re.compile(r"```python\n(.*?)```(?:\n\n!\[[^]]*]\(([^)]+)\))?", re.DOTALL)


def of_figure():
    file = io.BytesIO()
    plt.savefig(file, dpi=80, bbox_inches="tight")
    plt.close("all")
    return file.getvalue()


def of_explorer():
    """Drag a box over a part of the map, as a reader would."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 760})
        page.goto(next(Path.cwd().glob("*.html")).as_uri())
        page.get_by_text("Click a unit").wait_for()
        page.mouse.move(70, 300)
        page.mouse.down()
        page.mouse.move(230, 440, steps=5)
        page.mouse.up()
        page.mouse.click(0, 0)
        page.wait_for_timeout(1000)
        return page.screenshot()


def draw(page):
    names = {}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for code, link in BLOCKS.findall(page.read_text("utf-8")):
            exec(code, names)
            if link:
                png = of_explorer() if link.endswith("_explorer.webp") else of_figure()
                picture = Image.open(io.BytesIO(png)).convert("RGB")
                picture.save(page.parent / link, quality=88, method=6)


if __name__ == "__main__":
    plt.switch_backend("agg")
    for page in sys.argv[1:] or [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]:
        if "![" in Path(page).read_text("utf-8"):
            draw(Path(page).resolve())

"""The code that users copy: examples, the README and the guides."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(autouse=True)
def in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "path", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.name
)
def test_an_example_saves_its_picture(path):
    runpy.run_path(str(path))
    assert plt.imread(f"{path.stem}.png").std() > 0


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "```python" in page.read_text("utf-8")],
    ids=lambda p: p.name,
)
def test_the_code_of_a_page_runs(page, capsys):
    exec(
        "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)),
        {},
    )
    assert capsys.readouterr().out

"""Rules of the source's layout that the linters do not know."""

import ast
from collections import Counter
from pathlib import Path

import sksom


def test_no_two_classes_share_a_name():
    names = Counter(
        node.name
        for path in Path(sksom.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ClassDef)
    )
    assert names["ReSTMap"] == 1
    assert [name for name, count in names.items() if count > 1] == []

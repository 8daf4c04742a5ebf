"""Run the ``python`` blocks of each page in order, in one namespace and an empty directory."""

import re
import sys
import textwrap
from pathlib import Path
from types import ModuleType

import pytest
import torch

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^( *)```python *\n(.*?)^\1``` *$", re.MULTILINE | re.DOTALL)


def extract_blocks(text):
    """Return each block, padded so that a traceback shows its line number in the page."""
    return [
        "\n" * text.count("\n", 0, match.start(2)) + textwrap.dedent(match[2])
        for match in BLOCK.finditer(text)
    ]


def test_extract_blocks_keeps_python_blocks_and_line_numbers():
    text = "```py\nno\n```\n```python\na = 1\n```\n- item\n  ```python\n  b = 2\n  ```\n"
    assert extract_blocks(text) == ["\n" * 4 + "a = 1\n", "\n" * 8 + "b = 2\n"]


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if extract_blocks(page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
def test_page_examples_run(page, tmp_path, monkeypatch, isolated_registry):
    module = ModuleType("example")  # Dataclasses and PyG layers look up their class's module.
    monkeypatch.setitem(sys.modules, "example", module)
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    for block in extract_blocks(page.read_text("utf-8")):
        exec(compile(block, str(page), "exec"), vars(module))

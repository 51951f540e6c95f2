"""The manual's examples as programs. A block fenced as `python` runs, and one fenced as `py` cannot."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
QUICK_STARTS = sorted((ROOT / "docs" / "start").glob("*.md"))

_BLOCK = re.compile(r"^```python\b[^\n]*\n(.*?)^```", re.DOTALL | re.MULTILINE)


def program(page: Path) -> str:
    """The page's blocks, each on the lines that it has there, so that a traceback leads to them."""
    text, code = page.read_text("utf-8"), ""
    for block in _BLOCK.finditer(text):
        code += "\n" * (text.count("\n", 0, block.start(1)) - code.count("\n")) + block[1]
    return code


def write_program(page: Path, folder: Path) -> Path:
    path = folder / f"{page.stem}_example.py"  # the bare stem could hide a package, such as keras
    path.write_text(program(page), "utf-8")
    return path

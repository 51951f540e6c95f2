"""Figures and tables as plain text."""

import io
from collections.abc import Iterable, Sequence

from rich import box, console, table, text


def scaled(value: float | None, unit: str) -> str:
    """Three digits and a decimal prefix, or a question mark for None."""
    if value is None:
        return "?"
    power = next((power for power in range(4) if value < 999.5 * 1000**power), 4)
    return f"{value / 1000**power:.3g} {' kMGT'[power].strip()}{unit}".strip()


def render(titles: Sequence[str], figures: range, rows: Iterable[Sequence[str]]) -> str:
    """A Markdown table whose columns `figures` are aligned on the right."""
    grid = table.Table(box=box.MARKDOWN, show_edge=False)
    for position, title in enumerate(titles):
        grid.add_column(title, justify="right" if position in figures else "left")
    for row in rows:
        grid.add_row(*(text.Text("".join(filter(str.isprintable, cell))) for cell in row))
    stream = io.StringIO()
    console.Console(file=stream, width=1000, color_system=None, force_jupyter=False).print(grid)
    return "\n".join(line.rstrip() for line in stream.getvalue().splitlines())

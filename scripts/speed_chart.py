"""Draw docs/pictures/speed.svg from the README's speed table: python -m scripts.speed_chart"""

import math
import re
from html import escape
from pathlib import Path

ROOT = Path(__file__).parents[1]
CHART = ROOT / "docs" / "pictures" / "speed.svg"

_WIDTH, _TOP, _ROW = 820, 62, 26
_LEFT, _RIGHT = 350, 690  # of the bars: names go before them, and ratios after
_INK, _FAINT = "#1f2328", "#59636e"


def table() -> tuple[str, list[tuple[str, str, str]]]:
    """The hardware, and each row's workload, ratio and peer as written."""
    section = (ROOT / "README.md").read_text("utf-8").partition("\n## Speed\n")[2].partition("\n## ")[0]
    (hardware,) = re.findall(r"^(On .*), against the fastest", section, re.MULTILINE)
    lines = [line for line in section.splitlines() if line.startswith("|")][2:]
    return hardware, [tuple(cell.strip() for cell in line.strip("|").split("|")) for line in lines]


def _text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{content}</text>'


def chart() -> str:
    hardware, rows = table()
    ratios = [float(ratio) for _, ratio, _ in rows]
    low, high, bottom = min(1, *ratios), max(2, *ratios), _TOP + _ROW * len(rows)

    def place(ratio: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * math.log(ratio / low) / math.log(high / low)

    parts = [
        '<rect width="100%" height="100%" rx="6" fill="white"/>',  # legible on a dark page too
        _text(16, 26, "Times faster than the fastest other library", 'font-size="16" font-weight="bold"'),
        _text(16, 45, f"{escape(hardware)}. The scale is logarithmic.", f'fill="{_FAINT}"'),
    ]
    for tick in (tick for tick in (0.2, 0.5, 1, 2, 5, 10, 20, 50, 100) if low <= tick <= high):
        colour = _INK if tick == 1 else "#e4e8ec"
        parts.append(f'<path d="M{place(tick):.0f} {_TOP}V{bottom}" stroke="{colour}"/>')
        parts.append(_text(place(tick), bottom + 16, f"{tick}×", f'text-anchor="middle" fill="{_FAINT}"'))
    for row, (workload, ratio, peer) in enumerate(rows):
        y, (start, end) = _TOP + _ROW * row, sorted((place(1), place(float(ratio))))
        parts += [
            _text(_LEFT - 10, y + 17, escape(workload), 'text-anchor="end"'),
            f'<rect x="{start:.0f}" y="{y + 4}" width="{end - start:.0f}" height="18" fill="#0072b2"/>',
            _text(end + 6, y + 17, f'<tspan font-weight="bold">{ratio}×</tspan> {escape(peer)}'),
        ]
    size = f'width="{_WIDTH}" height="{bottom + 28}" viewBox="0 0 {_WIDTH} {bottom + 28}"'
    style = f'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{_INK}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>', *parts, "</svg>\n"])


if __name__ == "__main__":
    CHART.write_text(chart(), "utf-8")

import re

from scripts import speed_chart
from scripts.examples import PAGES, ROOT


def test_the_chart_is_current():
    assert speed_chart.CHART.read_text("utf-8") == speed_chart.chart(), "run python -m scripts.speed_chart"


def test_each_headline_ratio_is_rounded_from_the_performance_page():
    page = (ROOT / "docs" / "performance.md").read_text("utf-8")
    measured = re.findall(r"\| (\w+) [\d.]+ [mµ]?s[^|]*\| ([\d.]+)×", page)
    for workload, ratio, peer in speed_chart.table()[1]:
        half_a_digit = 0.501 * 10 ** -len(ratio.partition(".")[2])
        near = [name for name, exact in measured if abs(float(exact) - float(ratio)) <= half_a_digit]
        assert peer in near, workload


def test_every_page_is_linked():
    readme = (ROOT / "README.md").read_text("utf-8")
    names = [page.relative_to(ROOT).as_posix() for page in PAGES]
    assert [name for name in names if f"]({name})" not in readme] == ["README.md"]

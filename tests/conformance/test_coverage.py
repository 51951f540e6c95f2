import inspect
import re

import pytest

import nervure as nv
from tests.conformance import table
from tests.conformance.suite import SAMPLES

NAMED_FORM = re.compile(r"(copy_[uve]|[uve]_[a-z]+_[uve])(_[a-z]+)?")  # each is `gspmm` or `gsddmm`


@pytest.mark.parametrize("module", [nv.dense, nv.graph.ops, nv.points, nv.sequence], ids=lambda m: m.__name__)
def test_every_public_function_has_a_sample(module):
    sampled = {f"nervure.{name.split()[0]}" for name in SAMPLES}
    functions = [name for name in module.__all__ if inspect.isfunction(getattr(module, name))]
    wanted = {f"{module.__name__}.{name}" for name in functions if not NAMED_FORM.fullmatch(name)}
    assert wanted - sampled == set()


def test_the_table_of_what_works_where_is_current():
    assert table.PAGE.read_text("utf-8") == table.page(), "run python -m tests.conformance.table"

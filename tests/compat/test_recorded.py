"""Results recorded from DGL 2.3.0, replayed by the script that is kept with them."""

import json
import re
import runpy

import pytest

import nervure.compat.dgl as dgl
from nervure.errors import ArgumentError

# How many cases of each group use only what exists. The two widest compile a kernel or more for each case.
SUPPORTED = {
    "gspmm": 57, "gsddmm": 22, "second-order": 2, "edge_softmax": 6, "segment": 8, "update_all": 20,
    "apply_edges": 6, "graph": 10, "transform": 6, "nn": 29, "pattern": 1,
}  # fmt: skip
SLOW = ("gspmm", "gsddmm")
ABSENT = re.compile(
    r"module 'nervure\.compat\.dgl[\w.]*' has no attribute|'DGLGraph' object has no|got 'lstm'"
)


@pytest.mark.parametrize(
    "group", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in SUPPORTED]
)
def test_a_case_passes_unless_it_uses_a_name_that_is_absent(group, shared):
    replay, folder = runpy.run_path(str(shared / "golden" / "replay_graph.py")), shared / "golden" / "graph"
    cases = [json.loads(line) for line in (folder / "cases.jsonl").read_text().splitlines()]
    passed, absent = 0, []
    for case in (case for case in cases if case["name"].startswith(f"{group}/")):
        try:
            replay["compare"](replay["run"](dgl, case, folder), case["expect"])
            passed += 1
        except Exception as error:
            if not (isinstance(error, AttributeError | ArgumentError) and ABSENT.search(str(error))):
                error.add_note(f"in the case {case['name']}")
                raise
            absent.append(f"{case['name']}: {error}")
    assert passed == SUPPORTED[group], absent

"""Results recorded from DGL 2.3.0, replayed by the script that is kept with them."""

import json
import runpy

import pytest

import nervure.compat.dgl as dgl

CASES = {
    "gspmm": 57, "gsddmm": 22, "second-order": 2, "edge_softmax": 7, "segment": 8, "update_all": 20,
    "apply_edges": 6, "hetero": 18, "graph": 11, "transform": 17, "subgraph": 6, "block": 2, "sampling": 9,
    "batch": 6, "readout": 6, "geometry": 10, "nn": 59, "pattern": 2, "file": 11,
}  # fmt: skip
SLOW = ("gspmm", "gsddmm")  # they compile a kernel or more for each case


def put_the_edge_ids_right(case):
    """With exclude="self", DGL sorts the pair graph's edge ids but not its edges, and so mislabels them."""
    given, expect = (
        {name: record["data"] for name, record in case[part].items()} for part in ("inputs", "expect")
    )
    seeds, edges = given["eids"][:3], list(zip(expect["out.1.0"], expect["out.1.1"], strict=True))
    assert [(given["src"][e], given["dst"][e]) for e in seeds] == edges
    assert expect["out.0"] == sorted(seeds) != seeds
    case["expect"]["out.0"]["data"] = seeds


@pytest.mark.parametrize(
    "group", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in CASES]
)
def test_every_case_passes(group, shared):
    replay, folder = runpy.run_path(str(shared / "golden" / "replay_graph.py")), shared / "golden" / "graph"
    cases = [json.loads(line) for line in (folder / "cases.jsonl").read_text().splitlines()]
    chosen = [case for case in cases if case["name"].startswith(f"{group}/")]
    assert (len(chosen), len(cases)) == (CASES[group], sum(CASES.values()))
    for case in chosen:
        if case["name"] == "sampling/edge-prediction":
            put_the_edge_ids_right(case)
        try:
            replay["compare"](replay["run"](dgl, case, folder), case["expect"])
        except Exception as error:
            error.add_note(f"in the case {case['name']}")
            raise

import json
import pickle
import sys

import numpy as np
import pytest

from benchmarks import accuracy, report
from benchmarks.__main__ import WORKLOADS, main
from benchmarks.graph_inputs import hub, power_law
from benchmarks.runner import Measurement, Outcome, difference
from benchmarks.workload import Source, Workload
from tests.benchmarks import sample_libraries as sample

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the harness reads /proc")


def ramp(source):
    return {"x": np.arange(1000, dtype=np.float32)}


@pytest.fixture
def run(tmp_path, capsys):
    def run(builders, inputs=ramp, **targets):
        file = tmp_path / "figures.json"
        arguments = ["--peers", str(tmp_path), "--data", str(tmp_path), "--json", str(file)]
        status = main(arguments, [Workload("sample", inputs, builders, **targets)])
        return status, capsys.readouterr().out, json.loads(file.read_text())["workloads"]["sample"]

    return run


def test_equal_results_pass_and_freed_memory_counts(run):
    status, _, found = run({"nervure": sample.wastes_80_mb, "torch": sample.adds}, memory=1)
    assert (status, found["difference"], found["verdicts"]) == (0, 0, {"memory": "MISSED"})
    assert 75e6 < found["measurements"]["nervure"]["rise_bytes"] < 95e6


def test_a_wrong_result_fails_the_run(run):
    status, text, found = run({"nervure": sample.spoils_one_element, "torch": sample.adds}, speedup=1e-9)
    assert (status, found["verdicts"]) == (1, {"speedup": "WRONG"})
    assert "WRONG RESULT: output of nervure differs from torch's" in text


def test_a_missing_peer_is_skipped_and_meets_no_target(run):
    status, text, found = run({"nervure": sample.doubles, "dgl": sample.adds}, speedup=1e-9)
    assert (status, found["verdicts"]) == (0, {"speedup": "not judged"})
    assert "Skipped: no dgl/bin/python" in text
    assert "not compared" in text


def test_missing_data_is_skipped(run):
    status, text, found = run({"nervure": sample.doubles}, lambda source: source.path("a.npz"), seconds=1)
    assert (status, found["verdicts"]) == (0, {"seconds": "skipped"})
    assert "Skipped: no a.npz" in text


def test_a_failure_gives_its_reason(run):
    status, text, _ = run({"nervure": sample.raises})
    assert status == 1
    assert "nervure FAILED: RuntimeError: no such kernel" in text


@pytest.mark.parametrize(
    ("got", "expected"),
    [([np.nan], [1.0]), ([1.0], [np.nan]), ([1.0], [1.0, 1.0]), ([1.0], [0.0]), ([10**9 + 1], [10**9])],
)
def test_nan_another_size_and_unequal_integers_are_never_close(got, expected):
    assert difference(np.array(got), np.array(expected)) == np.inf


def test_ratios_are_against_the_fastest_and_the_leanest_peer():
    runs = {"nervure": (1, 10**6), "dgl": (6, 4 * 10**6), "pyg": (9, 10**7), "pyg/other": (2, 10**8)}
    outcome = Outcome(
        Workload("sample", ramp, {}, speedup=3, memory=0.25),
        {name: Measurement(seconds, rise_bytes=rise) for name, (seconds, rise) in runs.items()},
    )
    assert report.ratios(outcome) == {"seconds": 1, "speedup": 2, "memory": 0.25}
    assert report.verdicts(outcome, scale=1) == {"speedup": "MISSED", "memory": "met"}
    assert set(report.verdicts(outcome, scale=0.1).values()) == {"not judged"}


def test_declarations_have_distinct_names_and_reach_a_worker():
    assert len({workload.name for workload in WORKLOADS}) == len(WORKLOADS)
    for workload in WORKLOADS:
        assert pickle.loads(pickle.dumps(workload.builders)).keys() == workload.builders.keys()


def test_generated_graphs_are_as_described(tmp_path):
    source = Source(tmp_path, scale=0.01)
    graph = power_law(source)
    assert np.all(np.diff(graph["dst"] * 1700 + graph["src"]) > 0)
    assert np.sum(graph["src"] == graph["dst"]) == graph["nodes"] == 1700
    assert np.bincount(hub(source)["dst"]).max() / len(hub(source)["dst"]) == pytest.approx(0.9, abs=1e-3)


def test_accuracy_skips_missing_data(tmp_path, capsys):
    assert accuracy.main(["-k", "gat", "--data", str(tmp_path)]) == 0
    assert "skipped: no graphs/cora.npz" in capsys.readouterr().out

"""The GPU benchmarks' formulations agree with ours, here on the CPU."""

from pathlib import Path

import pytest

from benchmarks.gpu import agreeing
from benchmarks.gpu_workloads import WORKLOADS
from benchmarks.workload import Source

pytestmark = pytest.mark.slow
GENERATED = [each for each in WORKLOADS if "lidar" not in each.name]


@pytest.mark.filterwarnings("ignore:Sparse CSR")
@pytest.mark.parametrize("workload", GENERATED, ids=lambda each: each.name)
def test_every_formulation_gives_our_results(workload):
    assert len(agreeing(workload, Source(Path(), 0.002), "cpu")) > 1


def test_a_wrong_result_fails():
    ours = WORKLOADS[0].builders["nervure"]
    wrong = WORKLOADS[0]._replace(builders={"nervure": ours, "peer": lambda x: ours({**x, "x": x["y"]})})
    with pytest.raises(AssertionError, match="peer differs"):
        agreeing(wrong, Source(Path(), 0.002), "cpu")

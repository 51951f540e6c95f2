"""The benchmarks' steps, again and again: a race shows as a result that changes.

On a GPU they run at a size that fills it. The interpreter looks for races itself, so there a tiny size does.
"""

from pathlib import Path

import pytest
import torch

from benchmarks.gpu_workloads import WORKLOADS
from benchmarks.workload import OURS, Source
from tests.gpu.device import DEVICE, SIMULATED, assert_close

SOURCE, RUNS = (Source(Path(), 0.0003), 1) if SIMULATED else (Source(Path(), 0.2), 30)
CHOSEN = [
    pytest.param(x, id=x.name, marks=[pytest.mark.slow] * SIMULATED)
    for x in WORKLOADS
    if "lidar" not in x.name
]


@pytest.mark.parametrize("workload", CHOSEN)
def test_every_run_gives_the_same_bits_and_the_cpus_values(workload):
    step, on_cpu = (workload.builders[OURS](workload.inputs(SOURCE, device)) for device in (DEVICE, "cpu"))
    first = step()
    assert_close(first, on_cpu(), 3 * workload.tolerance)
    for _ in range(RUNS):
        assert all(map(torch.equal, step(), first))


@pytest.mark.skipif(SIMULATED, reason="the simulated device has no streams")
def test_kernels_run_on_the_callers_stream():
    inputs = WORKLOADS[0].inputs(SOURCE, DEVICE)
    step, stream = WORKLOADS[0].builders[OURS](inputs), torch.cuda.Stream()
    expected = step()[0] * 2
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**8)  # a kernel on another stream would read the features before they double
        inputs["x"] *= 2
        got = step()[0]
    stream.synchronize()
    assert torch.equal(got, expected)

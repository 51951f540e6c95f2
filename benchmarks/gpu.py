"""Time our GPU kernels beside PyTorch's best formulations and any installed peer: python -m benchmarks.gpu

Every library gets the same tensors in one process, and its results are checked against ours. A time is the
median between CUDA events, launches included. Structure is built before the clock starts, for every library.
"""

import argparse
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import torch

from benchmarks.gpu_workloads import WORKLOADS, Step, Workload
from benchmarks.workload import OURS, MissingDataError, Source

REPEATS = 20


def measured(step: Step) -> tuple[float, int]:
    """Milliseconds, and the most bytes beyond the inputs."""
    step()
    torch.cuda.reset_peak_memory_stats()
    before, times = torch.cuda.memory_allocated(), []
    for _ in range(REPEATS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        step()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return statistics.median(times), torch.cuda.max_memory_allocated() - before


def agreeing(workload: Workload, source: Source, device: str) -> dict[str, Step]:
    """The step of each installed library. It raises if one's results are not ours."""
    inputs, steps, ours = workload.inputs(source, device), {}, None
    for name, build in workload.builders.items():
        try:
            steps[name] = build(inputs)
        except ImportError:
            continue
        results = [x.detach().double() for x in steps[name]()]
        ours = ours or results
        for mine, theirs in zip(ours, results, strict=True):
            if not (error := float((mine - theirs).norm() / mine.norm())) <= workload.tolerance:
                raise AssertionError(f"{name} differs from {OURS} by {error:.2g}")
    return steps


def _verdict(ratio: float, target: float | None, meets: Callable[[float, float], bool]) -> str:
    return f"{ratio:.2f}" + (
        "" if target is None else f" ({'meets' if meets(ratio, target) else 'misses'} {target:.2g})"
    )


def row(workload: Workload, source: Source) -> str:
    figures = {name: measured(step) for name, step in agreeing(workload, source, "cuda").items()}
    time, memory = figures.pop(OURS)
    fastest, leanest = min(figures, key=lambda name: figures[name][0]), min(x[1] for x in figures.values())
    cells = [
        workload.name,
        f"{time:.3f}",
        f"{figures[fastest][0]:.3f} ({fastest})",
        _verdict(figures[fastest][0] / time, workload.speedup, float.__ge__),
        _verdict(memory / max(leanest, 1), workload.memory, float.__le__),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the workloads whose names hold this")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="for the LiDAR sweep")
    asked, failed = parser.parse_args(), False
    if not torch.cuda.is_available():
        parser.error(f"PyTorch {torch.__version__} finds no GPU")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print(
        "| Workload | Ours, ms | Fastest peer, ms | Speed-up | Memory over the leanest |\n" + "|---" * 5 + "|"
    )
    for workload in [each for each in WORKLOADS if asked.pattern in each.name]:
        try:
            print(row(workload, Source(asked.data)), flush=True)
        except MissingDataError as error:
            print(f"| {workload.name} | skipped: {error} | | | |")
        except Exception as error:  # GPU time is scarce, so the other rows still run
            print(f"| {workload.name} | failed: {error!r} | | | |")
            failed = True
    return failed


if __name__ == "__main__":
    sys.exit(main())

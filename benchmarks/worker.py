"""Measures one library on one input, in that library's interpreter: `python -m benchmarks.worker JOB`."""

import ctypes
import gc
import json
import os
import pickle
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workload import OURS, Case, Command

FEWEST_RUNS, MOST_RUNS, ENOUGH_SECONDS = 3, 5000, 1.0
OPTIONAL = ("dgl", "torch_geometric", "torch")


def _time(call: Callable[[], Any], fewest: int = FEWEST_RUNS, most: int = MOST_RUNS) -> dict[str, Any]:
    times: list[float] = []
    deadline = time.perf_counter() + ENOUGH_SECONDS
    while len(times) < fewest or (len(times) < most and time.perf_counter() < deadline):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return {"seconds": statistics.median(times), "runs": len(times)}


def _resident_peak() -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def _release_and_reset_peak() -> None:
    """Give back every freed block, so that a call which reuses one is still charged for it."""
    gc.collect()
    if OURS in sys.modules:
        sys.modules[OURS].empty_cache()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")


def _warm_up(case: Case, results: Path) -> None:
    named = case.collect((case.check or case.run)())
    arrays = {name: np.asarray(x.detach() if hasattr(x, "detach") else x) for name, x in named.items()}
    np.savez(results, **arrays)
    if case.check:
        case.run()


def _measure_case(case: Case, results: Path) -> dict[str, Any]:
    _warm_up(case, results)
    earlier_peak = _resident_peak()
    _release_and_reset_peak()
    level = _resident_peak()
    timing = _time(case.run)
    peak = _resident_peak()
    return {
        **timing,
        "rise_bytes": max(peak - level, 0),
        "process_bytes": max(peak, earlier_peak),
        "structure_seconds": case.structure_seconds,
    }


def _measure_command(command: Command) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as cache:

        def run() -> None:
            with tempfile.TemporaryDirectory() as temporary:
                arguments = [argument.replace("{temporary}", temporary) for argument in command.arguments]
                environment = {**os.environ, "NERVURE_CACHE_DIR": cache}
                if status := subprocess.run([sys.executable, *arguments], env=environment).returncode:
                    sys.exit(status)

        timing = _time(run, 1, 1)
        if not command.cold:
            timing = _time(run)
    return {**timing, "process_bytes": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024}


def main(job: Path) -> None:
    """Read the pickled builder and its input file from `job`; write `.json` and `.npz` beside it."""
    builder, inputs = pickle.loads(job.read_bytes())
    try:
        with np.load(inputs) as arrays:
            built = builder(dict(arrays))
    except ModuleNotFoundError as error:
        if error.name not in OPTIONAL:
            raise
        report = {"skipped": f"{error.name} is not installed"}
    else:
        is_case = isinstance(built, Case)
        report = _measure_case(built, job.with_suffix(".npz")) if is_case else _measure_command(built)
        loaded = [name for name in (*OPTIONAL, "numpy") if name in sys.modules]
        report["versions"] = {name: str(sys.modules[name].__version__) for name in loaded}
    job.with_suffix(".json").write_text(json.dumps(report))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

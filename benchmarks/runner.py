"""Runs a workload's libraries one at a time, each in a process of its own, and compares their results."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.workload import OURS, Builder, MissingDataError, Source, Workload

ROOT = Path(__file__).resolve().parents[1]
OWN_ENVIRONMENT = (OURS, f"{OURS}-float32", "torch")
SHARED_ENVIRONMENTS = {
    **dict.fromkeys(("flashlight", "pyctcdecode"), "dense"),
    **dict.fromkeys(("open3d", "spconv", "scipy", "pykdtree", "napf", "fpsample"), "points"),
}
WORKER_SECONDS = 600


@dataclass
class Measurement:
    """What a worker found. `seconds` is None if it was `skipped` or `failed`, which then give the reason."""

    seconds: float | None = None
    runs: int = 0
    rise_bytes: int | None = None
    process_bytes: int | None = None
    structure_seconds: float | None = None
    versions: dict[str, str] = field(default_factory=dict)
    skipped: str | None = None
    failed: str | None = None


@dataclass
class Outcome:
    """A workload's measurements by builder, and how far their results differ."""

    workload: Workload
    measurements: dict[str, Measurement] = field(default_factory=dict)
    smaller: Measurement | None = None
    difference: float | None = None
    wrong: list[str] = field(default_factory=list)
    skipped: str | None = None

    @property
    def faults(self) -> list[str]:
        runs = {**self.measurements, f"{OURS} on the smaller input": self.smaller or Measurement()}
        failed = [f"{name} FAILED: {run.failed}" for name, run in runs.items() if run.failed]
        return failed + [f"WRONG RESULT: {text}" for text in self.wrong]


def library(builder_name: str) -> str:
    return builder_name.partition("/")[0]


def environment(threads: int) -> dict[str, str]:
    """This process's variables with every library's thread count set, and OpenBLAS left to detect the CPU."""
    kept = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    pools = ("OMP", "MKL", "OPENBLAS", "NUMBA", "NERVURE")
    return {**kept, **{f"{pool}_NUM_THREADS": str(threads) for pool in pools}, "DGLBACKEND": "pytorch"}


def failure(process: subprocess.CompletedProcess[str]) -> str:
    """One line on why `process` failed."""
    lines = process.stderr.strip().splitlines()
    return lines[-1][:300] if lines and process.returncode > 0 else f"exit status {process.returncode}"


def difference(got: np.ndarray, expected: np.ndarray) -> float:
    """|got - expected| / |expected| in the 2-norm. Infinite for another size, a NaN or an unequal integer."""
    got, expected = got.ravel(), expected.ravel()
    if got.size != expected.size:
        return np.inf
    if np.array_equal(got, expected):
        return 0.0
    if expected.dtype.kind != "f":
        return np.inf
    error, size = (np.einsum("i,i", x, x, dtype=np.float64) for x in (got - expected, expected))
    return float(np.sqrt(error / size)) if size > 0 and np.isfinite(error) else np.inf


def _compare(outcome: Outcome, files: dict[str, Path]) -> None:
    """Compare every library with the last one, which is a peer."""
    *others, reference = files
    for other in others:
        with np.load(files[other]) as got, np.load(files[reference]) as expected:
            for name in sorted({*got, *expected}):
                error = difference(got[name], expected[name]) if name in got and name in expected else np.inf
                outcome.difference = max(outcome.difference or 0.0, error)
                if error > outcome.workload.tolerance:
                    outcome.wrong.append(
                        f"{name} of {other} differs from {reference}'s by {error:.1e}, "
                        f"over the tolerance of {outcome.workload.tolerance:.0e}"
                    )


@contextmanager
def _busy(core: int) -> Iterator[None]:
    # The loop also ends by itself if the harness is killed.
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(100_000))"
    with subprocess.Popen([sys.executable, "-c", spin]) as process:
        try:
            os.sched_setaffinity(process.pid, {core})
            yield
        finally:
            process.kill()


@dataclass(frozen=True)
class Runner:
    """Runs workloads. `peers` holds an environment for each library but ours and PyTorch."""

    source: Source
    peers: Path
    threads: int = 2
    only: Collection[str] = ()

    def run(self, workload: Workload) -> Outcome:
        outcome = Outcome(workload)
        builders = {k: v for k, v in workload.builders.items() if not self.only or library(k) in self.only}
        with tempfile.TemporaryDirectory(prefix="nervure-benchmark-") as temporary:
            inputs, files = Path(temporary, "inputs.npz"), {}
            try:
                np.savez(inputs, **workload.inputs(self.source))
            except MissingDataError as error:
                return Outcome(workload, skipped=str(error))
            for index, (name, builder) in enumerate(builders.items()):
                job = Path(temporary, f"{index}.job")
                outcome.measurements[name] = self._measure(name, builder, inputs, job, workload.busy)
                if job.with_suffix(".npz").exists() and not outcome.measurements[name].failed:
                    files[name] = job.with_suffix(".npz")
            if files:
                _compare(outcome, files)
            if workload.smaller and OURS in builders:
                np.savez(inputs, **workload.smaller(self.source))
                job = Path(temporary, "smaller.job")
                outcome.smaller = self._measure(OURS, builders[OURS], inputs, job, workload.busy)
        return outcome

    def _measure(self, name: str, builder: Builder, inputs: Path, job: Path, busy: bool) -> Measurement:
        own = library(name) in OWN_ENVIRONMENT
        home = SHARED_ENVIRONMENTS.get(library(name), library(name))
        python = Path(sys.executable) if own else self.peers / home / "bin" / "python"
        if not python.exists():
            return Measurement(skipped=f"no {home}/bin/python under --peers")
        job.write_bytes(pickle.dumps((builder, str(inputs))))
        # With cores to spare, the worker would simply move away from the busy one.
        cores = sorted(os.sched_getaffinity(0))[: self.threads]
        try:
            with _busy(cores[0]) if busy else nullcontext():
                process = subprocess.run(
                    [python, "-m", "benchmarks.worker", job],
                    cwd=ROOT,
                    env=environment(self.threads),
                    preexec_fn=partial(os.sched_setaffinity, 0, cores) if busy else None,
                    capture_output=True,
                    text=True,
                    timeout=WORKER_SECONDS,
                )
        except subprocess.TimeoutExpired:
            return Measurement(failed=f"no result after {WORKER_SECONDS} s")
        if process.returncode:
            print(process.stderr, file=sys.stderr)
            return Measurement(failed=failure(process))
        return Measurement(**json.loads(job.with_suffix(".json").read_text()))

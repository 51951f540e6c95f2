"""What a workload declares, and what it hands to a worker."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

OURS = "nervure"

Arrays = dict[str, np.ndarray]


class MissingDataError(Exception):
    """A workload's data set is not on this machine."""


@dataclass(frozen=True)
class Source:
    """Where inputs come from: a folder of data sets, and a factor on the size of generated ones."""

    data: Path
    scale: float = 1.0

    def size(self, full: int) -> int:
        return max(2, round(full * self.scale))

    def path(self, name: str) -> Path:
        if not (self.data / name).exists():
            raise MissingDataError(f"no {name} under --data")
        return self.data / name


def _only_output(value: Any) -> Mapping[str, Any]:
    return {"output": value}


@dataclass(frozen=True)
class Case:
    """One library, set up on one input."""

    run: Callable[[], Any]
    """The call that is timed."""
    collect: Callable[[Any], Mapping[str, Any]] = _only_output
    """Turns the value of the first call into the named arrays that every library must agree on."""
    check: Callable[[], Any] | None = None
    """Takes the place of the first call where `run` is random."""
    structure_seconds: float | None = None
    """The one-off cost of the sparse formats that `run` finds ready."""


@dataclass(frozen=True)
class Command:
    """Arguments of Python, timed as a whole process. `{temporary}` stands for an empty folder."""

    arguments: list[str]
    cold: bool = False
    """Time a single run, which starts with no compiled kernels."""


Builder = Callable[[Arrays], Case | Command]


@dataclass(frozen=True)
class Workload:
    """One row of the table."""

    name: str
    inputs: Callable[[Source], Arrays]
    """Called once; every library gets the same arrays."""
    builders: Mapping[str, Builder]
    """By "library" or "library/variant"; a library's best variant counts. They are pickled: no lambdas."""
    speedup: float | None = None
    """Target: the fastest peer's time over ours is at least this."""
    memory: float | None = None
    """Target: our peak memory over the leanest peer's is at most this."""
    seconds: float | None = None
    """Target: our time is at most this."""
    smaller: Callable[[Source], Arrays] | None = None
    """A second input for us alone, to show how time and memory grow."""
    growth: float | None = None
    """Target: neither time nor memory grows by more than this factor from `smaller` to `inputs`."""
    tolerance: float = 1e-4
    """The largest |a - b| / |b| over a whole array, in the 2-norm. Integers must be equal."""
    busy: bool = False
    """Keep one of the worker's cores busy with another process."""


def generator(name: str) -> np.random.RandomState:
    """A stream that depends on `name` alone, and is the same in every version of NumPy."""
    return np.random.RandomState(zlib.crc32(name.encode()))


def normal(name: str, *shape: int) -> np.ndarray:
    """Standard normal float32 inputs."""
    return np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, np.float32)


def weights(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """A parameter's values, on the scale of PyTorch's defaults. Every library derives the same ones."""
    noise = generator(name).uniform(-1, 1, shape).astype(np.float32)
    if len(shape) > 1:
        return noise / np.float32(np.sqrt(noise[0].size))
    return noise / 10 + np.float32(name.endswith("weight"))

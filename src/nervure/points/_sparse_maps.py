"""Kernel maps, and the ops that build them.

A map's arrays are NumPy's, or on a GPU PyTorch's, in every framework, and are never handed to users. Under
`torch.compile` the same code is traced, and the number of pairs is a size that only the data decides.
"""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np

from nervure import _device
from nervure._frameworks import NUMPY, Bridge, named, tracing
from nervure._frameworks.placement import build, gpu_of, moved
from nervure._op import INT32, INT64, UNKNOWN, Array, Spec, op
from nervure._runtime.team import host_team
from nervure.points import _sparse_lattice as lattice
from nervure.points._cpu import kernel_map
from nervure.points._cpu.kernel_map import INT16, NO_EDGES, NO_PAIRS, Pairs
from nervure.points._sparse_lattice import Window

_NOTHING = Pairs(None, None, None, None, None)  # `NO_PAIRS` would be copied to a GPU at every call


def builder() -> Bridge:
    """The bridge to `build` with: PyTorch's in its trace or on its threads, which only it lends."""
    return named("torch") if tracing() or host_team.get() is not None else NUMPY


class Structure:
    """What lies on one device, and follows features that are on another."""

    _device: Any = None  # the host
    _copy: Any = None

    def _moved(self, device: Any) -> Self:
        raise NotImplementedError

    def _beside(self, features: Array) -> Self:
        """On the device of `features`. The last copy is kept, with all that is derived from it."""
        device = gpu_of(features)
        if device == self._device or (device is not None and device.type != _device.KIND):
            return self
        if tracing():
            return self._moved(device)
        if self._copy is None or self._copy._device != device:
            self._copy = self._moved(device)
        return self._copy

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_copy"}


def absent(pairs: Pairs) -> Pairs:
    """An op's `back`, beside these `pairs`, when nothing will read it."""
    return NO_PAIRS if gpu_of(pairs.rows) is None else _NOTHING


def _lists(rows: int, groups: int, pairs: int) -> tuple[Spec, Spec, Spec]:
    """`ptr`, `places` and `sources`."""
    # Inductor fails on a size that is a formula in another unknown one, if a backward pass has only that.
    offsets = kernel_map.blocks_of(rows) * groups + 1 if type(rows) is int else UNKNOWN
    return Spec((offsets,), INT64), Spec((pairs,), INT16), Spec((pairs,), INT32)


def _window_cpu(
    _: Any, inputs: np.ndarray, order: np.ndarray, outputs: np.ndarray, *, window: tuple[int, ...]
) -> tuple[np.ndarray, ...]:
    return lattice.matched(inputs, order, outputs, Window.of(window))


@op(cpu=_window_cpu, allocates=True, gpu="kernel_map.window_pairs")
def window_pairs(
    inputs: Spec, order: Spec, outputs: Spec, *, window: tuple[int, ...]
) -> tuple[Spec, Spec, Spec]:
    """The pairs between two lists of sorted cells. `order` has the row of each input."""
    return _lists(outputs.shape[1], math.prod(window[:3]), UNKNOWN)


def _grouped_cpu(_: Any, targets: np.ndarray, *, inputs: int, count: int) -> tuple[np.ndarray, ...]:
    splits, members = np.arange(len(targets) + 1), np.zeros(len(targets), INT16)
    pairs = kernel_map.of_list(count, 1, splits, targets, members, True)
    return splits[:-1].astype(INT32), pairs.rows, *pairs[2:5]


@op(cpu=_grouped_cpu, allocates=True, gpu="kernel_map.grouped_pairs")
def grouped_pairs(targets: Spec, *, inputs: int, count: int) -> tuple[Spec, Spec, Spec, Spec, Spec]:
    """The rows of the inputs and of the outputs, and a pair from each input to its target."""
    return Spec((inputs,), INT32), Spec((count,), INT32), *_lists(count, 1, inputs)


@op(
    cpu=lambda _, order, pairs: kernel_map.reverse(pairs, order)[2:5],
    allocates=True,
    gpu="kernel_map.reversed_pairs",
)
def reversed_pairs(order: Spec, pairs: Pairs) -> tuple[Spec, Spec, Spec]:
    """The same pairs, seen from their inputs, which fill the blocks in `order`."""
    return _lists(order.shape[0], pairs.taps.shape[0], pairs.sources.shape[0])


def _counts(pairs: Pairs) -> np.ndarray:
    """The number of pairs of each output row."""
    counts, sizes = np.empty(len(pairs.rows), INT64), np.diff(pairs.ptr[:: len(pairs.taps)])
    places = np.repeat(np.arange(len(sizes)) * kernel_map.BLOCK, sizes) + pairs.places
    counts[pairs.rows] = np.bincount(places, minlength=len(counts))
    return counts


def _shares_cpu(out: np.ndarray, pairs: Pairs, *, dtype: str) -> None:
    out[:] = 1 / np.maximum(_counts(pairs), 1)


@op(cpu=_shares_cpu, gpu="sparse_pool.pair_shares")
def pair_shares(pairs: Pairs, *, dtype: str) -> Spec:
    """One over the number of pairs of each output row, or 1 without any."""
    return Spec(pairs.rows.shape, np.dtype(dtype))


class KernelMap(Structure):
    """Pairs of rows. They are grouped by their inputs only when something runs in that direction."""

    def __init__(self, forward: Pairs, input_order: Array, mirrored: bool = False) -> None:
        self.forward, self._input_order, self._mirrored = forward, input_order, mirrored
        self._backward: Pairs | None = None
        self._shares: dict[str, Array] = {}
        self._device = gpu_of(forward.rows)

    def _moved(self, device: Any) -> KernelMap:
        forward = Pairs(*[moved(x, device) for x in self.forward])
        return KernelMap(forward, moved(self._input_order, device), self._mirrored)

    @staticmethod
    def between(
        inputs: Array, input_order: Array, outputs: Array, output_order: Array, window: Window,
        taps: np.ndarray | None = None, *, own: bool,
    ) -> KernelMap:  # fmt: skip
        """From sorted cells and their rows. `own` says that the inputs are the outputs.

        `taps` names a filter element for each cell of the window.
        """
        found = build(builder(), window_pairs, inputs, input_order, outputs, window=window.flat)
        taps = np.arange(math.prod(window.size), dtype=np.int32) if taps is None else taps
        forward = Pairs(output_order, moved(taps, gpu_of(inputs)), *found)
        return KernelMap(forward, input_order, own and window.centred)

    @staticmethod
    def onto(targets: Array, count: int, inputs: int | None = None) -> KernelMap:
        """Input `j` goes to output `targets[j]`, which is below `count`.

        `inputs` is the length of `targets`, for a caller whose features know it by another symbol.
        """
        inputs = targets.shape[0] if inputs is None else inputs
        order, rows, ptr, places, sources = build(
            builder(), grouped_pairs, targets, inputs=inputs, count=count
        )
        taps, edges = (moved(x, gpu_of(rows)) for x in (np.zeros(1, np.int32), NO_EDGES))
        return KernelMap(Pairs(rows, taps, ptr, places, sources, edges), order)

    @property
    def backward(self) -> Pairs:
        if self._backward is None:
            pairs = self.forward
            if self._mirrored:  # a set's own centred map is its reverse, through the opposite elements
                taps = np.flip(pairs.taps, 0).copy() if self._device is None else pairs.taps.flip(0)
                self._backward = Pairs(pairs.rows, taps, *pairs[2:])
            else:
                ptr, places, sources = build(builder(), reversed_pairs, self._input_order, pairs)
                self._backward = Pairs(self._input_order, pairs.taps, ptr, places, sources, pairs.edges)
        return self._backward

    def shares(self, itemsize: int) -> Array:
        """`pair_shares`, in the dtype in which floats of this size are added up."""
        dtype = "float64" if itemsize == 8 else "float32"
        if dtype not in self._shares:
            self._shares[dtype] = build(builder(), pair_shares, self.forward, dtype=dtype)
        return self._shares[dtype]

    def inputs(self, reverse: bool) -> int:
        """The number of rows that an op reads, running from inputs to outputs or in `reverse`."""
        return (self.forward.rows if reverse else self._input_order).shape[0]

    def sides(self, reverse: bool, differentiable: bool) -> tuple[Pairs, Pairs]:
        """An op's `pairs` and `back`, to run from inputs to outputs or in `reverse`."""
        if reverse:
            return self.backward, self.forward
        return self.forward, self.backward if differentiable else absent(self.forward)

"""Kernel maps, and the ops that build them.

A map's arrays are NumPy's in every framework, and are never handed to users. Under `torch.compile` the same
code is traced, and the number of pairs is a size that only the data decides.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nervure._frameworks import named, tracing
from nervure._frameworks.eager import compiling, eager
from nervure._op import INT32, INT64, UNKNOWN, Array, Op, Spec, op
from nervure.points import _sparse_lattice as lattice
from nervure.points._cpu import kernel_map
from nervure.points._cpu.kernel_map import INT16, NO_EDGES, NO_PAIRS, Pairs
from nervure.points._sparse_lattice import Window


@eager
def _run(declaration: Op, arrays: Any, attributes: dict[str, Any]) -> Any:
    return declaration.run(arrays, attributes)


def _are_known(arrays: Any) -> bool:
    return all(
        _are_known(x) if isinstance(x, tuple) else x is None or isinstance(x, np.ndarray) for x in arrays
    )


def build(declaration: Op, *arrays: Any, **attributes: Any) -> Any:
    """Run an op that makes structure, or record it in PyTorch's trace."""
    # `torch.export` runs real code, so structure that outlives it must not be made of its fake tensors.
    if not tracing() or (not compiling() and _are_known(arrays)):
        return _run(declaration, arrays, attributes)
    bridge = named("torch")
    results = bridge.run(declaration, arrays, attributes)
    return bridge.constant(results) if declaration.single else tuple(bridge.constant(x) for x in results)


def _lists(rows: int, groups: int, pairs: int) -> tuple[Spec, Spec, Spec]:
    """`ptr`, `places` and `sources`."""
    # Inductor fails on a size that is a formula in another unknown one, if a backward pass has only that.
    offsets = kernel_map.blocks_of(rows) * groups + 1 if type(rows) is int else UNKNOWN
    return Spec((offsets,), INT64), Spec((pairs,), INT16), Spec((pairs,), INT32)


def _window_cpu(
    _: Any, inputs: np.ndarray, order: np.ndarray, outputs: np.ndarray, *, window: tuple[int, ...]
) -> tuple[np.ndarray, ...]:
    return lattice.matched(inputs, order, outputs, Window.of(window))


@op(cpu=_window_cpu, allocates=True)
def window_pairs(
    inputs: Spec, order: Spec, outputs: Spec, *, window: tuple[int, ...]
) -> tuple[Spec, Spec, Spec]:
    """The pairs between two lists of sorted cells. `order` has the row of each input."""
    return _lists(outputs.shape[1], math.prod(window[:3]), UNKNOWN)


def _grouped_cpu(_: Any, targets: np.ndarray, *, inputs: int, count: int) -> tuple[np.ndarray, ...]:
    splits, members = np.arange(len(targets) + 1), np.zeros(len(targets), INT16)
    pairs = kernel_map.of_list(count, 1, splits, targets, members, True)
    return splits[:-1].astype(INT32), pairs.rows, *pairs[2:5]


@op(cpu=_grouped_cpu, allocates=True)
def grouped_pairs(targets: Spec, *, inputs: int, count: int) -> tuple[Spec, Spec, Spec, Spec, Spec]:
    """The rows of the inputs and of the outputs, and a pair from each input to its target."""
    return Spec((inputs,), INT32), Spec((count,), INT32), *_lists(count, 1, inputs)


@op(cpu=lambda _, order, pairs: kernel_map.reverse(pairs, order)[2:5], allocates=True)
def reversed_pairs(order: Spec, pairs: Pairs) -> tuple[Spec, Spec, Spec]:
    """The same pairs, seen from their inputs, which fill the blocks in `order`."""
    return _lists(order.shape[0], pairs.taps.shape[0], pairs.sources.shape[0])


def counts_of(pairs: Pairs) -> np.ndarray:
    """The number of pairs of each output row."""
    counts, sizes = np.empty(len(pairs.rows), INT64), np.diff(pairs.ptr[:: len(pairs.taps)])
    places = np.repeat(np.arange(len(sizes)) * kernel_map.BLOCK, sizes) + pairs.places
    counts[pairs.rows] = np.bincount(places, minlength=len(counts))
    return counts


def _shares_cpu(out: np.ndarray, pairs: Pairs, *, dtype: str) -> None:
    out[:] = 1 / np.maximum(counts_of(pairs), 1)


@op(cpu=_shares_cpu)
def pair_shares(pairs: Pairs, *, dtype: str) -> Spec:
    """One over the number of pairs of each output row, or 1 without any."""
    return Spec(pairs.rows.shape, np.dtype(dtype))


class KernelMap:
    """Pairs of rows. They are grouped by their inputs only when something runs in that direction."""

    def __init__(self, forward: Pairs, input_order: Array, mirrored: bool = False) -> None:
        self.forward, self._input_order, self._mirrored = forward, input_order, mirrored
        self._backward: Pairs | None = None
        self._shares: dict[str, Array] = {}

    @staticmethod
    def between(
        inputs: Array, input_order: Array, outputs: Array, output_order: Array, window: Window,
        taps: np.ndarray | None = None, *, own: bool,
    ) -> KernelMap:  # fmt: skip
        """From sorted cells and their rows. `own` says that the inputs are the outputs.

        `taps` names a filter element for each cell of the window.
        """
        found = build(window_pairs, inputs, input_order, outputs, window=window.flat)
        taps = np.arange(math.prod(window.size), dtype=np.int32) if taps is None else taps
        return KernelMap(Pairs(output_order, taps, *found), input_order, own and window.centred)

    @staticmethod
    def onto(targets: Array, count: int, inputs: int | None = None) -> KernelMap:
        """Input `j` goes to output `targets[j]`, which is below `count`.

        `inputs` is the length of `targets`, for a caller whose features know it by another symbol.
        """
        inputs = targets.shape[0] if inputs is None else inputs
        order, rows, ptr, places, sources = build(grouped_pairs, targets, inputs=inputs, count=count)
        return KernelMap(Pairs(rows, np.zeros(1, np.int32), ptr, places, sources, NO_EDGES), order)

    @property
    def backward(self) -> Pairs:
        if self._backward is None:
            pairs = self.forward
            if self._mirrored:  # a set's own centred map is its reverse, through the opposite elements
                self._backward = Pairs(pairs.rows, np.flip(pairs.taps, 0).copy(), *pairs[2:])
            else:
                ptr, places, sources = build(reversed_pairs, self._input_order, pairs)
                self._backward = Pairs(self._input_order, pairs.taps, ptr, places, sources, pairs.edges)
        return self._backward

    def shares(self, like: Array) -> Array:
        """`pair_shares`, in the dtype in which those of `like` are added up."""
        dtype = "float64" if like.dtype.itemsize == 8 else "float32"
        if dtype not in self._shares:
            self._shares[dtype] = build(pair_shares, self.forward, dtype=dtype)
        return self._shares[dtype]

    def inputs(self, reverse: bool) -> int:
        """The number of rows that an op reads, running from inputs to outputs or in `reverse`."""
        return (self.forward.rows if reverse else self._input_order).shape[0]

    def sides(self, reverse: bool, differentiable: bool) -> tuple[Pairs, Pairs]:
        """An op's `pairs` and `back`, to run from inputs to outputs or in `reverse`."""
        if reverse:
            return self.backward, self.forward
        return self.forward, self.backward if differentiable else NO_PAIRS

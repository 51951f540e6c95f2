"""A `Call` as one step of a program that JAX is tracing."""

from __future__ import annotations

import ctypes
import importlib.util
import mmap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from nervure._frameworks.calls import Call
from nervure._op import UNKNOWN, Spec, allocator
from nervure._runtime import memory
from nervure.errors import ArgumentError

# That callback lends XLA's own buffers, and so saves copying every input and output. It is experimental.
LENDS_BUFFERS = importlib.util.find_spec("jax.experimental.buffer_callback") is not None
_HUGE_FROM = 4 << 20


def _held(dtype: np.dtype) -> np.dtype:
    return jax.dtypes.canonicalize_dtype(dtype)


def narrowed(array: np.ndarray) -> np.ndarray:
    """`array` in the dtype that JAX will hold it in."""
    dtype = _held(array.dtype)
    if dtype == array.dtype:
        return array
    return _narrow_into(memory.empty(array.shape, dtype), array)


@np.errstate(over="ignore")
def _narrow_into(out: np.ndarray, array: np.ndarray) -> np.ndarray:
    np.copyto(out, array, casting="same_kind")
    if out.dtype != array.dtype and out.dtype.kind in "iu" and (wrong := out != array).any():
        raise ArgumentError(
            f"the result holds {array[wrong][0]}, which does not fit JAX's {out.dtype}. "
            'Call jax.config.update("jax_enable_x64", True) first.'
        )
    return out


@jax.tree_util.register_dataclass
@dataclass
class Exact:
    """A 64-bit array as pairs of words, so that it reaches the backward pass whole without x64 mode."""

    words: Any
    dtype: np.dtype = field(metadata={"static": True})

    @staticmethod
    def of(array: np.ndarray) -> Exact | None:
        return None if _held(array.dtype) == array.dtype else Exact(_words(array), array.dtype)


def _words(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).view(np.uint32).reshape(*array.shape, 2)


def values_of(array: Any) -> np.ndarray:
    if not isinstance(array, Exact):
        return np.asarray(array)
    words = np.asarray(array.words)
    return words.view(array.dtype).reshape(words.shape[:-1])


def spec_of(array: Any) -> Spec:
    return Spec(array.words.shape[:-1] if isinstance(array, Exact) else array.shape, np.dtype(array.dtype))


def _ask_for_huge_pages(buffer: np.ndarray) -> None:
    """XLA maps a large result afresh for each run, and faulting in its small pages can outlast the kernel."""
    if buffer.nbytes >= _HUGE_FROM and hasattr(mmap, "MADV_HUGEPAGE"):
        skipped = -buffer.ctypes.data % mmap.PAGESIZE
        start, size = ctypes.c_void_p(buffer.ctypes.data + skipped), ctypes.c_size_t(buffer.nbytes - skipped)
        ctypes.CDLL(None).madvise(start, size, mmap.MADV_HUGEPAGE)


@contextmanager
def _lent(buffers: Sequence[np.ndarray]) -> Iterator[None]:
    """Let ops write their results into `buffers`: each goes to the first result that it fits."""
    free = [x for x in buffers if x.ctypes.data % memory.ALIGNMENT == 0]
    for buffer in buffers:
        _ask_for_huge_pages(buffer)

    def take(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        fits = (i for i, x in enumerate(free) if x.shape == tuple(shape) and x.dtype == dtype)
        return memory.empty(shape, dtype) if (place := next(fits, None)) is None else free.pop(place)

    token = allocator.set(take)
    try:
        yield
    finally:
        allocator.reset(token)


def stage(call: Call, inputs: Sequence[Any]) -> tuple[list[Any], list[Exact | None]]:
    """The outputs, and the `Exact` form of each that is narrowed."""
    specs = call.specs([*map(spec_of, inputs)])
    if any(UNKNOWN in spec.shape for spec in specs):
        raise ArgumentError(
            f"{call.name}: the size of the result depends on the data, and JAX must know it before it traces "
            "this call. Pass size= to pad to, or make the call outside jit and vmap."
        )
    shown = [jax.ShapeDtypeStruct(shape, _held(dtype)) for shape, dtype in specs]
    exact = [
        None if _held(dtype) == dtype else Exact(jax.ShapeDtypeStruct((*shape, 2), np.uint32), dtype)
        for shape, dtype in specs
    ]

    def fill(_context: Any, buffers: Any, *arrays: Any) -> None:
        outs, fulls = jax.tree.map(np.asarray, buffers)
        with _lent(outs):
            results = call.run([*map(values_of, arrays)])
        # A result may lie in another's buffer, or be a view of its own.
        results = [
            y.copy() if y is not out and any(np.may_share_memory(y, x) for x in outs) else y
            for y, out in zip(results, outs, strict=True)
        ]
        for y, out, full in zip(results, outs, fulls, strict=True):
            if y is not out:
                _narrow_into(out, y)
            if full is not None:
                full.words[...] = _words(y)

    if LENDS_BUFFERS and jax.default_backend() == "cpu":
        from jax.experimental.buffer_callback import buffer_callback

        return buffer_callback(fill, (shown, exact), vmap_method="sequential")(*inputs)

    def compute(*arrays: Any) -> Any:
        buffers = jax.tree.map(lambda x: memory.empty(x.shape, x.dtype), (shown, exact))
        fill(None, buffers, *arrays)
        return buffers

    return jax.pure_callback(compute, (shown, exact), *inputs, vmap_method="sequential")

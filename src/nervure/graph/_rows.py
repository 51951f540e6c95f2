"""Taking, joining and replacing the rows of features, in any framework."""

from __future__ import annotations

import math

import numpy as np

from nervure._frameworks import bridge_of, tracing
from nervure._frameworks.eager import eager
from nervure._frameworks.hosted import hosted
from nervure._frameworks.placement import beside, gpu_of, moved
from nervure._op import Array, Spec, op
from nervure._primitives.constants import placing
from nervure.errors import ArgumentError
from nervure.graph._cpu.rows import gather

LARGE = 1 << 16  # elements
_COPIED = ("float16", "float32", "float64", "int32", "int64")


@op(cpu=gather, gpu="structure.gather_rows", strided=True, half=("table",))
def gather_rows(table: Spec, ids: Spec) -> Spec:
    return Spec((*ids.shape, *table.shape[1:]), table.dtype)


@hosted
def take(x: Array, ids: Array) -> Array:
    """`x[ids]`. A large result that needs no gradient is copied on our threads, into reused memory."""
    bridge = bridge_of("features", feature=x)
    if (device := gpu_of(x)) != gpu_of(ids):
        ids = moved(ids, device)
    if tracing():
        return x[bridge.from_numpy(ids)]
    large = math.prod(ids.shape) * math.prod(x.shape[1:]) >= LARGE
    if large and str(x.dtype).endswith(_COPIED) and not bridge.needs_grad(x):
        return bridge.run(gather_rows, (x, ids), {})
    if bridge.NAME == "torch" and ids.ndim == 1:  # its gradient is several times quicker than indexing's
        return x.index_select(0, bridge.from_numpy(ids).long())
    return x[bridge.from_numpy(ids)]


def filled(like: Array, rows: int, value: float = 0) -> Array:
    xp, shape = bridge_of("features", feature=like).namespace, (rows, *like.shape[1:])
    kind = {"dtype": like.dtype, **placing(like)}
    return xp.full(shape, value, **kind) if value else xp.zeros(shape, **kind)


def _is_text(x: Array) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind == "U"


def join(name: str, *parts: Array) -> Array:
    kinds = {type(part): part for part in parts}
    bridge = bridge_of(f"feature {name!r}", **{f"one {kind.__name__}": part for kind, part in kinds.items()})
    if len(kinds) > 1:
        like = next((part for part in parts if not isinstance(part, np.ndarray)), parts[0])
        parts = tuple(beside(part, like) for part in parts)
    dtype, shape = parts[0].dtype, parts[0].shape[1:]
    for part in parts:
        if part.shape[1:] != shape or (part.dtype != dtype and not (_is_text(part) and _is_text(parts[0]))):
            first, other = (f"{x.dtype} with shape {tuple(x.shape)}" for x in (parts[0], part))
            raise ArgumentError(f"feature {name!r} is {first}, so it cannot take rows of {other}.")
    return bridge.namespace.concat(parts)


@eager
@hosted
def put(name: str, old: Array | None, rows: int, ids: np.ndarray, new: Array) -> Array:
    """A new array: `old`, or zeros, with the rows `ids` replaced. Gradients reach both."""
    source = np.zeros(rows, np.int64)
    source[ids] = 1
    if np.count_nonzero(source) == len(ids) and bridge_of(name, new=new).NAME == "torch":
        base = new.new_zeros((rows, *new.shape[1:])) if old is None else old
        if type(base) is type(new) and (base.dtype, base.shape[1:]) == (new.dtype, new.shape[1:]):
            return base.index_copy(0, beside(ids.astype(np.int64), new), new)  # one pass, not two
    source = source if old is None else np.arange(rows)
    old = filled(new, 1) if old is None else old
    source[ids] = old.shape[0] + np.arange(len(ids))
    return take(join(name, old, new), source)

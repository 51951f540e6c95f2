"""A look-up table of vectors."""

import numpy as np

from nervure._frameworks import apply, bridge_of
from nervure._frameworks.hosted import hosted
from nervure._op import Array, Cost, Spec, any_float_dtype, op
from nervure._primitives.constants import brought
from nervure.dense._checks import check_saved, check_whole
from nervure.dense._cpu import embedding as cpu
from nervure.errors import ArgumentError, DTypeError


@op(cpu=cpu.lookup, gpu="embedding.embedding_rows", half=("weight",))
def embedding_rows(input: Spec, weight: Spec, *, padding: int) -> Spec:
    if input.dtype.kind not in "iu":
        raise DTypeError(f"embedding: input must hold integer ids, got {input.dtype}. Cast it first.")
    return Spec((*input.shape, weight.shape[1]), any_float_dtype("embedding", weight=weight))


@op(cpu=cpu.accumulate, gpu="embedding.embedding_sums", half=("upstream",))
def embedding_sums(input: Spec, upstream: Spec, *, rows: int, padding: int) -> Spec:
    check_saved("embedding", input, upstream.shape[:-1], input.dtype)
    return Spec((rows, upstream.shape[-1]), upstream.dtype)


@embedding_rows.cost
def _(input: np.ndarray, weight: np.ndarray) -> Cost:
    return Cost(0, input.nbytes + 2 * input.size * weight.shape[1] * weight.itemsize, scratch=0)


@embedding_sums.cost
def _(upstream: np.ndarray, rows: int) -> Cost:
    return Cost(upstream.size, scratch=cpu.scratch(upstream, rows), split="rows of the table")


@embedding_rows.vjp("weight")
def _(grad: Array, input: Array, weight_shape: tuple[int, ...], padding: int) -> Array:
    return apply(embedding_sums, input, grad, rows=weight_shape[0], padding=padding)


@embedding_sums.vjp("upstream")
def _(grad: Array, input: Array, padding: int) -> Array:
    picked = apply(embedding_rows, input, grad, padding=padding)
    return (
        picked if padding < 0 else picked.masked_fill(brought(input, grad).long().unsqueeze(-1) == padding, 0)
    )


def padding_row(caller: str, padding_idx: int, rows: int) -> int:
    """`padding_idx` counted from the front."""
    check_whole(caller, "padding_idx", padding_idx)
    if not -rows <= padding_idx < rows:
        raise ArgumentError(f"{caller}: padding_idx must be from {-rows} to {rows - 1}, got {padding_idx}.")
    return padding_idx % rows


@hosted
def embedding(input: Array, weight: Array, padding_idx: int | None = None) -> Array:
    """The rows of `weight` (V, D) that the integer ids `input` (...) name. The result is (..., D).

    Row `padding_idx` gets no gradient. The others' gradients are added in the order of the ids.
    """
    bridge = bridge_of("embedding", input=input, weight=weight)
    if weight.ndim != 2:
        raise ArgumentError(f"embedding: weight must have shape (rows, width), got {tuple(weight.shape)}.")
    padding = -1 if padding_idx is None else padding_row("embedding", padding_idx, weight.shape[0])
    return bridge.run(embedding_rows, (input, weight), {"padding": padding})

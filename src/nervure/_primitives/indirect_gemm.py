"""A sum of matrix products whose rows are found through an index, as in a sparse convolution."""

from typing import NamedTuple

import numpy as np

from nervure._frameworks import apply
from nervure._op import INT64, Array, Cost, Spec, any_float_dtype, op
from nervure._primitives._cpu.indirect_gemm import multiply_pairs, outer_pairs
from nervure.errors import ArgumentError


class Pairs(NamedTuple):
    """Which row of the input meets which row of the result, through which matrix. All are int64.

    Pairs `ptr[k]:ptr[k + 1]` use matrix `k`, and ascend in `target`. `back_source` and `back_target` are the
    same pairs with their ends swapped, and ascend in `back_target`.
    """

    ptr: np.ndarray
    source: np.ndarray
    target: np.ndarray
    back_source: np.ndarray
    back_target: np.ndarray

    def reversed(self) -> "Pairs":
        return Pairs(self.ptr, self.back_source, self.back_target, self.source, self.target)


def sort_pairs(source: np.ndarray, target: np.ndarray, matrix: np.ndarray, matrices: int) -> Pairs:
    """The `Pairs` of three integer arrays of one length, in any order. A repeated pair counts again."""
    source, target = source.astype(INT64), target.astype(INT64)
    forward, back = np.lexsort((target, matrix)), np.lexsort((source, matrix))
    ptr = np.searchsorted(matrix[forward], np.arange(matrices + 1)).astype(INT64)
    return Pairs(ptr, source[forward], target[forward], target[back], source[back])


def _check(pairs: Pairs, matrices: int, sources: int, targets: int) -> None:
    ptr, source, target = pairs[:3]
    found = [(array.shape, array.dtype) for array in (ptr, source, target)]
    if found != [((size,), INT64) for size in (matrices + 1, source.size, source.size)]:
        raise ArgumentError(
            f"indirect_gemm: needs {matrices + 1} offsets and as many sources as targets, all int64, "
            f"got {found}."
        )
    if ptr[0] != 0 or ptr[-1] != len(source) or (ptr[1:] < ptr[:-1]).any():
        raise ArgumentError(
            f"indirect_gemm: each of the {len(source)} pairs must use one of {matrices} matrices."
        )
    for name, rows, count in (("source", source, sources), ("target", target, targets)):
        if len(rows) and not 0 <= rows.min() <= rows.max() < count:
            raise ArgumentError(
                f"indirect_gemm: each {name} must be one of {count} rows, got {rows.min()} to {rows.max()}."
            )
    if not np.isin(np.flatnonzero(target[1:] < target[:-1]) + 1, ptr).all():
        raise ArgumentError("indirect_gemm: the targets of each matrix must ascend. Use sort_pairs.")


def _product_cpu(out: np.ndarray, a: np.ndarray, weight: np.ndarray, pairs: Pairs, *, rows: int) -> None:
    _check(pairs, len(weight), len(a), rows)
    multiply_pairs(out, a, weight, *map(np.ascontiguousarray, pairs[:3]))


@op(cpu=_product_cpu, half=("a", "weight"), lowers=True)
def indirect_product(a: Spec, weight: Spec, pairs: Pairs, *, rows: int) -> Spec:
    dtype = any_float_dtype("indirect_gemm", input=a, weight=weight)
    if a.ndim != 2 or weight.ndim != 3 or a.shape[1] != weight.shape[1]:
        raise ArgumentError(
            f"indirect_gemm: needs an input (N, C) and a weight (K, C, F), got {a.shape} and {weight.shape}."
        )
    return Spec((rows, weight.shape[2]), dtype)


def _outer_cpu(out: np.ndarray, a: np.ndarray, b: np.ndarray, pairs: Pairs, *, matrices: int) -> None:
    _check(pairs, matrices, len(a), len(b))
    outer_pairs(out, a, b, *map(np.ascontiguousarray, pairs[:3]))


@op(cpu=_outer_cpu, half=("a", "b"))
def indirect_outer(a: Spec, b: Spec, pairs: Pairs, *, matrices: int) -> Spec:
    """For each matrix, the sum over its pairs of the outer product of `a[source]` and `b[target]`."""
    return Spec((matrices, a.shape[1], b.shape[1]), any_float_dtype("indirect_gemm", input=a, gradient=b))


def indirect_gemm(a: Array, weight: Array, pairs: Pairs, rows: int) -> Array:
    """From `a` (N, C) and `weight` (K, C, F), the (rows, F) sums `out[target] += a[source] @ weight[k]`.

    A row with no pair is zero. Nothing of the size of pairs by channels is stored, forward or backward.
    """
    return apply(indirect_product, a, weight, pairs, rows=rows)


@indirect_product.cost
def _(weight: np.ndarray, pairs: Pairs) -> Cost:
    return Cost(2 * pairs.source.size * weight.shape[1] * weight.shape[2])


@indirect_outer.cost
def _(pairs: Pairs, out: Spec) -> Cost:
    return Cost(2 * pairs.source.size * out.shape[1] * out.shape[2])


@indirect_product.vjp("a")
def _(grad: Array, weight: Array, pairs: Pairs, a_shape: tuple[int, ...]) -> Array:
    return indirect_gemm(grad, weight.mT, pairs.reversed(), a_shape[0])


@indirect_product.vjp("weight")
def _(grad: Array, a: Array, pairs: Pairs, weight_shape: tuple[int, ...]) -> Array:
    return apply(indirect_outer, a, grad, pairs, matrices=weight_shape[0])


@indirect_outer.vjp("a")
def _(grad: Array, b: Array, pairs: Pairs, a_shape: tuple[int, ...]) -> Array:
    return indirect_gemm(b, grad.mT, pairs.reversed(), a_shape[0])


@indirect_outer.vjp("b")
def _(grad: Array, a: Array, pairs: Pairs, b_shape: tuple[int, ...]) -> Array:
    return indirect_gemm(a, grad, pairs, b_shape[0])

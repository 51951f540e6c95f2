"""The ops that run on a kernel map. The derivatives of each are these ops again, to any order.

Every op takes the map's `pairs` and the same pairs seen from the inputs, `back`. Only the gradient of `x`
reads `back`, so it may be `absent` when `x` needs none.
"""

import math

import numpy as np

from nervure._frameworks import apply, bridge_of, tracing
from nervure._frameworks.casts import is_half, rounded
from nervure._frameworks.hosted import hosted
from nervure._frameworks.placement import beside, gpu_of
from nervure._op import FLOAT32, FLOAT64, INT32, Array, Cost, Spec, any_float_dtype, op
from nervure._primitives.bias import bias_gradient
from nervure._primitives.checks import check_choice, mixed_dtype
from nervure._runtime.convert import widened
from nervure._runtime.precision import HALVES
from nervure.errors import ArgumentError
from nervure.points._arguments import check_shape
from nervure.points._cpu import sparse, sparse_pool
from nervure.points._cpu.kernel_map import Pairs
from nervure.points._sparse_maps import KernelMap

Sizes = tuple[int, ...]


def _matrices(filters: np.ndarray, transposed: bool) -> np.ndarray:
    stack = filters.reshape(math.prod(filters.shape[:-2]), *filters.shape[-2:])
    return stack.transpose(0, 2, 1) if transposed else stack


def _convolution_cpu(
    out: np.ndarray, x: np.ndarray, filters: np.ndarray, bias: np.ndarray | None, scale: np.ndarray | None,
    pairs: Pairs, back: Pairs, *, transposed: bool,
) -> None:  # fmt: skip
    if out.size:
        sparse.convolve(out, x, _matrices(widened(filters), transposed), bias, scale, pairs)


@op(cpu=_convolution_cpu, half=("x", "filters"), lowers=True, gpu="sparse.pair_convolution")
def pair_convolution(
    x: Spec, filters: Spec, bias: Spec | None, scale: Spec | None, pairs: Pairs, back: Pairs,
    *, transposed: bool,
) -> Spec:  # fmt: skip
    """Each pair adds its input row times its element of `filters` (..., C, C') to its output row.

    `scale` has a factor for each of `pairs.edges`. `transposed` swaps the last two axes of `filters`.
    """
    dtype = mixed_dtype(
        "sparse convolution", ("bias", "importance"), features=x, filters=filters, bias=bias, importance=scale
    )
    return Spec((pairs.rows.shape[0], filters.shape[-2 if transposed else -1]), dtype)


def _filter_gradient_cpu(
    out: np.ndarray, x: np.ndarray, upstream: np.ndarray, scale: np.ndarray | None, pairs: Pairs, back: Pairs,
    *, kernel: Sizes, transposed: bool,
) -> None:  # fmt: skip
    if out.size:
        sparse.filter_gradient(_matrices(out, transposed), x, upstream, scale, pairs)


@op(cpu=_filter_gradient_cpu, half=("x", "upstream"), gpu="sparse.pair_filter_gradient")
def pair_filter_gradient(
    x: Spec, upstream: Spec, scale: Spec | None, pairs: Pairs, back: Pairs, *, kernel: Sizes, transposed: bool
) -> Spec:
    """The gradient of `pair_convolution`'s filters, whose leading axes are `kernel`."""
    dtype = mixed_dtype(
        "sparse convolution", ("importance",), features=x, gradient=upstream, importance=scale
    )
    channels = x.shape[1], upstream.shape[1]
    return Spec((*kernel, *(channels[::-1] if transposed else channels)), dtype)


@pair_convolution.cost
def _(x: np.ndarray, filters: np.ndarray, pairs: Pairs, out: Spec) -> Cost:
    return sparse.cost(pairs, math.prod(filters.shape[:-2]), x.shape[1], out.shape[1], x.dtype, False)


@pair_filter_gradient.cost
def _(x: np.ndarray, upstream: np.ndarray, pairs: Pairs, kernel: Sizes) -> Cost:
    return sparse.cost(pairs, math.prod(kernel), x.shape[1], upstream.shape[1], x.dtype, True)


@pair_convolution.vjp("x")
def _(grad: Array, filters: Array, scale: Array, pairs: Pairs, back: Pairs, transposed: bool) -> Array:
    return apply(pair_convolution, grad, filters, None, scale, back, pairs, transposed=not transposed)


@pair_convolution.vjp("filters")
def _(
    grad: Array, x: Array, filters_shape: Sizes, scale: Array, pairs: Pairs, back: Pairs, transposed: bool
) -> Array:
    return apply(
        pair_filter_gradient, x, grad, scale, pairs, back, kernel=filters_shape[:-2], transposed=transposed
    )


@pair_convolution.vjp("bias")
def _(grad: Array) -> Array:
    return bias_gradient(grad)


@pair_filter_gradient.vjp("x")
def _(grad: Array, upstream: Array, scale: Array, pairs: Pairs, back: Pairs, transposed: bool) -> Array:
    return apply(pair_convolution, upstream, grad, None, scale, back, pairs, transposed=not transposed)


@pair_filter_gradient.vjp("upstream")
def _(grad: Array, x: Array, scale: Array, pairs: Pairs, back: Pairs, transposed: bool) -> Array:
    return apply(pair_convolution, x, grad, None, scale, pairs, back, transposed=transposed)


def _sum_cpu(
    out: np.ndarray, x: np.ndarray, winners: np.ndarray | None, pairs: Pairs, back: Pairs, *, transposed: bool
) -> None:
    sparse_pool.add(out, x, winners, pairs, transposed)


@op(cpu=_sum_cpu, half=("x",), gpu="sparse_pool.pair_sum")
def pair_sum(x: Spec, winners: Spec | None, pairs: Pairs, back: Pairs, *, transposed: bool) -> Spec:
    """Each pair adds its input row to its output row; with `winners`, only the channels in which it won.

    `winners` names an input row for each entry of the output or, if `transposed`, the other way round.
    """
    return Spec((pairs.rows.shape[0], x.shape[1]), any_float_dtype("sparse pooling", features=x))


def _mean_cpu(out: np.ndarray, x: np.ndarray, factors: np.ndarray, pairs: Pairs, back: Pairs) -> None:
    sparse_pool.add_scaled(out, x, factors, pairs)


@op(cpu=_mean_cpu, half=("x",), gpu="sparse_pool.pair_mean")
def pair_mean(x: Spec, factors: Spec, pairs: Pairs, back: Pairs) -> Spec:
    """`pair_sum` of half precision, times a factor for each output before it is rounded or overflows."""
    if x.dtype not in HALVES or factors.dtype != FLOAT32 or factors.shape != pairs.rows.shape:
        raise ArgumentError(
            "sparse pooling: needs half-precision features and a float32 factor for each output, "
            f"got {x.dtype}, and {factors.dtype} of shape {factors.shape}."
        )
    return Spec((pairs.rows.shape[0], x.shape[1]), x.dtype)


def _maximum_cpu(out: tuple[np.ndarray, np.ndarray], x: np.ndarray, pairs: Pairs, back: Pairs) -> None:
    sparse_pool.maximum(*out, x, pairs)


@op(cpu=_maximum_cpu, half=("x",), gpu="sparse_pool.pair_maximum")
def pair_maximum(x: Spec, pairs: Pairs, back: Pairs) -> tuple[Spec, Spec]:
    """The largest input of each output, by channel, and its row. An output without a pair gets 0 and -1."""
    shape = pairs.rows.shape[0], x.shape[1]
    return Spec(shape, any_float_dtype("sparse pooling", features=x)), Spec(shape, INT32)


@pair_sum.cost
@pair_mean.cost
@pair_maximum.cost
def _(x: np.ndarray, pairs: Pairs) -> Cost:
    return Cost(len(pairs.sources) * x.shape[1], scratch=sparse_pool.staged_size(x) * FLOAT32.itemsize)


@pair_sum.vjp("x")
def _(grad: Array, winners: Array, pairs: Pairs, back: Pairs, transposed: bool) -> Array:
    return apply(pair_sum, grad, winners, back, pairs, transposed=not transposed)


@pair_mean.vjp("x")
def _(grad: Array, factors: Array, pairs: Pairs, back: Pairs) -> Array:
    shares = bridge_of("backward", grad=grad).namespace.astype(grad * factors[:, None], grad.dtype)
    return apply(pair_sum, shares, None, back, pairs, transposed=True)


@pair_maximum.vjp("x")
def _(grad: tuple[Array, Array], out_1: Array, pairs: Pairs, back: Pairs) -> Array:
    return apply(pair_sum, grad[0], out_1, back, pairs, transposed=True)


@hosted
def convolve(
    caller: str,
    x: Array,
    filters: Array,
    bias: Array | None,
    pairs: KernelMap,
    size: Sizes,
    reverse: bool = False,
) -> Array:
    """`pair_convolution` on a map that was made for `filters` of this `size`."""
    bridge = bridge_of(caller, features=x, weight=filters, bias=bias)
    check_shape(caller, "features", x, pairs.inputs(reverse), "C")
    check_shape(caller, "weight", filters, *size, "in_channels", "out_channels")
    if filters.shape[3] != x.shape[1]:
        raise ArgumentError(
            f"{caller}: a weight of shape {tuple(filters.shape)} needs {filters.shape[3]} channels, "
            f"got {x.shape[1]}."
        )
    if bias is not None:
        check_shape(caller, "bias", bias, filters.shape[4])
    arrays = x, filters, bias, None, *pairs._beside(x).sides(reverse, bridge.needs_grad(x))
    return bridge.run(pair_convolution, arrays, {"transposed": False})


def scaled_rows(x: Array, factors: Array | None) -> Array:
    """Each row of the floating array `x` times its constant, if any. Half precision is rounded once."""
    if factors is None:
        return x
    if not tracing():  # a trace scales only by a map's shares, which have this dtype
        if gpu_of(factors) is None:
            factors = factors.astype(FLOAT64 if x.dtype.itemsize == 8 else FLOAT32)
        else:
            factors = factors.double() if x.dtype.itemsize == 8 else factors.float()
    return rounded(x * beside(factors[:, None], x), x)


@hosted
def pool(caller: str, x: Array, pairs: KernelMap, reduce: str, reverse: bool = False) -> Array:
    """The "mean", "sum" or "max" of each output's inputs, or 0 without any. Only a sum can `reverse`."""
    bridge = bridge_of(caller, features=x)
    check_shape(caller, "features", x, pairs.inputs(reverse), "C")
    pairs = pairs._beside(x)
    sides = pairs.sides(reverse, bridge.needs_grad(x))
    if check_choice(caller, "reduce", reduce, ("mean", "sum", "max")) == "max":
        return bridge.run(pair_maximum, (x, *sides), {})[0]
    if reduce == "mean" and is_half(x):
        return bridge.run(pair_mean, (x, pairs.shares(x.dtype.itemsize), *sides), {})
    sums = bridge.run(pair_sum, (x, None, *sides), {"transposed": False})
    return sums if reduce == "sum" else scaled_rows(sums, pairs.shares(x.dtype.itemsize))

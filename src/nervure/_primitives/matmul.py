"""The matrix product, with a bias and an addend folded in."""

import math

import numpy as np

from nervure._frameworks import bridge_of
from nervure._op import Array, Cost, Spec, any_float_dtype, op
from nervure._primitives.bias import bias_gradient
from nervure._primitives.checks import mixed_dtype
from nervure._runtime import gemm, memory
from nervure._runtime.precision import wide
from nervure._runtime.sums import column_sums
from nervure.errors import ArgumentError


def rows_of(x: Array) -> Array:
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _linear_cpu(
    out: np.ndarray, input: np.ndarray, weight: np.ndarray,
    bias: np.ndarray | None, addend: np.ndarray | None,
    *, flip_input: bool, flip_weight: bool,
) -> None:  # fmt: skip
    gemm.matmul(
        rows_of(input).T if flip_input else rows_of(input),
        weight.T if flip_weight else weight,
        bias=None if bias is None else memory.contiguous(bias),
        addend=None if addend is None else memory.contiguous(addend),
        out=rows_of(out),
    )


# The transposes are flags, not views, so that each gradient is one op and is laid out like its input.
@op(cpu=_linear_cpu, gpu="products.linear", strided=True, half=("input", "weight", "addend"), lowers=True)
def linear(
    input: Spec, weight: Spec, bias: Spec | None, addend: Spec | None, *, flip_input: bool, flip_weight: bool
) -> Spec:
    """`input` (..., K) times `weight` (K, N). A flipped operand is a matrix that is stored transposed."""
    dtype = mixed_dtype("linear", ("bias",), input=input, weight=weight, bias=bias, addend=addend)
    left = input.shape[::-1] if flip_input else input.shape
    right = weight.shape[::-1] if flip_weight else weight.shape
    if len(right) != 2 or left[-1:] != right[:1] or (flip_input and len(left) != 2):
        sides = "(out_features, in_features)" if flip_weight else "(in_features, out_features)"
        raise ArgumentError(
            f"linear: input must have shape (..., in_features) and weight {sides}, "
            f"got {input.shape} and {weight.shape}."
        )
    shape = (*left[:-1], right[1])
    if bias is not None and bias.shape != right[1:]:
        raise ArgumentError(f"linear: bias must have shape {right[1:]}, got {bias.shape}.")
    if addend is not None and addend.shape != shape:
        raise ArgumentError(f"linear: cannot add an array of shape {addend.shape} to one of shape {shape}.")
    return Spec(shape, dtype)


@linear.cost
def _(
    input: np.ndarray, weight: np.ndarray, bias: np.ndarray | None, addend: np.ndarray | None,
    flip_input: bool, flip_weight: bool,
) -> Cost:  # fmt: skip
    rows, added = rows_of(input), [x for x in (bias, addend) if x is not None]
    cost = gemm.cost(rows.T if flip_input else rows, weight.T if flip_weight else weight, len(added))
    copies = [x for x in added if not x.flags.c_contiguous] + [rows] * (not np.may_share_memory(rows, input))
    return cost._replace(scratch=sum((x.nbytes for x in copies), cost.scratch or 0))


def matmul(
    a: Array, b: Array, bias: Array | None = None, addend: Array | None = None,
    *, flip_a: bool = False, flip_b: bool = False,
) -> Array:  # fmt: skip
    """`a` (..., K) times `b` (K, N), plus `bias` (N,) and `addend` (..., N), in one pass over the result.

    With `flip_a`, `a` is (K, M); with `flip_b`, `b` is (N, K).
    """
    bridge = bridge_of("linear", input=a, weight=b, bias=bias, addend=addend)
    return bridge.run(linear, (a, b, bias, addend), {"flip_input": flip_a, "flip_weight": flip_b})


def gradient_operands(
    grad: Array, input: Array, weight: Array, flip_weight: bool
) -> list[tuple[Array, Array] | None]:
    rows, by_input, by_weight = rows_of(grad), None, None
    if weight is not None:
        by_input = rows, weight if flip_weight else weight.T
    if input is not None:
        by_weight = (rows.T, rows_of(input)) if flip_weight else (rows_of(input).T, rows)
    return [by_input, by_weight]


def _gradients_cpu(
    out: tuple[np.ndarray, ...], grad: np.ndarray, input: np.ndarray | None, weight: np.ndarray | None,
    *, flip_weight: bool, biased: bool,
) -> None:  # fmt: skip
    if not grad.flags.forc:  # once, instead of for each product
        grad = memory.contiguous(grad)
    for result, operands in zip(out, gradient_operands(grad, input, weight, flip_weight), strict=False):
        if operands is not None:
            gemm.matmul(*operands, out=rows_of(result))
    if biased:
        column_sums(rows_of(grad), out[2])


@op(cpu=_gradients_cpu, gpu="products.linear_grad", strided=True, half=("grad", "input", "weight"))
def linear_grad(
    grad: Spec, input: Spec | None, weight: Spec | None, *, flip_weight: bool, biased: bool
) -> tuple[Spec, Spec, Spec]:
    """The gradients of the input if `weight` is given, of the weight if `input` is, and of the bias."""
    dtype = any_float_dtype("linear", grad=grad, input=input, weight=weight)
    if (weight is not None and (weight.ndim != 2 or grad.shape[-1:] != (weight.shape[not flip_weight],))) or (
        input is not None and input.shape[:-1] != grad.shape[:-1]
    ):
        raise ArgumentError(f"linear: a gradient of shape {grad.shape} does not fit what was saved.")
    by_input = by_weight = absent = Spec((0,), dtype)
    if weight is not None:
        by_input = Spec((*grad.shape[:-1], weight.shape[flip_weight]), dtype)
    if input is not None:
        sides = input.shape[-1], grad.shape[-1]
        by_weight = Spec(sides[::-1] if flip_weight else sides, dtype)
    return by_input, by_weight, Spec(grad.shape[-1:], wide(dtype)) if biased else absent


@linear_grad.cost
def _(grad: np.ndarray, input: Array, weight: Array, flip_weight: bool, biased: bool) -> Cost:
    packed = grad if grad.flags.forc else np.empty(grad.shape, grad.dtype)  # never written, so never backed
    costs = [gemm.cost(*pair) for pair in gradient_operands(packed, input, weight, flip_weight) if pair]
    return Cost(
        sum(cost.operations or 0 for cost in costs) + biased * grad.size,
        scratch=max((cost.scratch or 0 for cost in costs), default=0) + (packed is not grad) * grad.nbytes,
        tiles="; ".join(dict.fromkeys(cost.tiles for cost in costs)),
        split="; ".join(cost.split for cost in costs),
    )


linear.kept_for = {"input": "weight", "weight": "input"}


@linear.vjp("input", "weight", "bias", "addend")
def _(
    grad: Array, input: Array, weight: Array, needs: tuple[bool, ...], flip_input: bool, flip_weight: bool
) -> tuple[Array, ...]:
    bridge = bridge_of("linear", grad=grad)
    if not (flip_input or bridge.needs_grad(grad) or bridge.needs_grad(input) or bridge.needs_grad(weight)):
        arrays = grad, input if needs[1] else None, weight if needs[0] else None
        return *bridge.run(linear_grad, arrays, {"flip_weight": flip_weight, "biased": needs[2]}), grad
    by_input = by_weight = None
    if needs[0] and flip_input:
        by_input = matmul(weight, grad, flip_a=flip_weight, flip_b=True)
    elif needs[0]:
        by_input = matmul(grad, weight, flip_b=not flip_weight)
    if needs[1] and flip_weight:
        by_weight = matmul(rows_of(grad), rows_of(input), flip_a=True, flip_b=flip_input)
    elif needs[1]:
        by_weight = matmul(rows_of(input), rows_of(grad), flip_a=not flip_input)
    return by_input, by_weight, bias_gradient(rows_of(grad)) if needs[2] else None, grad

"""Losses that compare two arrays of one shape element by element."""

import math

import numpy as np

from nervure._frameworks import Bridge, apply, bridge_of, tracing
from nervure._frameworks.casts import is_half, widened
from nervure._frameworks.hosted import hosted
from nervure._op import Array, Cost, Spec, op
from nervure._primitives.constants import brought
from nervure._runtime.precision import wide
from nervure.dense._activations import sigmoid
from nervure.dense._checks import check_given, check_reduction, check_saved, input_dtype
from nervure.dense._cpu import losses as cpu
from nervure.errors import ArgumentError, DTypeError

_DISTANCES = ("mse_loss", "l1_loss")
_ENTROPIES = ("binary_cross_entropy", "binary_cross_entropy_with_logits")


@op(cpu=cpu.forward, gpu="losses.pair_loss", half=("input",))
def pair_loss(input: Spec, target: Spec, positive: Spec | None, *, kind: str, reduction: str) -> Spec:
    """`positive` is the weight of the positive class's term, where that is not `target` itself."""
    dtype = wide(input_dtype(kind, input, target=target, pos_weight=positive))
    for other in (target, positive):
        if other is not None and other.shape != input.shape:
            raise ArgumentError(
                f"{kind}: input and target must have one shape, got {input.shape} and {other.shape}. "
                "Reshape or expand one of them."
            )
    return Spec(input.shape if reduction == "none" else (), dtype)


@op(cpu=cpu.backward, gpu="losses.pair_loss_grad", half=("input",))
def pair_loss_grad(
    input: Spec, target: Spec, positive: Spec | None, upstream: Spec, *, kind: str, reduction: str
) -> Spec:
    check_saved(kind, upstream, *pair_loss.describe(input, target, positive, kind=kind, reduction=reduction))
    return Spec(input.shape, input.dtype)


@pair_loss.cost
@pair_loss_grad.cost
def _(input: np.ndarray, kind: str) -> Cost:
    return Cost(input.size * (3 if kind in _DISTANCES else 9), scratch=0)


def _each(grad: Array, input: Array, reduction: str) -> Array:
    """The gradient of each element's loss."""
    return grad / math.prod(input.shape) if reduction == "mean" else grad


def _input_gradient(
    grad: Array, input: Array, target: Array, positive: Array | None, kind: str, reduction: str
) -> Array:
    bridge = bridge_of(kind, grad=grad)
    if not any(bridge.needs_grad(x) for x in (grad, input, target, positive)):
        return apply(pair_loss_grad, input, target, positive, grad, kind=kind, reduction=reduction)
    input, target, positive = map(widened, (input, target, positive))
    if kind in _DISTANCES:
        slope = 2 * (input - target) if kind == "mse_loss" else (input - target).sign()
    elif kind == "binary_cross_entropy":
        slope = (input - target) / (input * (1 - input)).clamp(min=cpu.LEAST_VARIANCE)
    else:
        slope = (1 - target) * sigmoid(input) - (target if positive is None else positive) * sigmoid(-input)
    return slope * _each(grad, input, reduction)


pair_loss.vjp("input")(_input_gradient)


@pair_loss.vjp("target", kind=_DISTANCES)
def _(grad: Array, input: Array, target: Array, kind: str, reduction: str) -> Array:
    # A float32 target's gradient must not be rounded to the input's dtype.
    return -_input_gradient(grad, input if is_half(target) else widened(input), target, None, kind, reduction)


@pair_loss.vjp("target", "positive", kind=_ENTROPIES)
def _(
    grad: Array, input: Array, target: Array, positive: Array | None, kind: str, reduction: str
) -> tuple[Array, Array]:
    # The loss is positive * (the loss for a target of 1) + (1 - target) * (the loss for a target of 0).
    zero, each = target.detach() * 0, _each(grad, input, reduction)
    no, yes = (each * apply(pair_loss, input, x, None, kind=kind, reduction="none") for x in (zero, zero + 1))
    return (yes - no, None) if positive is None else (-no, yes)


def _factor(kind: str, name: str, bridge: Bridge, factor: Array, input: Array) -> Array:
    sizes = zip(factor.shape[::-1][: input.ndim], input.shape[::-1][: factor.ndim], strict=True)
    if factor.ndim > input.ndim or any(size != 1 and size != full for size, full in sizes):
        raise ArgumentError(
            f"{kind}: {name} must broadcast to the input's shape {tuple(input.shape)}, "
            f"got {tuple(factor.shape)}."
        )
    return widened(bridge.from_numpy(brought(factor, input)))


def _run(
    kind: str,
    input: Array,
    target: Array,
    weight: Array | None,
    reduction: str,
    pos_weight: Array | None = None,
) -> Array:
    check_reduction(kind, reduction)
    check_given(kind, input, target)
    bridge = bridge_of(kind, input=input, target=target, weight=weight, pos_weight=pos_weight)
    if (weight is not None or pos_weight is not None) and not tracing():  # no op checks their arithmetic
        for name, x in (("target", target), ("weight", weight), ("pos_weight", pos_weight)):
            if isinstance(x, np.ndarray) and (x.dtype.kind not in "biufV" or not x.dtype.isnative):
                raise DTypeError(
                    f"{kind}: {name} must hold real numbers in native byte order, got {x.dtype}. Cast it."
                )
    positive = None
    if pos_weight is not None:
        target = bridge.from_numpy(brought(target, input))
        positive = _factor(kind, "pos_weight", bridge, pos_weight, target) * widened(target)
        positive = positive[...]  # never a NumPy scalar
    options = {"kind": kind, "reduction": reduction if weight is None else "none"}
    loss = bridge.run(pair_loss, (input, target, positive), options)
    if weight is None:
        return loss
    weight = _factor(kind, "weight", bridge, weight, loss)
    loss = loss * weight
    if reduction != "mean":
        return loss if reduction == "none" else loss.sum()
    if kind in _ENTROPIES:
        return loss.mean()
    return loss.mean() / weight.mean()


@hosted
def mse_loss(input: Array, target: Array, *, reduction: str = "mean", weight: Array | None = None) -> Array:
    """(`input` - `target`)² for two arrays of one shape, reduced by "mean", "sum" or "none".

    `weight` broadcasts to that shape and multiplies each term; "mean" then divides by the total weight.
    """
    return _run("mse_loss", input, target, weight, reduction)


@hosted
def l1_loss(input: Array, target: Array, *, reduction: str = "mean", weight: Array | None = None) -> Array:
    """|`input` - `target`| for two arrays of one shape, with the options of `mse_loss`."""
    return _run("l1_loss", input, target, weight, reduction)


@hosted
def binary_cross_entropy(
    input: Array, target: Array, weight: Array | None = None, *, reduction: str = "mean"
) -> Array:
    """-t log(p) - (1 - t) log(1 - p) for probabilities `input` and `target` of one shape.

    A logarithm is at least -100, as in PyTorch. `weight` broadcasts to that shape and multiplies each term.
    `reduction` is "mean" (over the elements), "sum" or "none".
    """
    return _run("binary_cross_entropy", input, target, weight, reduction)


@hosted
def binary_cross_entropy_with_logits(
    input: Array,
    target: Array,
    weight: Array | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Array | None = None,
) -> Array:
    """`binary_cross_entropy` of `sigmoid(input)`, accurate for logits of any size.

    `pos_weight` broadcasts to the shape of `input`, and multiplies only the term of the positive class.
    """
    return _run("binary_cross_entropy_with_logits", input, target, weight, reduction, pos_weight)

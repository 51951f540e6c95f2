"""The ops behind every normalisation. Their `layout` is a `_cpu.norm.Layout`."""

import math
from typing import Any

import numpy as np

from nervure._frameworks import apply, bridge_of, differentiate
from nervure._frameworks.casts import rounded, widened
from nervure._op import Array, Cost, Spec, op
from nervure._runtime import convert, memory
from nervure._runtime.precision import wide
from nervure.dense._checks import check_saved, input_dtype
from nervure.dense._cpu import norm
from nervure.errors import ArgumentError

_Maybe = np.ndarray | None


def divisor_of(layout: tuple[int, ...], unbiased: bool) -> int:
    return max(layout[1] * layout[3] - unbiased, 1)


def _run(
    out: np.ndarray, stats: np.ndarray, x: np.ndarray, grad: _Maybe = None, weight: _Maybe = None,
    bias: _Maybe = None, mean: _Maybe = None, inv_std: _Maybe = None, *,
    layout: tuple[int, ...], eps: float, unbiased: bool, centred: bool,
) -> Any:  # fmt: skip
    if mean is not None and inv_std is not None:
        stats[0], stats[1], stats[2] = mean.ravel(), 0, inv_std.ravel()
    weight = np.ones(layout[4], stats.dtype) if weight is None else convert.widened(weight.ravel())
    bias = np.zeros(layout[4], stats.dtype) if bias is None else convert.widened(bias.ravel())
    options = norm.Layout(*layout), float(eps), divisor_of(layout, unbiased), centred, mean is not None
    return norm.run(norm.Job(out, stats, x, grad, weight, bias, *options))


def _check(layout: tuple[int, ...], x: Spec, **others: Spec | None) -> np.dtype:
    """The dtype of the statistics.

    Public functions check shapes in the user's terms. This guards the kernels against other callers.
    """
    samples, runs, groups, length, channels = layout
    total, statistics = samples * runs * groups * length, samples * groups
    sizes = {"weight": channels, "bias": channels, "mean": statistics, "inv_std": statistics}
    fits = groups == channels or not total or channels % (runs * groups) == 0
    for name, array in (("input", x), *others.items()):
        if array is not None and not (fits and math.prod(array.shape) == sizes.get(name, total)):
            raise ArgumentError(f"normalisation: {name} of shape {array.shape} does not fit {layout}.")
    return wide(input_dtype("normalisation", x, **others))


def _statistics_cpu(out: tuple[np.ndarray, np.ndarray], x: np.ndarray, **options: Any) -> None:
    stats = memory.empty((3, out[0].size), out[0].dtype)
    _run(np.empty(0, x.dtype), stats, x, **options)
    out[0].reshape(-1)[:], out[1].reshape(-1)[:] = stats[0], stats[2]


@op(cpu=_statistics_cpu, gpu="norm.norm_moments", half=("x",))
def norm_moments(
    x: Spec, *, layout: tuple[int, ...], eps: float, unbiased: bool, centred: bool
) -> tuple[Spec, Spec]:
    """The mean and the inverse deviation, each (samples, 1, groups, 1)."""
    spec = Spec((layout[0], 1, layout[2], 1), _check(layout, x))
    return spec, spec


@norm_moments.vjp("x")
def _(grad: Any, out: Any, x: Array, layout: tuple[int, ...], unbiased: bool, centred: bool) -> Array:
    (mean, inv_std), (mean_grad, inv_std_grad) = out, grad
    slope = inv_std * (0 if inv_std_grad is None else -inv_std_grad * inv_std / divisor_of(layout, unbiased))
    shift = mean_grad / divisor_of(layout, False) if centred and mean_grad is not None else None
    if layout[0] == 1 and layout[2] == layout[4]:  # a line for each channel, which is one pass of the kernel
        options = {"layout": layout, "eps": 0.0, "unbiased": False, "centred": True, "deferred": ""}
        return apply(norm_forward, x, slope, shift, mean, inv_std, **options)[0]
    total = (widened(x).reshape(layout[:4]) - mean) * inv_std * slope
    return (total if shift is None else total + shift).reshape(x.shape)


def too_few_values(caller: str, shape: tuple[int, ...]) -> ArgumentError:
    return ArgumentError(
        f"{caller}: statistics need more than one value per channel, got an input of shape {tuple(shape)}. "
        "Use a larger input, or the running statistics."
    )


def settled(inputs: tuple[Array, ...], layout: tuple[int, ...], deferred: str) -> tuple[Array, ...]:
    """The inputs of `norm_forward` that apply, now that the sizes are known."""
    if deferred and layout[1] * layout[3] != 1:
        return *inputs[:3], None, None
    if deferred and inputs[3] is None:
        raise too_few_values(deferred, inputs[0].shape)
    return inputs


def _forward_cpu(out: tuple[np.ndarray, np.ndarray], *inputs: _Maybe, deferred: str, **options: Any) -> None:
    x, *others = settled(inputs, options["layout"], deferred)
    _run(*out, x, None, *others, **options)


@op(cpu=_forward_cpu, gpu="norm.norm_forward", half=("x",))
def norm_forward(
    x: Spec, weight: Spec | None, bias: Spec | None, mean: Spec | None, inv_std: Spec | None, *,
    layout: tuple[int, ...], eps: float, unbiased: bool, centred: bool, deferred: str,
) -> tuple[Spec, Spec]:  # fmt: skip
    """The result, and rows of means, unbiased variances and inverse deviations, which must be detached.

    The statistics are those of `x` unless `mean` and `inv_std` give them. A compiler may not know how
    many values there are, so a function named in `deferred` leaves the choice to the op: those given then
    serve only for statistics of one value, which without them are refused.
    """
    dtype = _check(layout, x, weight=weight, bias=bias, mean=mean, inv_std=inv_std)
    return Spec(x.shape, x.dtype), Spec((3, layout[0] * layout[2]), dtype)


def _backward_cpu(
    out: tuple[np.ndarray, ...], grad: np.ndarray, stats: np.ndarray, *inputs: _Maybe,
    deferred: str, **options: Any,
) -> None:  # fmt: skip
    x, *others = settled(inputs, options["layout"], deferred)
    x_grad, weight_grad, bias_grad, stats_grad = out
    stats_grad.fill(0)  # written only if the statistics were given
    found = _run(x_grad, stats_grad, x, grad, *others, **options)
    with np.errstate(over="ignore"):
        weight_grad[...], bias_grad[...] = (
            found[0].reshape(weight_grad.shape),
            found[1].reshape(bias_grad.shape),
        )


@op(cpu=_backward_cpu, gpu="norm.norm_backward", half=("grad", "x"))
def norm_backward(
    grad: Spec, stats: Spec, x: Spec, weight: Spec | None, bias: Spec | None,
    mean: Spec | None, inv_std: Spec | None, *,
    layout: tuple[int, ...], eps: float, unbiased: bool, centred: bool, deferred: str,
) -> tuple[Spec, Spec, Spec, Spec]:  # fmt: skip
    """The gradients of `x`, the weight and the bias and, if they were given, of the rows of statistics.

    `stats` is the forward pass's, for a GPU. The CPU measures them again, in a sweep that it needs anyway.
    """
    dtype = _check(layout, x, grad=grad, weight=weight, bias=bias, mean=mean, inv_std=inv_std)
    check_saved("normalisation", grad, grad.shape, x.dtype)
    check_saved("normalisation", stats, (3, layout[0] * layout[2]), dtype)
    weight_grad, bias_grad = (
        Spec(layout[4:], dtype) if p is None else Spec(p.shape, p.dtype) for p in (weight, bias)
    )
    return Spec(x.shape, x.dtype), weight_grad, bias_grad, Spec((3, layout[0] * layout[2]), dtype)


def _cost(x: np.ndarray, layout: tuple[int, ...], centred: bool, operations: int, backward: bool) -> Cost:
    if not x.size:
        return Cost(0, scratch=0)
    cut = norm.plan(norm.Layout(*layout), backward, centred)
    scratch = cut.chunks * cut.pitch * (wide(x.dtype).itemsize if cut.per_element else 8)
    split = f"{cut.chunks} chunks of {cut.per_chunk} {'rows' if cut.by_columns else 'statistics'}"
    return Cost(operations, scratch=scratch, split=split)


@norm_moments.cost
def _(x: np.ndarray, layout: tuple[int, ...], centred: bool) -> Cost:
    return _cost(x, layout, centred, 4 * x.size + 5 * layout[0] * layout[2], False)


@norm_forward.cost
def _(x: np.ndarray, mean: _Maybe, layout: tuple[int, ...], centred: bool) -> Cost:
    if mean is not None:
        return Cost(2 * x.size, scratch=0)
    return _cost(x, layout, centred, 6 * x.size + 5 * layout[0] * layout[2], False)


@norm_backward.cost
def _(x: np.ndarray, layout: tuple[int, ...], centred: bool) -> Cost:
    for_input, for_parameters = 8 * x.size + 2 * layout[0] * layout[2], 3 * x.size + 4 * layout[4]
    return _cost(x, layout, centred, for_input + for_parameters, True)


def _composed(x: Array, weight: Array, bias: Array, mean: Array, inv_std: Array, **options: Any) -> Array:
    samples, runs, groups, length, channels = options["layout"]
    if mean is None:
        mean, inv_std = apply(norm_moments, x, **options)
    each = (samples, 1, groups, 1)
    y = (x.reshape(samples, runs, groups, length) - mean.reshape(each)) * inv_std.reshape(each)
    y = y.reshape(samples * runs * groups // max(channels, 1), channels, length)
    y = y if weight is None else y * weight.reshape(channels, 1)
    return (y if bias is None else y + bias.reshape(channels, 1)).reshape(x.shape)


@norm_forward.vjp("x", "weight", "bias", "mean", "inv_std")
def _(
    grad: Any, out_1: Array, needs: tuple[bool, ...],
    x: Array, weight: Array, bias: Array, mean: Array, inv_std: Array,
    layout: tuple[int, ...], eps: float, unbiased: bool, centred: bool, deferred: str,
) -> Any:  # fmt: skip
    options: dict[str, Any] = {"layout": layout, "eps": eps, "unbiased": unbiased, "centred": centred}
    inputs: tuple[Array, ...] = (x, weight, bias, mean, inv_std)
    if any(map(bridge_of("backward", grad=grad[0]).needs_grad, (grad[0], *inputs))):
        inputs = settled(inputs, layout, deferred)
        return differentiate(
            lambda *arrays: rounded(_composed(*map(widened, arrays), **options), x), inputs, grad[0], needs
        )
    *found, stats = apply(norm_backward, grad[0], out_1, *inputs, **options, deferred=deferred)
    return (
        *found,
        stats[0].reshape(mean.shape) if needs[3] else None,
        stats[2].reshape(inv_std.shape) if needs[4] else None,
    )

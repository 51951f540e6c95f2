"""Batch, group, instance, layer and RMS normalisation, and their statistics."""

import math
from collections.abc import Sequence
from numbers import Integral, Real

from nervure._frameworks import apply, bridge_of, tracing
from nervure._frameworks.casts import is_floating, is_half, rounded, widened
from nervure._frameworks.hosted import hosted
from nervure._frameworks.placement import bare
from nervure._op import Array
from nervure.dense._norm_ops import norm_forward, norm_moments, too_few_values
from nervure.dense._norm_replicas import AllReduce, joint_moments
from nervure.errors import ArgumentError, DTypeError

_Layout = tuple[int, int, int, int, int]
_RUNNING = "running_mean", "running_var"


def _check(caller: str, input: Array, eps: float, shape: tuple[int, ...] | None, **parameters: Array) -> None:
    """Check the types, and that each parameter has `shape`, or with None one value per channel."""
    bridge_of(caller, input=input, **parameters)
    if input is None:
        raise DTypeError(f"{caller}: input must be an array, got None.")
    if not isinstance(eps, (float, Real)) or not 0 <= eps < math.inf:
        raise ArgumentError(f"{caller}: eps must be a finite number that is not negative, got {eps!r}.")
    if shape is None:
        if input.ndim < 2:
            raise ArgumentError(f"{caller}: input must be (N, C, ...), got shape {tuple(input.shape)}.")
        shape = (input.shape[1],)
    for name, array in parameters.items():
        if array is not None and tuple(array.shape) != shape:
            raise ArgumentError(
                f"{caller}: {name} must have shape {shape} for an input of shape {tuple(input.shape)}, "
                f"got {tuple(array.shape)}."
            )


def _layout(caller: str, input: Array, num_groups: int | None, strided: bool = False) -> _Layout:
    """The layout of batch norm, or with `num_groups` of group norm."""
    samples, channels, length = input.shape[0], input.shape[1], math.prod(input.shape[2:])
    if num_groups is None:
        return 1, samples, channels, length, channels
    if not isinstance(num_groups, (int, Integral)) or num_groups < 1 or channels % num_groups:
        raise ArgumentError(f"{caller}: num_groups must divide the {channels} channels, got {num_groups!r}.")
    if strided:
        return samples, channels // num_groups, num_groups, length, channels
    return samples * num_groups, channels // num_groups, 1, length, channels


def _normalise(
    input: Array,
    weight: Array,
    bias: Array,
    layout: _Layout,
    eps: float,
    unbiased: bool,
    centred: bool = True,
) -> tuple[Array, Array]:
    return apply(
        norm_forward, input, weight, bias, None, None,
        layout=layout, eps=float(eps), unbiased=bool(unbiased), centred=centred, deferred="",
    )  # fmt: skip


def _with_statistics(
    input: Array, mean: Array, inv_std: Array, weight: Array, bias: Array, layout: _Layout
) -> Array:
    return apply(
        norm_forward, input, weight, bias, mean, inv_std,
        layout=layout, eps=0.0, unbiased=False, centred=True, deferred="",
    )[0]  # fmt: skip


def traced_batch_norm(
    input: Array, running_mean: Array, running_var: Array, weight: Array, bias: Array,
    momentum: Array, eps: float, unbiased: bool, *, fall_back: bool,
) -> Array:  # fmt: skip
    """Checked `batch_norm` in training, with no branch on the batch's size, which the data may decide.

    With `fall_back`, one value per channel takes the running statistics, and is not refused.
    """
    layout = _layout("batch_norm", input, None)
    given = (widened(running_mean) * 1, (widened(running_var) + eps) ** -0.5) if fall_back else (None, None)
    out, stats = apply(
        norm_forward, input, weight, bias, *given,
        layout=layout, eps=float(eps), unbiased=bool(unbiased), centred=True, deferred="batch_norm",
    )  # fmt: skip
    if running_mean is not None:
        xp = bridge_of("batch_norm", input=input).namespace
        count = xp.full((), layout[1] * layout[3], device=input.device)
        _follow("batch_norm", running_mean, running_var, stats, momentum, count > 1)
    return out


def _with_running_statistics(
    caller: str, input: Array, running_mean: Array, running_var: Array, weight: Array, bias: Array,
    measure: bool, momentum: Array, eps: float, unbiased: bool, per_sample: bool,
    all_reduce: AllReduce | None = None,
) -> Array:  # fmt: skip
    """Batch or instance norm, which either updates the running statistics or uses them."""
    _check(
        caller, input, eps, None, running_mean=running_mean, running_var=running_var, weight=weight, bias=bias
    )
    if (running_mean is None) != (running_var is None):
        raise ArgumentError(f"{caller}: give both running_mean and running_var, or neither.")
    for name, running in (("running_mean", running_mean), ("running_var", running_var)):
        if running is not None and not is_floating(running):
            raise DTypeError(
                f"{caller}: {name} must be float16, bfloat16, float32 or float64, got {running.dtype}."
            )
    layout = _layout(caller, input, None)
    samples, channels, length = layout[1:4]
    if not measure:
        if running_mean is None:
            raise ArgumentError(
                f"{caller}: give running_mean and running_var, or pass "
                f"{'use_input_stats' if per_sample else 'training'}=True to use the input's statistics."
            )
        return _with_statistics(
            input, running_mean, (widened(running_var) + eps) ** -0.5, weight, bias, layout
        )

    if running_mean is not None and momentum is None:
        raise ArgumentError(f"{caller}: momentum must be a number. For a cumulative mean, use the layer.")
    if all_reduce is not None:
        mean, variance, count = joint_moments(input, eps, all_reduce)
        xp, spread = bridge_of(caller, input=input).namespace, variance * (count / (count - 1))
        stats = xp.stack([mean, spread, ((spread if unbiased else variance) + eps) ** -0.5])
        stats = xp.astype(stats, xp.float32 if is_half(input) else input.dtype)
        out = _with_statistics(input, stats[0], stats[2], weight, bias, layout)
    elif tracing() and not per_sample:
        arrays = input, running_mean, running_var, weight, bias
        return traced_batch_norm(*arrays, momentum, eps, unbiased, fall_back=False)
    else:
        if per_sample:
            layout = (samples * channels, 1, 1, length, channels)
        if layout[1] * length == 1:
            raise too_few_values(caller, input.shape)
        out, stats = _normalise(input, weight, bias, layout, eps, unbiased)
        count = samples * length
    if running_mean is not None and count:
        _follow(caller, running_mean, running_var, stats, momentum)
    return out


def _follow(
    caller: str, running_mean: Array, running_var: Array, stats: Array, momentum: Array, only_if: Array = None
) -> None:
    """Move the running statistics towards the first two rows of `stats`, averaged over any samples."""
    bridge = bridge_of(caller, input=stats, running_mean=running_mean, running_var=running_var)
    # On arrays this small NumPy is several times quicker than `Tensor`, but PyTorch may be tracing.
    plain = bare if bridge.NAME == "nervure" else lambda x: bridge.detach(bridge.from_numpy(x))
    rows = plain(stats)
    if rows.shape[1] != running_mean.shape[0]:
        rows = rows.reshape(3, -1, running_mean.shape[0]).mean(1)
    share = momentum if isinstance(momentum, (float, int)) else widened(plain(momentum))
    for row, running in enumerate((running_mean, running_var)):
        held = plain(running)
        moved = rounded(widened(held) * (1 - share) + rows[row] * share, held)
        moved = moved if only_if is None else bridge.namespace.where(only_if, moved, held)
        bridge.assign(bridge.from_numpy(running), bridge.from_numpy(moved))


@hosted(updates=lambda given: _RUNNING if given.get("training") else ())
def batch_norm(
    input: Array,
    running_mean: Array | None,
    running_var: Array | None,
    weight: Array | None = None,
    bias: Array | None = None,
    training: bool = False,
    momentum: float | Array = 0.1,
    eps: float = 1e-5,
    *,
    unbiased: bool = False,
    all_reduce: AllReduce | None = None,
) -> Array:
    """Normalise each channel of `input` (N, C, ...) over all other axes. The other arrays are (C,).

    With `training`, it uses the batch's statistics, and moves the running ones towards them in place by the
    fraction `momentum`. Otherwise it uses the running ones. `running_var` is always the unbiased variance;
    `unbiased` normalises the batch with that variance too.

    With `all_reduce`, the batch is that of several replicas together, whose shares may differ. It gets a
    float64 NumPy array, or on a GPU a PyTorch tensor, and sums it over the replicas in place or returns the
    sum. Each replica calls it once forwards and once backwards, or twice each for a float64 input. The
    gradients of `weight` and `bias` stay this replica's part.
    """
    return _with_running_statistics(
        "batch_norm", input, running_mean, running_var, weight, bias, training, momentum, eps, unbiased,
        False, all_reduce,
    )  # fmt: skip


@hosted(updates=lambda given: _RUNNING if given.get("use_input_stats", True) else ())
def instance_norm(
    input: Array,
    running_mean: Array | None = None,
    running_var: Array | None = None,
    weight: Array | None = None,
    bias: Array | None = None,
    use_input_stats: bool = True,
    momentum: float | Array = 0.1,
    eps: float = 1e-5,
    *,
    unbiased: bool = False,
) -> Array:
    """Normalise each channel of each sample of `input` (N, C, ...). The other arrays are (C,).

    The running statistics follow the mean over the samples, and are used if `use_input_stats` is false.
    """
    return _with_running_statistics(
        "instance_norm", input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps,
        unbiased, True,
    )  # fmt: skip


@hosted
def group_norm(
    input: Array,
    num_groups: int,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    strided: bool = False,
    unbiased: bool = False,
) -> Array:
    """Normalise each group of channels of each sample of `input` (N, C, ...). `weight` and `bias` are (C,).

    Groups are runs of neighbouring channels. With `strided`, channel c is in group `c % num_groups`.
    """
    _check("group_norm", input, eps, None, weight=weight, bias=bias)
    if num_groups is None:
        raise ArgumentError("group_norm: num_groups must be an int, got None.")
    layout = _layout("group_norm", input, num_groups, strided)
    return _normalise(input, weight, bias, layout, eps, unbiased)[0]


def _trailing_layout(
    caller: str, input: Array, normalized_shape: int | Sequence[int], eps: float, **parameters: Array
) -> _Layout:
    shape = tuple(normalized_shape) if isinstance(normalized_shape, (list, tuple)) else (normalized_shape,)
    _check(caller, input, eps, shape, **parameters)
    if not shape or tuple(input.shape[-len(shape) :]) != shape:
        raise ArgumentError(
            f"{caller}: normalized_shape must be the end of the input's {tuple(input.shape)}, got {shape}."
        )
    width = math.prod(input.shape[-len(shape) :])
    return math.prod(input.shape[: -len(shape)]), width, 1, 1, width


@hosted
def layer_norm(
    input: Array,
    normalized_shape: int | Sequence[int],
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    unbiased: bool = False,
) -> Array:
    """Normalise `input` (..., *normalized_shape) over its last axes, whose shape `weight` and `bias` have."""
    layout = _trailing_layout("layer_norm", input, normalized_shape, eps, weight=weight, bias=bias)
    return _normalise(input, weight, bias, layout, eps, unbiased)[0]


@hosted
def rms_norm(
    input: Array, normalized_shape: int | Sequence[int], weight: Array | None = None, eps: float | None = None
) -> Array:
    """Divide `input` (..., *normalized_shape) by its root mean square over the last axes, times `weight`.

    `eps` is added under the root, and defaults to float64's machine epsilon for float64, else to float32's.
    """
    layout = _trailing_layout("rms_norm", input, normalized_shape, 0.0 if eps is None else eps, weight=weight)
    if eps is None:
        eps = 2.0**-52 if input.dtype.itemsize == 8 else 2.0**-23
    return _normalise(input, weight, None, layout, eps, False, centred=False)[0]


@hosted
def norm_statistics(
    input: Array,
    num_groups: int | None = None,
    *,
    eps: float = 1e-5,
    strided: bool = False,
    unbiased: bool = False,
) -> tuple[Array, Array]:
    """The mean and the inverse deviation, 1 / sqrt(variance + eps), of `input` (N, C, ...), with gradients.

    They are `batch_norm`'s, each (C,), or with `num_groups` they are `group_norm`'s, each (N, num_groups).
    Those of half precision are float32.
    """
    _check("norm_statistics", input, eps, None)
    layout = _layout("norm_statistics", input, num_groups, strided)
    mean, inv_std = apply(
        norm_moments, input, layout=layout, eps=float(eps), unbiased=bool(unbiased), centred=True
    )
    shape = (input.shape[1],) if num_groups is None else (input.shape[0], num_groups)
    return mean.reshape(shape), inv_std.reshape(shape)


@hosted
def apply_norm(
    input: Array,
    mean: Array,
    inv_std: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    strided: bool = False,
) -> Array:
    """`(input - mean) * inv_std * weight + bias`, for `input` (N, C, ...) and `weight` and `bias` (C,).

    `mean` and `inv_std` are (C,) or (N, groups), as `norm_statistics` returns them, and get gradients too.
    """
    _check("apply_norm", input, 0.0, None, weight=weight, bias=bias)
    bridge_of("apply_norm", mean=mean, inv_std=inv_std)
    if mean is None or inv_std is None:
        raise DTypeError("apply_norm: mean and inv_std must be arrays, got None. See norm_statistics.")
    groups = mean.shape[1] if mean.ndim == 2 else None
    shape = (input.shape[1],) if groups is None else (input.shape[0], groups)
    _check("apply_norm", input, 0.0, shape, mean=mean, inv_std=inv_std)
    return _with_statistics(input, mean, inv_std, weight, bias, _layout("apply_norm", input, groups, strided))

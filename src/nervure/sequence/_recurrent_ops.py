"""The fused recurrent op, its fused backward pass, and their costs."""

from typing import Any

import numpy as np

from nervure._frameworks import apply, bridge_of, differentiate
from nervure._op import Array, Cost, Spec, op, scratch_limit
from nervure._primitives.checks import mixed_dtype
from nervure._runtime import gemm
from nervure._runtime.precision import wide
from nervure._watch import limited
from nervure.errors import ArgumentError
from nervure.sequence._arguments import check_lengths
from nervure.sequence._cpu import recurrent as cpu
from nervure.sequence._cpu.recurrent import Operands
from nervure.sequence._cpu.recurrent_backward import backward
from nervure.sequence._cpu.recurrent_cells import CELLS
from nervure.sequence._cpu.recurrent_panels import TILE_ROWS
from nervure.sequence._recurrent_composed import composed

_DIFFERENTIABLE = Operands._fields[:-1]
_HALF = ("input", "weight_ih", "weight_hh")
_SMALL = tuple(name for name in _DIFFERENTIABLE if name not in _HALF)


def check_shapes(cell: str, given: Operands, weight_hr: Any = None) -> None:
    """Check operands of any framework against `input` and `weight_hh`."""
    caller, gates = cell.partition("_")[0], CELLS[cell].gates
    shape, recurrent = tuple(given.input.shape), tuple(given.weight_hh.shape)
    if len(shape) != 3:
        raise ArgumentError(f"{caller}: input must have shape (T, N, I), time first, got {shape}.")
    if (
        len(recurrent) != 2
        or recurrent[0] % gates
        or (weight_hr is None and recurrent[0] != gates * recurrent[1])
    ):
        raise ArgumentError(
            f"{caller}: weight_hh must have shape ({gates} * H, H), got {recurrent}. "
            "Transpose weights that are used as h @ U."
        )
    columns, hidden = recurrent
    for name, array, expected in (
        ("weight_ih", given.weight_ih, (columns, shape[2])),
        ("bias_ih", given.bias_ih, (columns,)),
        ("bias_hh", given.bias_hh, (columns,)),
        ("weight_hr", weight_hr, (hidden, columns // gates)),
        ("the initial hidden state", given.h0, (shape[1], hidden)),
        ("the initial cell state", given.c0, (shape[1], columns // gates)),
        ("attention", given.attention, shape[:2]),
    ):
        if array is not None and tuple(array.shape) != expected:
            raise ArgumentError(
                f"{caller}: {name} must have shape {expected} to match input {shape} and weight_hh "
                f"{recurrent}, got {tuple(array.shape)}."
            )


def _results(given: Operands, cell: str, saves: str, interval: int) -> tuple[Spec, Spec, Spec, Spec, Spec]:
    caller, kind = cell.partition("_")[0], CELLS[cell]
    dtype = mixed_dtype(caller, _SMALL, **dict(zip(_DIFFERENTIABLE, given, strict=False)))
    check_shapes(cell, given)
    (steps, batch, _), (columns, hidden) = given.input.shape, given.weight_hh.shape
    check_lengths(caller, "lengths", given.lengths, batch)
    rows = steps * batch if saves == "steps" else 0
    history: tuple[int, ...] = (rows, kind.planes * hidden)
    if saves == "checkpoints":
        if interval < 1:
            raise ArgumentError(f"{caller}: checkpoints must be at least one step apart, got {interval}.")
        history = ((steps + interval - 1) // interval, batch, kind.states, hidden)
    return (
        Spec((steps, batch, hidden), dtype),
        Spec((batch, hidden), dtype if given.h0 is None else given.h0.dtype),
        Spec((batch, hidden if kind.states == 2 else 0), dtype if given.c0 is None else given.c0.dtype),
        Spec((rows, columns), wide(dtype)),
        Spec(history, wide(dtype)),
    )


@op(cpu=cpu.forward, gpu="recurrent.recurrence", strided=True, half=_HALF, lowers=True)
def recurrence(
    input: Spec, h0: Spec | None, c0: Spec | None, weight_ih: Spec, weight_hh: Spec, bias_ih: Spec | None,
    bias_hh: Spec | None, attention: Spec | None, lengths: Spec | None,
    *, cell: str, activation: str, recurrent_activation: str, attention_on: str, reverse: bool, saves: str,
    interval: int,
) -> tuple[Spec, Spec, Spec, Spec, Spec]:  # fmt: skip
    """The outputs, the final hidden and cell states, and the gates and history for the backward pass.

    `saves` is "steps" for all of those, "checkpoints" for the state every `interval` steps, or empty. With
    an interval longer than the sequence, a GPU also keeps its library's record, and recomputes nothing.
    A final state has the dtype of the initial one, so a float32 state passes unrounded from call to call.
    """
    given = Operands(input, h0, c0, weight_ih, weight_hh, bias_ih, bias_hh, attention, lengths)
    return _results(given, cell, saves, interval)


@op(cpu=backward, gpu="recurrent.recurrence_grad", strided=True, half=("d_output", *_HALF))
def recurrence_grad(
    d_output: Spec | None, d_h: Spec | None, d_c: Spec | None, gates: Spec, history: Spec,
    input: Spec, h0: Spec | None, c0: Spec | None, weight_ih: Spec, weight_hh: Spec, bias_ih: Spec | None,
    bias_hh: Spec | None, attention: Spec | None, lengths: Spec | None,
    *, wanted: tuple[int, ...], cell: str, activation: str, recurrent_activation: str, attention_on: str,
    reverse: bool, saves: str, interval: int,
) -> tuple[Spec, Spec, Spec, Spec, Spec, Spec, Spec, Spec]:  # fmt: skip
    """The gradient of each operand that is `wanted`, and an empty array for each of the others."""
    given = Operands(input, h0, c0, weight_ih, weight_hh, bias_ih, bias_hh, attention, lengths)
    if saves not in ("steps", "checkpoints"):
        raise ArgumentError(f"{cell}: the forward pass kept nothing for a backward pass.")
    results = _results(given, cell, saves, interval)
    for place, (array, result) in enumerate(zip((d_output, d_h, d_c, gates, history), results, strict=True)):
        dtypes = (input.dtype, wide(input.dtype)) if place in (1, 2) else (result.dtype,)
        if array is not None and (array.shape != result.shape or array.dtype not in dtypes):
            raise ArgumentError(
                f"{cell}: the backward pass needs {result.dtype} of shape {result.shape}, "
                f"got {array.dtype} of shape {array.shape}."
            )
    shapes = [array.shape if want else (0,) for array, want in zip(given[:-1], wanted, strict=True)]
    # All but the input's are sums over steps or chunks.
    sums = [Spec(shape, wide(input.dtype)) for shape in shapes[1:]]
    return Spec(shapes[0], input.dtype), *sums  # type: ignore[return-value]


@recurrence.vjp(*_DIFFERENTIABLE)
def _(
    grad: tuple[Array, ...], out_3: Array, out_4: Array, needs: tuple[bool, ...],
    input: Array, h0: Array, c0: Array, weight_ih: Array, weight_hh: Array, bias_ih: Array, bias_hh: Array,
    attention: Array, lengths: Array, cell: str, activation: str, recurrent_activation: str,
    attention_on: str, reverse: bool, saves: str, interval: int,
) -> Any:  # fmt: skip
    arrays = input, h0, c0, weight_ih, weight_hh, bias_ih, bias_hh, attention
    upstream = grad[0], grad[1], grad[2] if cell == "lstm" else None
    form: dict[str, Any] = {
        "cell": cell,
        "activation": activation,
        "recurrent_activation": recurrent_activation,
        "attention_on": attention_on,
        "reverse": reverse,
    }
    bridge = bridge_of(cell, saved=out_3)
    # With no steps, the composed results might depend on nothing that is being differentiated.
    if input.shape[0] == 0 or not any(map(bridge.needs_grad, (*upstream, *arrays))):
        form |= {"wanted": tuple(map(int, needs)), "saves": saves, "interval": interval}
        return apply(recurrence_grad, *upstream, out_3, out_4, *arrays, lengths, **form)

    def joined(results: tuple[Array, ...]) -> Array:
        used = (result for result, found in zip(results, upstream, strict=False) if found is not None)
        return bridge.namespace.concat([result.reshape(-1) for result in used])

    return differentiate(
        lambda *operands: joined(composed(Operands._make((*operands, lengths)), **form)),
        arrays,
        joined(upstream),
        needs,
    )


def _cost(
    input: np.ndarray,
    weights: tuple[np.ndarray, ...],
    cell: str,
    saves: str,
    interval: int,
    wanted: tuple[int, ...],
) -> Cost:
    """Of the backward pass, or of the forward one if `wanted` is empty."""
    sizes, recomputes = (
        cpu.sizes_of(cell, input, weights[1], input.itemsize),
        bool(wanted) and saves == "checkpoints",
    )
    chunks = sizes.chunks(scratch_limit(), cpu.copied(weights), bool(wanted), saves, interval)
    # Arrays that are never written to take no memory.
    rows, weight = chunks.steps * sizes.batch, np.empty(weights[0].shape, input.dtype)
    factors = [weight.T] * (recomputes or not wanted) + [weight] * sum(wanted[:1])
    with limited(chunks.spare):
        products = [gemm.cost(np.empty((rows, len(b)), input.dtype), b).scratch or 0 for b in factors]
    return Cost(
        sizes.operations(1 + bool(wanted) + recomputes),
        scratch=chunks.scratch + max(products, default=0),
        tiles=f"{TILE_ROWS} x {sizes.width} in registers",
        split=f"samples, {chunks.steps} steps at a time" + ", recomputed" * recomputes,
    )


@recurrence.cost
def _(
    input: Array, weight_ih: Array, weight_hh: Array, bias_ih: Array, bias_hh: Array,
    cell: str, saves: str, interval: int,
) -> Cost:  # fmt: skip
    return _cost(input, (weight_ih, weight_hh, bias_ih, bias_hh), cell, saves, interval, ())


@recurrence_grad.cost
def _(
    input: Array, weight_ih: Array, weight_hh: Array, bias_ih: Array, bias_hh: Array,
    cell: str, saves: str, interval: int, wanted: tuple[int, ...],
) -> Cost:  # fmt: skip
    return _cost(input, (weight_ih, weight_hh, bias_ih, bias_hh), cell, saves, interval, wanted)

"""The ops under every message and reducer.

An operand's target says which row an edge reads: its source's ("u"), its destination's ("v") or its own
("e"). `contract` sums or maps messages to any target and any broadcastable shape, so the gradient of a
contraction is a contraction, to every order. Callers have checked that operands have their targets' rows.
"""

from __future__ import annotations

import math

import numpy as np

from nervure._frameworks import Bridge, bridge_of
from nervure._frameworks.placement import beside
from nervure._op import Array, Cost, Spec, any_float_dtype, op
from nervure.errors import UnsupportedError
from nervure.graph._costs import message_cost
from nervure.graph._cpu import sddmm, spmm
from nervure.graph._cpu import winners as winners_cpu
from nervure.graph._cpu.operands import layout
from nervure.graph._relation import Edges

Shape = tuple[int, ...]

SWAP_ENDS = str.maketrans("uv", "vu")


def _contract_cpu(
    out: np.ndarray,
    lhs: np.ndarray,
    rhs: np.ndarray | None,
    edges: Edges,
    *,
    operator: str,
    targets: str,
    to: str,
    shape: Shape,
) -> None:
    runs = layout(lhs.shape[1:], () if rhs is None else rhs.shape[1:], shape)
    if to == "e":
        sddmm.map_edges(out, lhs, rhs, edges, targets, operator, runs)
    elif to == "v":
        spmm.reduce_rows(out, None, lhs, rhs, edges, targets, operator, "sum", runs)
    else:
        spmm.reduce_rows(
            out, None, lhs, rhs, edges.reversed(), targets.translate(SWAP_ENDS), operator, "sum", runs
        )


def _rows(edges: Edges, target: str) -> int:
    if target == "e":
        return edges.dst.shape[0]
    return (edges.in_ptr if target == "v" else edges.out_ptr).shape[0] - 1


def _dtype(operator: str, lhs: Spec, rhs: Spec | None) -> np.dtype:
    return any_float_dtype(f"{operator} message", lhs_data=lhs, rhs_data=rhs)


@op(cpu=_contract_cpu, gpu="messages.contract_edges", half=("lhs", "rhs"))
def contract_edges(
    lhs: Spec, rhs: Spec | None, edges: Edges, *, operator: str, targets: str, to: str, shape: Shape
) -> Spec:
    return Spec((_rows(edges, to), *shape), _dtype(operator, lhs, rhs))


@contract_edges.cost
def _(lhs: np.ndarray, rhs: np.ndarray | None, edges: Edges, to: str, out: Spec) -> Cost:
    return message_cost(lhs, rhs, edges, to, [out])


def contract(
    operator: str, lhs: Array, rhs: Array | None, edges: Edges, targets: str, to: str, shape: Shape
) -> Array:
    """Each edge's message, summed into its row of the target `to` and over the axes that `shape` lacks."""
    unscaled = edges.src_norm is None and edges.dst_norm is None
    if operator == "copy" and targets == to == "e" and unscaled and tuple(lhs.shape[1:]) == tuple(shape):
        return lhs
    attributes = {"operator": operator, "targets": targets, "to": to, "shape": tuple(shape)}
    return bridge_of(operator, lhs=lhs, rhs=rhs).run(contract_edges, (lhs, rhs, edges), attributes)


@contract_edges.vjp("lhs", operator=("copy", "add", "sub"))
def _(grad: Array, edges: Edges, targets: str, to: str, lhs_shape: Shape) -> Array:
    return contract("copy", grad, None, edges, to, targets[0], lhs_shape[1:])


@contract_edges.vjp("lhs", operator=("mul", "div"))
def _(grad: Array, rhs: Array, edges: Edges, operator: str, targets: str, to: str, lhs_shape: Shape) -> Array:
    return contract(operator, grad, rhs, edges, to + targets[1], targets[0], lhs_shape[1:])


@contract_edges.vjp("rhs", operator=("add", "sub"))
def _(grad: Array, edges: Edges, operator: str, targets: str, to: str, rhs_shape: Shape) -> Array:
    total = contract("copy", grad, None, edges, to, targets[1], rhs_shape[1:])
    return total if operator == "add" else -total


@contract_edges.vjp("rhs", operator=("mul",))
def _(grad: Array, lhs: Array, edges: Edges, targets: str, to: str, rhs_shape: Shape) -> Array:
    return contract("mul", grad, lhs, edges, to + targets[0], targets[1], rhs_shape[1:])


@contract_edges.vjp("rhs", operator=("div",))
def _(grad: Array, lhs: Array, rhs: Array, edges: Edges, targets: str, to: str) -> Array:
    total = contract("mul", grad, lhs, edges, to + targets[0], targets[1], rhs.shape[1:])
    if targets[1] != "e":
        # A node without edges divides nothing, and often holds 0: its gradient is 0, not 0 / 0.
        bridge = bridge_of("div", grad=grad)
        ptr = beside(edges.in_ptr if targets[1] == "v" else edges.out_ptr, grad)
        rhs = bridge.namespace.where((ptr[1:] == ptr[:-1]).reshape(-1, *[1] * (rhs.ndim - 1)), 1.0, rhs)
    return -total / rhs / rhs


def _extreme_cpu(
    out: tuple[np.ndarray, np.ndarray], lhs: np.ndarray, rhs: np.ndarray | None, edges: Edges,
    *, operator: str, targets: str, reducer: str, shape: Shape, tracked: bool,
) -> None:  # fmt: skip
    runs = layout(lhs.shape[1:], () if rhs is None else rhs.shape[1:], shape)
    spmm.reduce_rows(out[0], out[1] if tracked else None, lhs, rhs, edges, targets, operator, reducer, runs)


@op(cpu=_extreme_cpu, gpu="messages.extreme_edges", half=("lhs", "rhs"))
def extreme_edges(
    lhs: Spec,
    rhs: Spec | None,
    edges: Edges,
    *,
    operator: str,
    targets: str,
    reducer: str,
    shape: Shape,
    tracked: bool,
) -> tuple[Spec, Spec]:
    """The largest or smallest message into each destination and, if `tracked`, the slot that sent it."""
    whole = (_rows(edges, "v"), *shape)
    return Spec(whole, _dtype(operator, lhs, rhs)), Spec(whole if tracked else (0,), edges.dst.dtype)


@extreme_edges.cost
def _(lhs: np.ndarray, rhs: np.ndarray | None, edges: Edges, tracked: bool, out: tuple[Spec, Spec]) -> Cost:
    return message_cost(lhs, rhs, edges, "v", out[: 1 + tracked])


def extreme(
    bridge: Bridge,
    operator: str,
    reducer: str,
    lhs: Array,
    rhs: Array | None,
    edges: Edges,
    targets: str,
    shape: Shape,
) -> Array:
    tracked = bridge.needs_grad(lhs) or bridge.needs_grad(rhs)
    attributes = {
        "operator": operator,
        "targets": targets,
        "reducer": reducer,
        "shape": shape,
        "tracked": tracked,
    }
    return bridge.run(extreme_edges, (lhs, rhs, edges), attributes)[0]


def _index(edges: Edges, target: str) -> np.ndarray | None:
    return None if target == "v" else edges.in_src if target == "u" else edges.in_eid


def _pick_cpu(
    out: np.ndarray, x: np.ndarray, winners: np.ndarray, edges: Edges, *, target: str, fill: float
) -> None:
    winners_cpu.pick(out, x, winners, _index(edges, target), fill)


@op(cpu=_pick_cpu, gpu="winners.pick_winners", half=("x",))
def pick_winners(x: Spec, winners: Spec, edges: Edges, *, target: str, fill: float) -> Spec:
    """What each winning message read from the operand `x`, or `fill` where nothing arrived."""
    return Spec(winners.shape, x.dtype)


def _place_cpu(
    out: np.ndarray, x: np.ndarray, winners: np.ndarray, edges: Edges, *, target: str, shape: Shape
) -> None:
    winners_cpu.place(out, x, winners, _index(edges, target), target)


@op(cpu=_place_cpu, gpu="winners.place_winners", half=("x",))
def place_winners(x: Spec, winners: Spec, edges: Edges, *, target: str, shape: Shape) -> Spec:
    """The transpose of `pick_winners`, for an operand of the given whole `shape`."""
    if winners.shape != x.shape:
        raise UnsupportedError(
            "a maximum or minimum was traced with no gradient. Trace it on inputs that require one."
        )
    return Spec(shape, x.dtype)


@pick_winners.cost
def _() -> Cost:
    return Cost(0, scratch=0, split="rows")


@place_winners.cost
def _(x: np.ndarray, target: str, shape: Shape) -> Cost:
    sums = 4 * math.prod(shape) if winners_cpu.needs_sums(x, shape, target) else 0
    return Cost(x.size, scratch=sums, split="bands of columns")


def _pick(x: Array, winners: Array, edges: Edges, target: str, fill: float = 0.0) -> Array:
    return bridge_of("max", x=x, winners=winners).run(
        pick_winners, (x, winners, edges), {"target": target, "fill": fill}
    )


def _place(x: Array, winners: Array, edges: Edges, target: str, shape: Shape) -> Array:
    return bridge_of("max", x=x).run(
        place_winners, (x, winners, edges), {"target": target, "shape": tuple(shape)}
    )


@pick_winners.vjp("x")
def _(grad: Array, winners: Array, edges: Edges, target: str, x_shape: Shape) -> Array:
    return _place(grad, winners, edges, target, x_shape)


@place_winners.vjp("x")
def _(grad: Array, winners: Array, edges: Edges, target: str) -> Array:
    return _pick(grad, winners, edges, target)


@extreme_edges.vjp("lhs", operator=("copy", "add", "sub"))
def _(grad: Array, out_1: Array, edges: Edges, targets: str, lhs_shape: Shape) -> Array:
    return _place(grad[0], out_1, edges, targets[0], lhs_shape)


@extreme_edges.vjp("lhs", operator=("mul", "div"))
def _(
    grad: Array, out_1: Array, rhs: Array, edges: Edges, operator: str, targets: str, lhs_shape: Shape
) -> Array:
    factor = _pick(rhs, out_1, edges, targets[1], fill=1.0)
    return _place(
        grad[0] * factor if operator == "mul" else grad[0] / factor, out_1, edges, targets[0], lhs_shape
    )


@extreme_edges.vjp("rhs", operator=("add", "sub"))
def _(grad: Array, out_1: Array, edges: Edges, operator: str, targets: str, rhs_shape: Shape) -> Array:
    return _place(grad[0] if operator == "add" else -grad[0], out_1, edges, targets[1], rhs_shape)


@extreme_edges.vjp("rhs", operator=("mul", "div"))
def _(grad: Array, out_1: Array, lhs: Array, rhs: Array, edges: Edges, operator: str, targets: str) -> Array:
    part = grad[0] * _pick(lhs, out_1, edges, targets[0])
    if operator == "div":
        divisor = _pick(rhs, out_1, edges, targets[1], fill=1.0)
        part = -part / divisor / divisor
    return _place(part, out_1, edges, targets[1], rhs.shape)

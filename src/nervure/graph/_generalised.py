"""Generalised SpMM and SDDMM: any operator on any two of an edge's rows, reduced or kept."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nervure._frameworks import Bridge, bridge_of
from nervure._frameworks.hosted import hosted
from nervure._op import Array
from nervure._primitives.checks import check_choice
from nervure.errors import ArgumentError, DTypeError
from nervure.graph._arguments import check_floats, check_rows, relation_of
from nervure.graph._messages import Shape, contract_edges, extreme
from nervure.graph._relation import Relation

if TYPE_CHECKING:
    from nervure.graph._graph import Graph

BINARY = ("add", "sub", "mul", "div")
REDUCERS = ("sum", "mean", "max", "min")
_COPIES = ("copy_lhs", "copy_rhs")


def _message_shape(caller: str, operator: str, lhs: Array, rhs: Array | None) -> Shape:
    """A message's shape: the operands' axes after the first, broadcast as NumPy does."""
    a = tuple(lhs.shape[1:])
    if rhs is None:
        return a
    b = tuple(rhs.shape[1:])
    rank = max(len(a), len(b))
    pairs = list(zip((1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b, strict=True))
    summed = operator == "dot" and rank > 0
    if any(i != j and i != 1 and j != 1 for i, j in pairs) or (summed and pairs[-1][0] != pairs[-1][1]):
        rule = "; their last axes must be equal" if summed else ""
        raise ArgumentError(
            f"{caller}: shapes {tuple(lhs.shape)} and {tuple(rhs.shape)} do not broadcast "
            f"after the first axis{rule}."
        )
    shape = tuple([j if i == 1 else i for i, j in pairs])
    return (*shape[:-1], 1) if summed else shape


@hosted
def send(
    caller: str, relation: Relation, operator: str, lhs: Array, rhs: Array | None, targets: str,
    reducer: str | None, *, names: tuple[str, str] = ("lhs_data", "rhs_data"),
    norms: tuple[Array, Array] = (None, None),
) -> Array:  # fmt: skip
    """Every edge's message, reduced into its destination, or kept if `reducer` is None.

    `operator` is "copy", "dot" or one of `BINARY`, and `targets` has a letter for each operand. A sum is
    divided by `norms`, one for each source and one for each destination.
    """
    bridge = bridge_of(caller, **{names[0]: lhs, names[1]: rhs})
    check_rows(caller, names[0], lhs, relation, targets[0])
    if operator != "copy":
        check_rows(caller, names[1], rhs, relation, targets[1])
    shape = _message_shape(caller, operator, lhs, rhs)
    try:
        return _run(bridge, relation, operator, lhs, rhs, targets, reducer, shape, norms)
    except DTypeError:  # the op checks dtypes on every call, but does not know the arguments' names
        check_floats(caller, bridge, {names[0]: lhs, names[1]: rhs})
        raise


def _run(
    bridge: Bridge, relation: Relation, operator: str, lhs: Array, rhs: Array | None, targets: str,
    reducer: str | None, shape: Shape, norms: tuple[Array, Array],
) -> Array:  # fmt: skip
    if reducer in ("max", "min"):
        if operator == "dot":
            lhs = _run(bridge, relation, operator, lhs, rhs, targets, None, shape, (None, None))
            rhs, operator, targets = None, "copy", "e"
        edges = relation.edges(bridge, by_dst=True, by_src=False)
        return extreme(bridge, operator, reducer, lhs, rhs, edges, targets, shape)

    # The gradient of an operand is summed over the edges of its own nodes.
    wanted = (targets[0] if bridge.needs_grad(lhs) else "") + (targets[-1] if bridge.needs_grad(rhs) else "")
    edges = relation.edges(
        bridge,
        by_dst=reducer is not None or "v" in wanted,
        by_src="u" in wanted,
        src_norm=norms[0],
        dst_norm=relation.norm(bridge, "in", lhs) if reducer == "mean" else norms[1],
    )
    to, operator = "e" if reducer is None else "v", "mul" if operator == "dot" else operator
    return bridge.run(
        contract_edges,
        (lhs, rhs, edges),
        {"operator": operator, "targets": targets, "to": to, "shape": shape},
    )


def _dispatch(
    caller: str, g: Graph, op: str, lhs: Array, rhs: Array, targets: str, reducer: str | None
) -> Array:
    relation = relation_of(caller, g)
    if op == "copy_rhs":
        return send(caller, relation, "copy", rhs, None, targets[1], reducer, names=("rhs_data", "lhs_data"))
    if op == "copy_lhs":
        return send(caller, relation, "copy", lhs, None, targets[0], reducer)
    return send(caller, relation, op, lhs, rhs, targets, reducer)


def gspmm(g: Graph, op: str, reduce_op: str, lhs_data: Array | None, rhs_data: Array | None) -> Array:
    """For each destination, reduce `op(lhs_data[u], rhs_data[e])` over its in-edges `e`, from sources `u`.

    `op` is "add", "sub", "mul", "div", "copy_lhs" or "copy_rhs", and `reduce_op` is "sum", "mean", "max" or
    "min". `lhs_data` is (sources, ...) and `rhs_data` is (edges, ...); the later axes broadcast. A node
    without in-edges gets 0. The gradient of a maximum or minimum goes to the highest edge id among equals.
    """
    check_choice("gspmm", "op", op, BINARY + _COPIES)
    check_choice("gspmm", "reduce_op", reduce_op, REDUCERS)
    return _dispatch("gspmm", g, op, lhs_data, rhs_data, "ue", reduce_op)


def gsddmm(
    g: Graph,
    op: str,
    lhs_data: Array | None,
    rhs_data: Array | None,
    lhs_target: str = "u",
    rhs_target: str = "v",
) -> Array:
    """For each edge, in id order, `op` of one row of each operand.

    A target says which: the row of the edge's source ("u"), of its destination ("v") or its own ("e"). `op`
    is one of `gspmm`'s, or "dot", which sums the last axis and keeps it with size 1.
    """
    check_choice("gsddmm", "op", op, (*BINARY, "dot", *_COPIES))
    check_choice("gsddmm", "lhs_target", lhs_target, ("u", "v", "e"))
    check_choice("gsddmm", "rhs_target", rhs_target, ("u", "v", "e"))
    return _dispatch("gsddmm", g, op, lhs_data, rhs_data, lhs_target + rhs_target, None)

"""Fused attention over the in-edges of each node, in GAT, GATv2 and dot-product forms."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nervure._frameworks import apply, bridge_of, differentiate, seed_for
from nervure._frameworks.casts import rounded
from nervure._frameworks.hosted import hosted
from nervure._op import Array, Cost, Spec, op
from nervure._primitives.checks import mixed_dtype
from nervure._runtime.precision import wide
from nervure.errors import ArgumentError, DTypeError
from nervure.graph._arguments import check_floats, check_rows, number, relation_of
from nervure.graph._costs import attention_cost
from nervure.graph._cpu import attention, attention_backward
from nervure.graph._messages import contract
from nervure.graph._precision import reduced
from nervure.graph._relation import Edges, Relation
from nervure.graph._softmax import softmax_edges

if TYPE_CHECKING:
    from nervure.graph._graph import Graph

# What each public function calls the five inputs of `attend`.
_NAMES = {
    "gat": ("feat_dst", "key", "feat_src", "attn_l", "attn_r"),
    "gatv2": ("feat_dst", "key", "feat_src", "attn", "attn_r"),
    "dot": ("query", "key", "value", "attn", "attn_r"),
}
_SMALL = ("attn", "attn_l", "attn_r", "bias", "edge_weight")  # may be float32 beside half-precision features


@op(cpu=attention.attend, gpu="attention.attend", half=("query", "key", "value"))
def attend(
    query: Spec | None, key: Spec | None, value: Spec, key_vector: Spec | None, query_vector: Spec | None,
    bias: Spec | None, seed: Spec | None, edges: Edges, *, form: str, factor: float, dropout: float,
) -> tuple[Spec, Spec]:  # fmt: skip
    """The weighted sums, and the softmax's statistics. `factor` is the slope, or the scale of a dot product.

    No key means the value, and no query the first rows of the key: their gradients then share one array.
    """
    arrays = {
        "query": query,
        "key": key,
        "value": value,
        "attn": key_vector,
        "attn_r": query_vector,
        "bias": bias,
    }
    dtype, rows = mixed_dtype(f"{form}_attention", _SMALL, **arrays), edges.in_ptr.shape[0] - 1
    return Spec((rows, *value.shape[1:]), dtype), Spec((rows, 2, value.shape[1]), wide(dtype))


@op(
    cpu=attention_backward.attend_backward,
    gpu="attention_backward.attend_backward",
    half=("grad", "query", "key", "value"),
)
def attend_backward(
    grad: Spec, query: Spec | None, key: Spec | None, value: Spec, key_vector: Spec | None,
    query_vector: Spec | None, seed: Spec | None, stats: Spec, edges: Edges, *, form: str, factor: float,
    dropout: float,
) -> tuple[Spec, Spec, Spec, Spec, Spec]:  # fmt: skip
    inputs = query, key, value, key_vector, query_vector
    return tuple(Spec((0,), grad.dtype) if x is None else Spec(x.shape, x.dtype) for x in inputs)  # type: ignore[return-value]


@op(cpu=attention.edge_dropout, gpu="attention.edge_dropout", half=("weights",))
def edge_dropout(weights: Spec, seed: Spec, *, dropout: float) -> Spec:
    """The fused op's dropout, with the same draws, on weights (E, H, 1)."""
    return Spec(weights.shape, weights.dtype)


@attend.cost
def _(key: Array, value: Array, edges: Edges, form: str) -> Cost:
    return attention_cost(key, value, edges, form, backward=False)


@attend_backward.cost
def _(key: Array, value: Array, edges: Edges, form: str) -> Cost:
    return attention_cost(key, value, edges, form, backward=True)


@edge_dropout.cost
def _(weights: Array) -> Cost:
    return Cost(weights.size, scratch=0)


@edge_dropout.vjp("weights")
def _(grad: Array, seed: Array, dropout: float) -> Array:
    return apply(edge_dropout, grad, seed, dropout=dropout)


def _composed(
    inputs: tuple[Array, ...],
    edge_weight: Array,
    seed: Array,
    edges: Edges,
    form: str,
    factor: float,
    dropout: float,
) -> tuple[Array, Array]:
    """`attend` without its bias, in ops that have every derivative, and the weights that it used."""
    bridge = bridge_of(
        "attention", **{f"input {i}": x for i, x in enumerate(inputs)}, edge_weight=edge_weight
    )
    query, key, value, key_vector, query_vector = [bridge.from_numpy(x) for x in inputs]
    key = value if key is None else key
    query = key[: edges.in_ptr.shape[0] - 1] if query is None else query
    per_head = (value.shape[1], 1)

    def dot(x: Array, vector: Array) -> Array:
        return reduced("sum", x * rounded(vector, x), -1)[..., None]

    if form == "gat":
        key, query = dot(key, key_vector), dot(query, query_vector)
    if form == "dot":
        scores = contract("mul", key, query, edges, "uv", "e", per_head)
        scores = rounded(scores * factor, scores)
    else:
        joined = contract("add", key, query, edges, "uv", "e", key.shape[1:])
        scores = bridge.namespace.where(joined > 0, joined, rounded(joined * factor, joined))
        scores = scores if form == "gat" else dot(scores, key_vector)
    weights = apply(softmax_edges, scores, edges)
    if seed is not None:
        weights = apply(edge_dropout, weights, seed, dropout=dropout)
    if edge_weight is not None:
        column = rounded(edge_weight.reshape(weights.shape[0]), weights)
        weights = contract("mul", weights, column, edges, "ee", "e", per_head)
    return contract("mul", value, weights, edges, "ue", "v", value.shape[1:]), weights


@attend.vjp("query", "key", "value", "key_vector", "query_vector")
def _(
    grad: Array, query: Array, key: Array, value: Array, key_vector: Array, query_vector: Array, seed: Array,
    out_1: Array, edges: Edges, form: str, factor: float, dropout: float, needs: tuple[bool, ...],
) -> Any:  # fmt: skip
    inputs, bridge = (query, key, value, key_vector, query_vector), bridge_of("attention", grad=grad[0])
    if any(bridge.needs_grad(x) for x in inputs):  # this gradient is itself being recorded
        return differentiate(
            lambda *xs: _composed(xs, None, seed, edges, form, factor, dropout)[0], inputs, grad[0], needs
        )
    return apply(
        attend_backward, grad[0], *inputs, seed, out_1, edges, form=form, factor=factor, dropout=dropout
    )


@attend.vjp("bias")
def _(grad: Array) -> Array:
    return grad[0].sum(0)


def attention_on(
    form: str, relation: Relation, inputs: tuple[Array, ...], factor: float, dropout: float,
    bias: Array, edge_weight: Array, get_attention: bool, seed: int | Array | None = None,
) -> Any:  # fmt: skip
    caller, value = f"{form}_attention", inputs[2]
    arrays = {**dict(zip(_NAMES[form], inputs, strict=True)), "bias": bias, "edge_weight": edge_weight}
    bridge = bridge_of(caller, **arrays)
    factor = number(caller, "scale" if form == "dot" else "negative_slope", factor)
    dropout = number(caller, "dropout", dropout)
    if not 0 <= dropout <= 1:
        raise ArgumentError(f"{caller}: dropout must be from 0 to 1, got {dropout!r}.")
    bias = _per_head(caller, "bias", bias, value)
    if edge_weight is not None:
        check_rows(caller, "edge_weight", edge_weight, relation, "e")
        if any(size != 1 for size in edge_weight.shape[1:]):
            raise ArgumentError(
                f"{caller}: edge_weight must have one number an edge, got shape {tuple(edge_weight.shape)}."
            )
    seed = seed_for(caller, bridge, seed) if dropout else None
    edges = relation.edges(bridge, by_dst=True, by_src=any(bridge.needs_grad(x) for x in inputs))
    if edge_weight is None and not get_attention:
        attributes = {"form": form, "factor": factor, "dropout": dropout}
        try:
            return bridge.run(attend, (*inputs, bias, seed, edges), attributes)[0]
        except DTypeError:
            check_floats(caller, bridge, arrays, _SMALL)
            raise
    check_floats(caller, bridge, arrays, arrays)
    out, weights = _composed(inputs, edge_weight, seed, edges, form, factor, dropout)
    out = out if bias is None else bridge.from_numpy(out) + rounded(bridge.from_numpy(bias), out)
    return (out, weights) if get_attention else out


def _per_head(caller: str, name: str, vector: Array, like: Array) -> Array:
    """A parameter with one number for each column of `like` (N, H, D), as (H, D)."""
    if vector is None:
        return None
    heads, width = like.shape[1:]
    if tuple(vector.shape) not in ((heads, width), (1, heads, width), (heads * width,)):
        raise ArgumentError(f"{caller}: {name} must have shape {(heads, width)}, got {tuple(vector.shape)}.")
    return vector.reshape(heads, width)


def _check_ends(caller: str, g: Graph, **arrays: Array) -> Relation:
    """The first of `arrays` has a row for each source, and the second, alike, one for each destination."""
    relation = relation_of(caller, g)
    bridge_of(caller, **arrays)
    (name, source), (other, destination) = list(arrays.items())[:2]
    check_rows(caller, name, source, relation, "u")
    if source.ndim != 3 or 0 in source.shape[1:]:
        raise ArgumentError(
            f"{caller}: {name} must be (nodes, heads, width), got shape {tuple(source.shape)}."
        )
    if destination is not None or relation.num_dst > relation.num_src:
        check_rows(caller, other, destination, relation, "v")
        if destination.shape[1:] != source.shape[1:]:
            shapes = f"{tuple(source.shape)} and {tuple(destination.shape)}"
            raise ArgumentError(
                f"{caller}: {name} and {other} must have the same heads and width, got {shapes}."
            )
    for name, array in list(arrays.items())[2:]:
        if array is None:
            raise ArgumentError(f"{caller}: {name} must be an array, got None.")
    return relation


@hosted
def gat_attention(
    g: Graph, feat_src: Array, feat_dst: Array | None, attn_l: Array, attn_r: Array, *,
    negative_slope: float = 0.2, dropout: float = 0.0, bias: Array | None = None,
    edge_weight: Array | None = None, get_attention: bool = False, seed: int | Array | None = None,
) -> Any:  # fmt: skip
    """Sum `feat_src[u]` into each `v`, weighted by the softmax of a score over the in-edges of `v`.

    The score is `leaky_relu(attn_l · feat_src[u] + attn_r · feat_dst[v])`.

    Features are (nodes, H, D), and the result is (destinations, H, D); `feat_dst=None` means the first rows
    of `feat_src`. `attn_l`, `attn_r` and `bias` are (H, D). `dropout` drops weights, and `edge_weight` (E,)
    multiplies them after the softmax. `get_attention` also returns them, as (E, H, 1). Without those two,
    neither this pass nor its gradient stores anything for each edge. `seed`, an integer or a JAX key, takes
    the place of the framework's generator.
    """
    caller = "gat_attention"
    relation = _check_ends(caller, g, feat_src=feat_src, feat_dst=feat_dst, attn_l=attn_l, attn_r=attn_r)
    vectors = _per_head(caller, "attn_l", attn_l, feat_src), _per_head(caller, "attn_r", attn_r, feat_src)
    inputs = (None if feat_dst is feat_src else feat_dst, None, feat_src, *vectors)
    return attention_on(
        "gat", relation, inputs, negative_slope, dropout, bias, edge_weight, get_attention, seed
    )


@hosted
def gatv2_attention(
    g: Graph, feat_src: Array, feat_dst: Array | None, attn: Array, *, negative_slope: float = 0.2,
    dropout: float = 0.0, bias: Array | None = None, edge_weight: Array | None = None,
    get_attention: bool = False, seed: int | Array | None = None,
) -> Any:  # fmt: skip
    """As `gat_attention`, with the score `attn · leaky_relu(feat_src[u] + feat_dst[v])`; `attn` is (H, D)."""
    relation = _check_ends("gatv2_attention", g, feat_src=feat_src, feat_dst=feat_dst, attn=attn)
    vector = _per_head("gatv2_attention", "attn", attn, feat_src)
    inputs = (None if feat_dst is feat_src else feat_dst, None, feat_src, vector, None)
    return attention_on(
        "gatv2", relation, inputs, negative_slope, dropout, bias, edge_weight, get_attention, seed
    )


@hosted
def dot_attention(
    g: Graph, query: Array | None, key: Array, value: Array, *, scale: float | None = None,
    dropout: float = 0.0, bias: Array | None = None, edge_weight: Array | None = None,
    get_attention: bool = False, seed: int | Array | None = None,
) -> Any:  # fmt: skip
    """Sum `value[u]` (sources, H, W) into each `v`, weighted by the softmax of `scale * query[v] · key[u]`.

    `key` is (sources, H, D) and `query` (destinations, H, D), or None for the first rows of `key`. `scale`
    defaults to `D ** -0.5`. The other keywords are those of `gat_attention`.
    """
    relation = _check_ends("dot_attention", g, key=key, query=query, value=value)
    if value.ndim != 3 or value.shape[:2] != key.shape[:2]:
        shapes = f"{tuple(key.shape)} and {tuple(value.shape)}"
        raise ArgumentError(f"dot_attention: key and value must have the same rows and heads, got {shapes}.")
    inputs = (None if query is key else query, None if key is value else key, value, None, None)
    factor = key.shape[2] ** -0.5 if scale is None else scale
    return attention_on("dot", relation, inputs, factor, dropout, bias, edge_weight, get_attention, seed)

"""The graph layers' definitions, in PyTorch's dense products and indexing, on DGL's parameter names.

Each takes the state `p`, the edges `ends`, and the layer's own inputs.
"""

import math

import numpy as np
import torch
from torch.nn import functional

from tests.graph import oracles
from tests.graph.oracles import on_edges


def affine(p, name, x):
    return functional.linear(x, p[f"{name}.weight"], p.get(f"{name}.bias"))


def both_ends(ends, x):
    return on_edges(ends, x, "u"), on_edges(ends, x, "v")


def into(ends, sent, reducer="sum"):
    return oracles.reduced(ends.dst, ends.num_dst, sent, reducer)


def adjacency(ends, w=None):
    """A row is a destination."""
    w = torch.ones(len(ends.src), dtype=torch.float64) if w is None else w
    index = torch.from_numpy(ends.dst), torch.from_numpy(ends.src)
    return w.new_zeros(ends.num_dst, ends.num_src).index_put(index, w, accumulate=True)


def scaled(a, source_axis=1, least=1):
    """Over the roots of the rows' sums, and of the sums along `source_axis`."""
    return a / a.sum(1).clamp(least).sqrt()[:, None] / a.sum(source_axis).clamp(least).sqrt()


def spread(ends, w):
    return scaled(adjacency(ends)) if w is None else scaled(adjacency(ends, w), 0, 1e-9)


def batch_norm(p, name, x):
    return functional.batch_norm(x, None, None, p[f"{name}.weight"], p[f"{name}.bias"], True)


def lstm(p, x, state=None, suffix="_l0"):
    """Every hidden state of one sequence (T, I), and the final pair."""
    h, c = state or [x.new_zeros(p[f"lstm.weight_hh{suffix}"].shape[1])] * 2
    hidden = []
    for row in x:
        gates = p[f"lstm.weight_ih{suffix}"] @ row + p[f"lstm.weight_hh{suffix}"] @ h
        i, f, g, o = (gates + p[f"lstm.bias_ih{suffix}"] + p[f"lstm.bias_hh{suffix}"]).chunk(4)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        hidden.append(h := o.sigmoid() * c.tanh())
    return hidden, (h, c)


def sage_lstm(p, ends, x, w):
    sent = on_edges(ends, x, "u") * w[:, None]
    near = [lstm(p, sent[ends.dst == v])[1][0][None] for v in range(ends.num_dst)]
    return affine(p, "fc_self", x[: ends.num_dst]) + affine(p, "fc_neigh", torch.cat([x[:0], *near]))


def matrices(p, name, width):
    """Each type's matrix in a `TypedLinear` with `width` inputs and, for "bdd", two blocks."""
    w = p[f"{name}W"]
    if f"{name}coeff" in p:
        return torch.einsum("rb,bio->rio", p[f"{name}coeff"], w)
    return w if w.ndim == 3 else torch.stack([torch.block_diag(*row.reshape(2, width // 2, -1)) for row in w])


def typed(p, name, x, kinds):
    return torch.einsum("ni,nio->no", x, matrices(p, name, x.shape[1])[kinds])


def rel_graph(p, ends, x, kinds, norm=1):
    out = into(ends, typed(p, "linear_r.", on_edges(ends, x, "u"), kinds) * norm)
    if "layer_norm_weight.bias" in p:
        out = functional.layer_norm(
            out, out.shape[1:], p["layer_norm_weight.weight"], p["layer_norm_weight.bias"]
        )
    return out + p.get("h_bias", 0) + (x[: ends.num_dst] @ p["loop_weight"] if "loop_weight" in p else 0)


def gated_graph(p, ends, x, kinds=None):
    h, kinds = functional.pad(x, (0, 1)), np.zeros(len(ends.src), int) if kinds is None else kinds
    count = sum(key.startswith("linears") for key in p) // 2
    for _ in range(2):
        every = torch.stack([affine(p, f"linears.{kind}", h) for kind in range(count)])
        weights = [p[f"gru.{part}_{side}"] for part in ("weight", "bias") for side in ("ih", "hh")]
        h = torch.gru_cell(into(ends, every[kinds, ends.src]), h, *weights)
    return h


def hgt(p, ends, x, ntype, etype):
    own, own_type, heads = x[: ends.num_dst], ntype[: ends.num_dst], []
    k, q, v = (typed(p, f"linear_{name}.", x, ntype).unflatten(1, (2, 3)) for name in "kqv")
    for i in range(2):
        key = typed(p, f"relation_att.{i}.", k[ends.src, i], etype)
        scores = (key * q[ends.dst, i]).sum(1) * p[f"relation_pri.{i}"][etype] / math.sqrt(3)
        sent = typed(p, f"relation_msg.{i}.", v[ends.src, i], etype)
        heads.append(into(ends, oracles.softmax(ends.dst, scores)[:, None] * sent))
    share = p["skip"][own_type, None].sigmoid()
    out = share * typed(p, "linear_a.", torch.cat(heads, 1), own_type) + (1 - share) * own @ p["residual_w"]
    return functional.layer_norm(out, (6,), p["norm.weight"], p["norm.bias"])


def edge_weight_norm(p, ends, w):
    a = adjacency(ends, w)
    return w / ((a.sum(0)[ends.src] + 0.1) * (a.sum(1)[ends.dst] + 0.1)).sqrt()


def sg(p, ends, x, w=None):
    return affine(p, "fc", spread(ends, w).matrix_power(2) @ x)


def tag(p, ends, x, w=None):
    return affine(p, "lin", torch.cat([spread(ends, w).matrix_power(k) @ x for k in range(3)], 1))


def appnp(p, ends, x, w=None):
    h, a = x, scaled(adjacency(ends), 0) if w is None else spread(ends, w)
    for _ in range(3):
        h = 0.8 * a @ h + 0.2 * x
    return h


def polynomials(a, x, largest):
    unit = torch.eye(len(a), dtype=a.dtype)
    t = 2 * (unit - scaled(a)) / largest - unit
    return torch.cat([m @ x for m in (unit, t, 2 * t @ t - unit, 4 * t @ t @ t - 3 * t)], 1)


def cheb(p, ends, x, largest=2):
    return affine(p, "linear", polynomials(adjacency(ends), x, largest)).relu()


def gcn2(p, ends, x, first, w=None):
    near, first, beta = 0.9 * spread(ends, w) @ x, 0.1 * first, math.log(1.5)
    projected = near @ p["weight1"] + first @ p.get("weight2", p["weight1"])
    return (1 - beta) * (near + first) + beta * projected + p["bias"]


def agnn(p, ends, x):
    u, v = both_ends(ends, x)
    return into(ends, oracles.softmax(ends.dst, p["beta"] * functional.cosine_similarity(u, v))[:, None] * u)


def residual(p, ends, x):
    own = x[: ends.num_dst]
    return p["bias"] + (affine(p, "res_fc", own) if "res_fc.weight" in p else own)


def nn_conv(reducer):
    def formula(p, ends, x, e):
        sent = on_edges(ends, x, "u")[:, :, None] * affine(p, "edge_func", e).unflatten(1, (4, -1))
        return into(ends, sent, reducer).sum(1) + residual(p, ends, x)

    return formula


def gmm(p, ends, x, pseudo):
    weights = (-0.5 * ((pseudo[:, None] - p["mu"]) * p["inv_sigma"]).square().sum(2, True)).exp()
    sent = affine(p, "fc", on_edges(ends, x, "u")).unflatten(1, (2, 3)) * weights
    return into(ends, sent.sum(1)) + residual(p, ends, x)


def cf(p, ends, x, e):
    def step(name, h):
        return functional.softplus(affine(p, name, h)) - math.log(2)

    filters = step("project_edge.2", step("project_edge.0", e))
    return step("project_out.0", into(ends, affine(p, "project_node", on_edges(ends, x, "u")) * filters))


def atomic(p, ends, atoms, d):
    cutoff, mean, scaling = (x.flatten() for key, x in p.items() if key.startswith("radial"))
    filters = (-scaling * (d - mean) ** 2).exp() * (torch.cos(math.pi * d / cutoff) + 1) / 2 * (d <= cutoff)
    kinds = atoms[ends.src] == p["features_to_use"]
    return into(ends, kinds[:, :, None] * filters[:, None]).flatten(1)


def egat(p, ends, x, e, w):
    u, v = both_ends(ends, x)
    edges = affine(p, "fc_ni", u) + affine(p, "fc_nj", v) + affine(p, "fc_fij", e) + p["bias"]
    edges = functional.leaky_relu(edges).unflatten(1, (2, 2))
    weights = oracles.softmax(ends.dst, (edges * p["attn"]).sum(2, True)) * w[:, None, None]
    return into(ends, affine(p, "fc_node_src", u).unflatten(1, (2, 3)) * weights), edges


def gated_gcn(p, ends, x, e):
    (u, v), own = both_ends(ends, x), x[: ends.num_dst]
    edges = affine(p, "D", u) + affine(p, "E", v) + affine(p, "C", e)
    near = into(ends, affine(p, "B", u) * edges.sigmoid()) / (into(ends, edges.sigmoid()) + 1e-6)
    nodes = affine(p, "A", own) + near
    return own + batch_norm(p, "bn_node", nodes).relu(), e + batch_norm(p, "bn_edge", edges).relu()


def egnn(p, ends, x, places, e):
    def mlp(name, h):
        return affine(p, f"{name}.2", functional.silu(affine(p, f"{name}.0", h)))

    gaps = torch.sub(*both_ends(ends, places))
    sent = functional.silu(
        mlp("edge_mlp", torch.cat([*both_ends(ends, x), gaps.square().sum(1, True), e], 1))
    )
    loops = torch.from_numpy(ends.src == ends.dst)[:, None]
    moves = into(ends, mlp("coord_mlp", sent) * functional.normalize(gaps + loops) * ~loops, "mean")
    return mlp("node_mlp", torch.cat([x[: ends.num_dst], into(ends, sent)], 1)), places[
        : ends.num_dst
    ] + moves


STATISTICS = {
    "mean": lambda m: m.mean(0),
    "sum": lambda m: m.sum(0),
    "max": lambda m: m.amax(0),
    "min": lambda m: m.amin(0),
    "var": lambda m: m.var(0, correction=0),
    "std": lambda m: (m.var(0, correction=0) + 1e-30).sqrt(),
    "moment4": lambda m: (((m - m.mean(0)) ** 4).mean(0) + 1e-30) ** 0.25 * (len(m) > 1),
}


def pna(p, ends, x, *e):
    towers = []
    for i, h in enumerate(x.chunk(2, 1)):
        sent, rows = affine(p, f"towers.{i}.M", torch.cat([*both_ends(ends, h), *e], 1)), []
        for v in range(ends.num_dst):
            mine = sent[ends.dst == v]
            if len(mine):
                row, gain = torch.cat([f(mine) for f in STATISTICS.values()]), math.log(len(mine) + 1) / 2.5
            rows.append(torch.cat([row, row * gain, row / gain]) if len(mine) else x.new_zeros(42))
        out = affine(p, f"towers.{i}.U", torch.cat([h, torch.stack(rows)], 1)) / math.sqrt(len(x))
        towers.append(batch_norm(p, f"towers.{i}.batchnorm", out))
    return x + functional.leaky_relu(affine(p, "mixing_layer.0", torch.cat(towers, 1)))


def jumping_lstm(p, *layers):
    rows = []
    for node in torch.stack(layers, 1):
        ahead, back = lstm(p, node)[0], lstm(p, node.flip(0), suffix="_l0_reverse")[0][::-1]
        scores = affine(p, "att", torch.cat([torch.stack(ahead), torch.stack(back)], 1))
        rows.append((node * scores.softmax(0)).sum(0))
    return torch.stack(rows)


def sort_pooling(p, x):
    rows = x.sort(1).values
    return functional.pad(rows[rows[:, -1].argsort(descending=True)], (0, 0, 0, 3))[:3].flatten()


def set2set(p, x):
    out, state = x.new_zeros(8), None
    for _ in range(3):
        state = lstm(p, out[None], state)[1]
        out = torch.cat([state[0], (x @ state[0]).softmax(0) @ x])
    return out

import numpy as np

import nervure as nv
from nervure._frameworks.placement import gpu_of
from nervure.graph import function as fn
from nervure.graph import ops
from tests.conformance.sample import Sample, integers, normal, uniform

SRC, DST = np.array([0, 1, 2, 3, 4, 0, 2, 2, 4, 1, 3]), np.array([0, 1, 2, 3, 4, 1, 1, 3, 0, 4, 1])
NODES, EDGES, HEADS = normal(5, 3), uniform(11, 1), normal(5, 2, 4)
LENGTHS = np.array([2, 0, 3])
# A graph's structure is read when it is built, which TensorFlow cannot put off until the graph is run.
OUTSIDE = {"tf.function": "outside tf.function"}


def graph(like):
    """A new one each time, so that its structure is built by the route under test."""
    return nv.graph.graph((SRC, DST), num_nodes=5, device=gpu_of(like))


def sample(name, inputs, note="", **options):
    function = getattr(ops, name)
    return Sample(
        f"graph.ops.{name} {note}".strip(), lambda *xs: function(graph(xs[0]), *xs, **options), inputs
    )


def from_ids(x, src, dst):
    g = nv.graph.graph((src, dst), num_nodes=5)
    return ops.copy_u_mean(g, x), g.edges()


def passing(x):
    g = graph(x)
    g.ndata["x"] = x
    g.apply_edges(fn.u_dot_v("x", "x", "score"))
    g.update_all(fn.u_mul_e("x", "score", "m"), fn.sum("m", "h"))
    g.update_all(lambda edges: {"m": edges.src["h"] - edges.dst["x"]}, fn.max("m", "h"))
    return g.ndata["h"], nv.graph.mean_nodes(g, "h")


SAMPLES = [
    Sample("graph.graph", from_ids, [NODES], [SRC, DST], refused=OUTSIDE),
    Sample("graph.Graph.update_all", passing, [NODES / 2]),
    Sample("graph.ops.gspmm", lambda x, w: ops.gspmm(graph(x), "div", "sum", x, w), [NODES, EDGES + 1]),
    Sample("graph.ops.gsddmm", lambda x, y: ops.gsddmm(graph(x), "sub", x, y), [NODES, normal(5, 1)]),
    sample("copy_u_sum", [NODES]),
    sample("copy_e_mean", [EDGES]),
    sample("u_mul_e_max", [NODES, EDGES]),
    sample("u_dot_v", [HEADS, normal(5, 2, 4, seed=1)]),
    sample("edge_softmax", [normal(11, 2)]),
    sample(
        "gat_attention", [HEADS, normal(5, 2, 4, seed=1), normal(2, 4), uniform(2, 4)], dropout=0.3, seed=3
    ),
    sample("gatv2_attention", [HEADS, normal(5, 2, 4, seed=1), normal(2, 4)], get_attention=True),
    sample("dot_attention", [HEADS, normal(5, 2, 4, seed=1), normal(5, 2, 3)]),
    Sample("graph.ops.segment_reduce", lambda x, n: ops.segment_reduce(n, x, "mean"), [NODES], [LENGTHS]),
    Sample("graph.ops.segment_softmax", lambda x, n: ops.segment_softmax(n, x), [NODES], [LENGTHS]),
    Sample("graph.ops.segment_mm", lambda *xs: ops.segment_mm(*xs), [NODES, normal(3, 3, 2)], [LENGTHS]),
    Sample(
        "graph.ops.gather_mm",
        lambda a, b, kinds: ops.gather_mm(a, b, idx_b=kinds),
        [NODES, normal(3, 3, 2)],
        [integers(3, 5)],
    ),
]

"""Calls that take ids and build structure, which the conformance suite has no reason to run."""

import numpy as np

import nervure as nv
from nervure.graph import sampling
from tests.conformance.sample import Sample, normal, uniform
from tests.conformance.samples.graph import DST, SRC, graph

NODES, EDGES, WEIGHTS = np.array([3, 0, 4]), np.array([7, 0, 10, 2]), uniform(11)
POINTER, ENDS = np.array([0, 2, 2, 3]), np.array([1, 0, 2])


def on_graph(name, function, *constants):
    def call(*arrays):
        function(graph(None), *arrays)
        return ()

    return Sample(f"graph {name}", call, [], list(constants))


def weighted(g, weights):
    g.edata["p"] = weights
    return g


def featured(g):
    g.ndata["x"], g.edata["x"] = normal(5, 2), normal(11, 2)
    g.edata["kind"] = SRC
    return g


def compressed(_, ptr, ends, eids):
    g = nv.graph.graph(("csr", (ptr, ends, eids)), num_nodes=3)
    nv.graph.ops.copy_u_sum(g, normal(3, 2))


def batched(g, nodes, edges):
    g = nv.graph.batch([g, g, g])
    g.set_batch_num_nodes(nodes)
    g.set_batch_num_edges(edges)
    g.ndata["x"] = normal(15, 2)
    nv.graph.sum_nodes(g, "x")
    nv.graph.unbatch(g)


def reordered(g, order):
    nv.graph.reorder_graph(g, "custom", permute_config={"nodes_perm": order})


STRUCTURE = [
    *(
        on_graph(name, lambda g, ids, name=name: getattr(g, name)(ids), NODES)
        for name in ("in_edges", "out_edges", "in_degrees", "out_degrees", "has_nodes", "remove_nodes")
    ),
    *(
        on_graph(name, lambda g, u, v, name=name: getattr(g, name)(u, v), SRC[5:8], DST[5:8])
        for name in ("edge_ids", "has_edges_between")
    ),
    *(
        on_graph(name, getattr(nv.graph, name), NODES)
        for name in ("node_subgraph", "in_subgraph", "out_subgraph")
    ),
    *(on_graph(name, getattr(nv.graph, name), EDGES) for name in ("edge_subgraph", "remove_edges")),
    on_graph("find_edges", lambda g, ids: g.find_edges(ids), EDGES),
    on_graph("khop_in_subgraph", lambda g, ids: nv.graph.khop_in_subgraph(g, ids, 2), NODES),
    on_graph("to_block", nv.graph.to_block, np.array([3, 0, 4, 1, 2])),
    on_graph("reorder_graph", reordered, np.array([3, 0, 4, 1, 2])),
    on_graph("bfs_nodes_generator", nv.graph.bfs_nodes_generator, NODES),
    on_graph("segmented_knn_graph", lambda _, n: nv.graph.segmented_knn_graph(uniform(9, 3), 2, n), ENDS + 2),
    on_graph("from CSR", compressed, POINTER, ENDS, ENDS),
    on_graph("batch", batched, np.array([5, 5, 5]), np.array([11, 11, 11])),
    on_graph("sample_neighbors", lambda g, ids: sampling.sample_neighbors(g, ids, 2), NODES),
    on_graph(
        "sample_neighbors weighted",
        lambda g, ids, p, out: sampling.sample_neighbors(weighted(g, p), ids, 2, prob="p", exclude_edges=out),
        *(NODES, WEIGHTS, EDGES),
    ),
    on_graph("sample_labors", lambda g, ids: sampling.sample_labors(g, ids, 2), NODES),
    on_graph(
        "select_topk", lambda g, ids, p: sampling.select_topk(weighted(g, p), 1, "p", ids), NODES, WEIGHTS
    ),
    on_graph(
        "random_walk",
        lambda g, ids, p: sampling.random_walk(weighted(g, p), ids, length=3, prob="p"),
        *(NODES, WEIGHTS),
    ),
    on_graph(
        "node2vec_random_walk",
        lambda g, ids, p: sampling.node2vec_random_walk(weighted(g, p), ids, 0.5, 2, 3, prob="p"),
        *(NODES, WEIGHTS),
    ),
    # These take no ids, only counts.
    *(
        on_graph(name, lambda g, name=name: getattr(nv.graph, name)(g, 2))
        for name in ("add_nodes", "khop_adj", "khop_graph", "lap_pe", "random_walk_pe")
    ),
    *(
        on_graph(name, lambda g, name=name: getattr(nv.graph, name)(featured(g), "x", 2, sortby=0))
        for name in ("topk_nodes", "topk_edges")
    ),
    on_graph("add_self_loop", lambda g: nv.graph.add_self_loop(featured(g))),
    on_graph("khop_out_subgraph", lambda g: nv.graph.khop_out_subgraph(g, NODES, 2)),
    on_graph("partition_graph_with_halo", lambda g: nv.graph.partition_graph_with_halo(g, SRC[:5] % 2, 1)),
    on_graph("slice_batch", lambda g: nv.graph.slice_batch(nv.graph.batch([g, g]), 1)),
    on_graph("rand_graph", lambda _: nv.graph.rand_graph(5, 3)),
    on_graph("rand_bipartite", lambda _: nv.graph.rand_bipartite("u", "e", "v", 5, 4, 3)),
    on_graph("create_block", lambda _: nv.graph.create_block((SRC, DST), 5, 5)),
    on_graph("negative sampling", lambda g: sampling.global_uniform_negative_sampling(g, 3)),
    on_graph("PinSAGE", lambda g: sampling.RandomWalkNeighborSampler(g, 2, 0.5, 3, 2)(NODES)),
]

"""Workloads that make batches: samples of a large graph, an epoch on them, and unions of small graphs."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.graph_inputs import EDGES, NODES, Edges, power_law
from benchmarks.graph_layers import TOLERANCE, WIDTH, Layer, set_weights
from benchmarks.graph_libraries import builders, dgl_graph, tensors
from benchmarks.workload import OURS, Arrays, Case, Source, Workload, generator, normal

FANOUTS = [15, 10, 5]  # from the seeds outwards, as PyG lists them; DGL lists the input layer first
BATCH, BATCHES, CLASSES = 1024, 20, 40
CHECKED = 8  # seeds whose whole neighbourhood is taken, on which every library must agree
LAYERS = [Layer(f"layer {i}", "SAGEConv", WIDTH, width) for i, width in enumerate((WIDTH, WIDTH, CLASSES))]


def _seeded(edges: Edges, source: Source) -> Arrays:
    graph = edges(source)
    return {**graph, "seeds": generator("seeds").permutation(int(graph["nodes"]))[: BATCH * BATCHES]}


def _labelled(edges: Edges, source: Source) -> Arrays:
    graph = _seeded(edges, source)
    nodes = int(graph["nodes"])
    return {**graph, "x": normal("x", nodes, WIDTH), "label": generator("label").randint(CLASSES, size=nodes)}


def _dgl_loader(module: str, graph: Any, seeds: Any, fanouts: list[int]) -> Any:
    dataloading = import_module(module).dataloading
    return dataloading.DataLoader(graph, seeds, dataloading.NeighborSampler(fanouts[::-1]), batch_size=BATCH)


def _pyg_loader(given: dict[str, Any], seeds: Any, fanouts: list[int]) -> Any:
    import torch
    from torch_geometric.data import Data
    from torch_geometric.loader import NeighborLoader

    pairs = torch.stack([given["src"], given["dst"]])
    data = Data(given.get("x"), pairs, y=given.get("label"), num_nodes=given["nodes"])
    return NeighborLoader(data, fanouts, input_nodes=seeds, batch_size=BATCH, is_sorted=True)


def _facts(arrays: Arrays, src: Any, dst: Any, reached: Any) -> Arrays:
    """What no draw changes: of a batch's edges into its seeds, and of the nodes two hops from a few seeds."""
    nodes = int(arrays["nodes"])
    pairs = np.asarray(dst) * nodes + np.asarray(src)
    real = np.unique(pairs[np.isin(pairs, arrays["dst"] * nodes + arrays["src"])])
    return {
        "ends": np.sort(dst),
        "ends of the distinct real edges": real // nodes,
        "reached": np.sort(reached),
    }


def _dgl_sampling(module: str, arrays: Arrays) -> Case:
    given, dgl = tensors(arrays), import_module(module)
    (graph, seconds), sampler = dgl_graph(module, given), dgl.dataloading.NeighborSampler(FANOUTS[::-1])

    def check() -> Arrays:
        block = sampler.sample(graph, given["seeds"][:BATCH])[2][-1]
        reached = next(iter(_dgl_loader(module, graph, given["seeds"][:CHECKED], [-1, -1])))[0]
        return _facts(arrays, *(block.srcdata[dgl.NID][end] for end in block.edges()), reached)

    def run() -> list[int]:
        return [sampler.sample(graph, seeds)[2][0].num_src_nodes() for seeds in given["seeds"].split(BATCH)]

    return Case(run, dict, check, seconds)


def _pyg_sampling(arrays: Arrays) -> Case:
    given = tensors(arrays)
    loader = _pyg_loader(given, given["seeds"], FANOUTS)

    def check() -> Arrays:
        batch = next(iter(loader))
        reached = next(iter(_pyg_loader(given, given["seeds"][:CHECKED], [-1, -1]))).n_id
        return _facts(arrays, *batch.n_id[batch.edge_index[:, : batch.num_sampled_edges[0]]], reached)

    return Case(lambda: [batch.num_nodes for batch in loader], dict, check)


def _epoch(
    modules: list[Any], pyg: bool, loader: Callable[[Any, list[int]], Iterable[Any]], seeds: Any,
    forward: Callable[[Any], tuple[Any, Any]],
) -> Case:  # fmt: skip
    import torch

    named = [set_weights(layer, module, pyg) for layer, module in zip(LAYERS, modules, strict=True)]
    parameters = {name: parameter for each in named for name, parameter in each.items()}
    optimizer, batches = torch.optim.Adam(parameters.values()), loader(seeds, FANOUTS)

    def step(batch: Any) -> Any:
        optimizer.zero_grad()
        logits, labels = forward(batch)
        torch.nn.functional.cross_entropy(logits, labels).backward()
        optimizer.step()
        return logits

    def check() -> dict[str, Any]:
        logits = step(next(iter(loader(seeds[:CHECKED], [-1] * len(LAYERS)))))
        return {"output": logits, **{f"gradient of {name}": p.grad for name, p in parameters.items()}}

    return Case(lambda: [len(step(batch)) for batch in batches], dict, check)


def _dgl_epoch(module: str, arrays: Arrays) -> Case:
    given = tensors(arrays)
    graph, seconds = dgl_graph(module, given)
    graph.ndata.update(x=given["x"], label=given["label"])
    modules = [import_module(module).nn.SAGEConv(layer.inputs, layer.outputs, "mean") for layer in LAYERS]

    def forward(batch: Any) -> tuple[Any, Any]:
        blocks = batch[2]
        x = blocks[0].srcdata["x"]
        for depth, (conv, block) in enumerate(zip(modules, blocks, strict=True)):
            x = conv(block, x.relu() if depth else x)
        return x, blocks[-1].dstdata["label"]

    case = _epoch(modules, False, partial(_dgl_loader, module, graph), given["seeds"], forward)
    return replace(case, structure_seconds=seconds)


def _pyg_epoch(arrays: Arrays) -> Case:
    from torch_geometric.nn import SAGEConv

    given = tensors(arrays)
    modules = [SAGEConv(layer.inputs, layer.outputs) for layer in LAYERS]

    def forward(batch: Any) -> tuple[Any, Any]:
        x = batch.x
        for depth, conv in enumerate(modules):  # each layer computes only the rows that the next one reads
            hops = len(modules) - depth
            nodes, edges = sum(batch.num_sampled_nodes[:hops]), sum(batch.num_sampled_edges[:hops])
            x = x.relu() if depth else x
            x = conv((x, x[:nodes]), batch.edge_index[:, :edges])
        return x, batch.y[: batch.batch_size]

    return _epoch(modules, True, partial(_pyg_loader, given), given["seeds"], forward)


def _small_graphs(source: Source) -> Arrays:
    count = source.size(256)
    return {"edges": generator("edges").randint(30, size=(count, 2, 64)), "x": normal("x", count, 30, 16)}


def _union(parts: tuple[Any, Any]) -> dict[str, Any]:
    return {"src": parts[0][0], "dst": parts[0][1], "x": parts[1]}


def _dgl_batching(module: str, arrays: Arrays) -> Case:
    given, dgl = tensors(arrays), import_module(module)
    graphs = [dgl.graph(tuple(edges), num_nodes=len(given["x"][0])) for edges in given["edges"]]
    for graph, x in zip(graphs, given["x"], strict=True):
        graph.ndata["x"] = x

    def run() -> tuple[Any, Any]:
        union = dgl.batch(graphs)
        return union.edges(), union.ndata["x"]

    return Case(run, _union)


def _pyg_batching(arrays: Arrays) -> Case:
    from torch_geometric.data import Batch, Data

    given = tensors(arrays)
    graphs = list(map(Data, given["x"], given["edges"]))
    return Case(lambda: Batch.from_data_list(graphs), lambda union: _union((union.edge_index, union.x)))


_LARGE = partial(power_law, nodes=10 * NODES, edges=10 * EDGES)
_SAMPLING, _EPOCH = builders(_dgl_sampling, _pyg_sampling), builders(_dgl_epoch, _pyg_epoch)

WORKLOADS = [
    Workload("sample_20x1024_main", partial(_seeded, power_law), _SAMPLING, speedup=3),
    Workload("batch_256x30_main", _small_graphs, builders(_dgl_batching, _pyg_batching), speedup=1.5),
    Workload(
        "sage_sampled_epoch_main", partial(_labelled, power_law), _EPOCH, speedup=2, tolerance=TOLERANCE
    ),
    # Ten times the graph and as many seeds. Fewer draws meet at a node, so a batch has three times the nodes.
    Workload(
        "sage_sampled_epoch_growth",
        partial(_labelled, _LARGE),
        {OURS: _EPOCH[OURS]},
        smaller=partial(_labelled, power_law),
        growth=4,
    ),
]

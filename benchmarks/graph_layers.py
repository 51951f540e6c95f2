"""Workloads of graph layers: a forward and a backward pass, and a whole training epoch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any

from benchmarks.graph_inputs import EDGES, NODES, Edges, citations, power_law, published
from benchmarks.graph_libraries import builders, dgl_graph, pyg_matrix, tensors
from benchmarks.workload import OURS, Arrays, Case, Source, Workload, normal, weights

WIDTH = 128
DROPOUT = 0.6

# Rounding moves a few of the 10^8 inputs of a leaky ReLU across its kink, and each changes a gradient.
TOLERANCE = 1e-3

# DGL's name of each parameter, and PyG's.
PARAMETERS = {
    "GATConv": {"fc.weight": "lin.weight", "attn_l": "att_src", "attn_r": "att_dst", "bias": "bias"},
    "GATv2Conv": {
        "fc_src.weight": "lin_l.weight",
        "fc_src.bias": "lin_l.bias",
        "fc_dst.weight": "lin_r.weight",
        "fc_dst.bias": "lin_r.bias",
        "attn": "att",
    },
    "SAGEConv": {
        "fc_neigh.weight": "lin_l.weight",
        "fc_self.weight": "lin_r.weight",
        "fc_self.bias": "lin_l.bias",
    },
}


@dataclass(frozen=True)
class Layer:
    """A class of `dgl.nn` and `torch_geometric.nn`. `heads` is None for GraphSAGE with the mean."""

    name: str
    kind: str
    inputs: int
    outputs: int
    heads: int | None = None
    dropout: float = 0.0


@dataclass(frozen=True)
class _Built:
    """A library's layer bound to its graph, with its parameters under DGL's names."""

    module: Any
    forward: Callable[[Any], Any]
    parameters: dict[str, Any]
    structure_seconds: float | None


def set_weights(layer: Layer, module: Any, pyg: bool) -> dict[str, Any]:
    import torch

    found = {
        f"{layer.name}.{name}": module.get_parameter(in_pyg if pyg else name)
        for name, in_pyg in PARAMETERS[layer.kind].items()
    }
    for name, parameter in found.items():
        parameter.detach().copy_(torch.from_numpy(weights(name, tuple(parameter.shape))))
    return found


def _dgl_layers(module: str, layers: list[Layer], given: dict[str, Any]) -> list[_Built]:
    graph, seconds = dgl_graph(module, given)
    built = []
    for layer in layers:
        options = (layer.heads, layer.dropout, layer.dropout) if layer.heads else ("mean",)
        made = getattr(import_module(module).nn, layer.kind)(layer.inputs, layer.outputs, *options)
        built.append(_Built(made, partial(made, graph), set_weights(layer, made, pyg=False), seconds))
    return built


def _pyg_layers(layers: list[Layer], given: dict[str, Any]) -> list[_Built]:
    import torch
    from torch_geometric import nn

    def build(layer: Layer) -> _Built:
        if layer.heads:  # PyG's attention is no faster on a sparse matrix than on the edge list
            options = {"heads": layer.heads, "dropout": layer.dropout, "add_self_loops": False}
            graph, seconds = torch.stack([given["src"], given["dst"]]), None
        else:
            options, (graph, seconds) = {}, pyg_matrix(given)
        made = getattr(nn, layer.kind)(layer.inputs, layer.outputs, **options)

        def forward(x: Any) -> Any:
            return made(torch.nn.functional.dropout(x, layer.dropout, made.training), graph)

        return _Built(made, forward, set_weights(layer, made, pyg=True), seconds)

    return [build(layer) for layer in layers]


def _gradients(*layers: _Built) -> dict[str, Any]:
    return {f"gradient of {name}": p.grad for layer in layers for name, p in layer.parameters.items()}


def _step(layers: list[_Built], given: dict[str, Any]) -> Case:
    (layer,) = layers

    def step() -> tuple[Any, Any]:
        layer.module.zero_grad()
        x = given["x"].detach().requires_grad_()
        y = layer.forward(x)
        y.backward(given["upstream"].view(y.shape))
        return y, x.grad

    return Case(
        step,
        lambda value: {"output": value[0], "gradient of x": value[1], **_gradients(layer)},
        structure_seconds=layer.structure_seconds,
    )


def _epoch(layers: list[_Built], given: dict[str, Any]) -> Case:
    import torch

    first, second = layers
    model = torch.nn.ModuleList([first.module, second.module])
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005, weight_decay=5e-4)

    def epoch(dropout: bool = True) -> Any:
        model.train(dropout)
        optimizer.zero_grad()
        logits = second.forward(torch.nn.functional.elu(first.forward(given["x"]).flatten(1))).flatten(1)
        torch.nn.functional.cross_entropy(logits[given["train"]], given["label"]).backward()
        optimizer.step()
        return logits

    return Case(
        epoch,
        lambda logits: {"output": logits, **_gradients(first, second)},
        check=partial(epoch, dropout=False),
        structure_seconds=first.structure_seconds,
    )


def _dgl_case(module: str, case: Callable[..., Case], layers: list[Layer], arrays: Arrays) -> Case:
    given = tensors(arrays)
    return case(_dgl_layers(module, layers, given), given)


def _pyg_case(case: Callable[..., Case], layers: list[Layer], arrays: Arrays) -> Case:
    given = tensors(arrays)
    return case(_pyg_layers(layers, given), given)


def _step_inputs(layer: Layer, edges: Edges, source: Source) -> Arrays:
    graph = edges(source)
    nodes, outputs = int(graph["nodes"]), layer.outputs * (layer.heads or 1)
    return {**graph, "x": normal("x", nodes, layer.inputs), "upstream": normal("upstream", nodes, outputs)}


def step(layer: Layer, suffix: str, edges: Edges = power_law, **targets: Any) -> Workload:
    """Forward and backward, with the gradients of the input and of every parameter."""
    libraries = builders(_dgl_case, _pyg_case, _step, [layer])
    inputs = partial(_step_inputs, layer, edges)
    return Workload(f"{layer.name}_step_{suffix}", inputs, libraries, tolerance=TOLERANCE, **targets)


def growth(layer: Layer, suffix: str, nodes: int, **targets: Any) -> Workload:
    """Our step on the main graph, against one with a tenth of the edges among `nodes` nodes."""
    smaller = partial(_step_inputs, layer, partial(power_law, nodes=nodes, edges=EDGES // 10))
    full = step(layer, f"growth_{suffix}", smaller=smaller, **targets)
    return replace(full, builders={OURS: full.builders[OURS]})


GAT = Layer("gat_8x16", "GATConv", WIDTH, 16, heads=8)
GATV2 = Layer("gatv2_4x16", "GATv2Conv", WIDTH, 16, heads=4)
_PUBMED = [Layer("hidden", "GATConv", 500, 8, 8, DROPOUT), Layer("output", "GATConv", 64, 3, 1, DROPOUT)]

WORKLOADS = [
    step(Layer("sage_128", "SAGEConv", WIDTH, WIDTH), "main", speedup=1.5),
    step(GAT, "main", speedup=5, memory=0.25),
    step(GATV2, "main", speedup=6, memory=0.25),
    *(
        step(layer, name, partial(published, name), speedup=1)
        for name in ("slashdot", "blogcatalog")
        for layer in (GAT, GATV2)
    ),
    Workload(
        "gat_8x8_epoch_pubmed",
        partial(citations, "pubmed"),
        builders(_dgl_case, _pyg_case, _epoch, _PUBMED),
        speedup=1,
        tolerance=TOLERANCE,
    ),
    *(growth(layer, "edges", NODES, growth=12) for layer in (GAT, GATV2)),
    # No target: a tenth of the nodes fit in the CPU's cache, so this also measures the memory system.
    *(growth(layer, "nodes_and_edges", NODES // 10) for layer in (GAT, GATV2)),
]

"""Workloads of single graph operators."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.graph_inputs import Edges, hub, power_law, published
from benchmarks.graph_libraries import DGL_API, builders, dgl_graph, pyg_matrix, tensors
from benchmarks.workload import OURS, Arrays, Case, Source, Workload, generator, normal

OPERANDS = {
    "copy_u_sum": ("x",),
    "u_mul_e_sum": ("x", "weight"),
    "copy_u_max": ("x",),
    "u_dot_v": ("x", "x"),
    "edge_softmax": ("logits",),
}


def _operands(op: str, width: int, edges: Edges, source: Source) -> Arrays:
    graph = edges(source)
    nodes, count = int(graph["nodes"]), len(graph["src"])
    make: dict[str, Callable[[], np.ndarray]] = {
        "x": lambda: normal("x", nodes, width),
        "weight": lambda: generator("weight").rand(count, 1).astype(np.float32),
        "logits": lambda: normal("logits", count, width),
    }
    return {**graph, **{name: make[name]() for name in set(OPERANDS[op])}}


def _dgl_op(module: str, op: str, arrays: Arrays) -> Case:
    given = tensors(arrays)
    graph, seconds = dgl_graph(module, given)
    call = partial(getattr(import_module(module).ops, op), graph, *(given[name] for name in OPERANDS[op]))
    return Case(call, structure_seconds=seconds)


def _pyg_op(op: str, arrays: Arrays) -> Case:
    import torch
    from torch_geometric.utils import softmax, spmm

    given = tensors(arrays)
    matrix, seconds = pyg_matrix(given, given["weight"][:, 0] if "weight" in given else None)
    x, offsets = given.get("x"), matrix.crow_indices()
    calls = {
        "copy_u_sum": lambda: spmm(matrix, x, "sum"),
        "u_mul_e_sum": lambda: spmm(matrix, x, "sum"),
        "copy_u_max": lambda: spmm(matrix, x, "max"),
        "u_dot_v": lambda: torch.sparse.sampled_addmm(matrix, x, x.T, beta=0).values(),
        "edge_softmax": lambda: softmax(given["logits"], ptr=offsets),
        "edge_softmax by index": lambda: softmax(given["logits"], given["dst"], num_nodes=given["nodes"]),
    }
    return Case(calls[op], structure_seconds=seconds)


def operator(op: str, width: int, edges: Edges = power_law, suffix: str = "", **options: Any) -> Workload:
    """The forward pass of `ops.OP` on `width` features, or heads."""
    libraries, unit = builders(_dgl_op, _pyg_op, op), "f"
    if op == "edge_softmax":
        libraries["pyg/index"], unit = partial(_pyg_op, "edge_softmax by index"), "h"
    return Workload(f"{op}_{unit}{width}{suffix}", partial(_operands, op, width, edges), libraries, **options)


def _sum_in(dtype: str, arrays: Arrays) -> Case:
    """Our `copy_u_sum`, on features that bfloat16 holds exactly, so only the result's rounding differs."""
    import torch

    given, module = tensors(arrays), DGL_API[OURS]
    graph, seconds = dgl_graph(module, given)
    x = given["x"].bfloat16().to(getattr(torch, dtype))
    call = partial(import_module(module).ops.copy_u_sum, graph, x)
    return Case(call, lambda out: {"output": out.float()}, structure_seconds=seconds)


def _shuffled(source: Source) -> Arrays:
    graph = power_law(source)
    order = generator("order").permutation(len(graph["src"]))
    return {"nodes": graph["nodes"], "pairs": np.stack([graph["src"][order], graph["dst"][order]])}


def _canonical_csc(parts: tuple[Any, Any, Any]) -> Arrays:
    """A column's entries may come in any order, so sort them."""
    offsets, rows, ids = map(np.asarray, parts)
    order = np.argsort(np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)) * len(offsets) + rows)
    return {"offsets": offsets, "rows": rows[order], "edge ids": ids[order]}


def _dgl_csc(module: str, arrays: Arrays) -> Case:
    given, dgl = tensors(arrays), import_module(module)
    ends = tuple(given["pairs"])
    return Case(lambda: dgl.graph(ends, num_nodes=given["nodes"]).adj_tensors("csc"), _canonical_csc)


def _pyg_csc(arrays: Arrays) -> Case:
    from torch_geometric import EdgeIndex

    given = tensors(arrays)

    def convert() -> tuple[Any, Any, Any]:
        index, ids = EdgeIndex(given["pairs"], sparse_size=(given["nodes"],) * 2).sort_by("col")
        return *index.get_csc()[0], ids

    return Case(convert, _canonical_csc)


_MAIN = [("copy_u_sum", 128, 2.5), ("u_mul_e_sum", 128, 5), ("copy_u_max", 64, 3), ("u_dot_v", 64, 2)]

WORKLOADS = [
    *(operator(op, width, suffix="_main", speedup=target) for op, width, target in _MAIN),
    operator("edge_softmax", 8, suffix="_main", speedup=3),
    Workload(
        "copy_u_sum_f128_bfloat16",
        partial(_operands, "copy_u_sum", 128, power_law),
        {OURS: partial(_sum_in, "bfloat16"), f"{OURS}-float32": partial(_sum_in, "float32")},
        speedup=1.4,
        memory=0.51,  # half, but for the pieces of hubs, which are float32 in both
        tolerance=2**-8,  # one rounding
    ),
    Workload("coo_to_csc_main", _shuffled, builders(_dgl_csc, _pyg_csc), speedup=1.5),
    *(operator(op, width, suffix="_odd", speedup=1) for op, _, _ in _MAIN for width in (1, 7, 47, 602)),
    # The peers add the hub's two million messages one by one in float32, and lose a digit more than we do.
    *(operator(op, width, hub, "_hub", speedup=1, tolerance=1e-3) for op, width, _ in _MAIN),
    *(operator(op, width, suffix="_busy", speedup=1, busy=True) for op, width, _ in _MAIN),
    *(
        operator("edge_softmax", 8, partial(published, name), f"_{name}", speedup=1)
        for name in ("slashdot", "blogcatalog")
    ),
]

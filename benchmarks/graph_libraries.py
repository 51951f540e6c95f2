"""How each graph library holds a graph. We run through `nervure.compat.dgl`, on the same code as DGL."""

import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from benchmarks.workload import OURS, Arrays, Builder

DGL_API = {OURS: "nervure.compat.dgl", "dgl": "dgl"}


def builders(dgl_style: Callable[..., Any], pyg: Callable[..., Any], *arguments: Any) -> dict[str, Builder]:
    """Ours and DGL's from `dgl_style(module, *arguments, arrays)`; PyG's from `pyg(*arguments, arrays)`."""
    shared = {name: partial(dgl_style, module, *arguments) for name, module in DGL_API.items()}
    return {**shared, "pyg": partial(pyg, *arguments)}


def tensors(arrays: Arrays) -> dict[str, Any]:
    import torch

    return {name: torch.from_numpy(x) if x.ndim else x.item() for name, x in arrays.items()}


def _timed(build: Callable[[], Any]) -> tuple[Any, float]:
    build()  # loads code, which is no cost of the graph
    start = time.perf_counter()
    return build(), time.perf_counter() - start


def dgl_graph(module: str, given: dict[str, Any]) -> tuple[Any, float]:
    """A graph with all its sparse formats, and the seconds that they took."""

    def build() -> Any:
        graph = import_module(module).graph((given["src"], given["dst"]), num_nodes=given["nodes"])
        graph.create_formats_()
        return graph

    return _timed(build)


def pyg_matrix(given: dict[str, Any], values: Any = None) -> tuple[Any, float]:
    """The CSR matrix with a row per destination, and the seconds that it took."""
    import torch

    def build() -> Any:
        offsets = torch.searchsorted(given["dst"], torch.arange(given["nodes"] + 1))
        entries = torch.ones(len(given["src"])) if values is None else values
        return torch.sparse_csr_tensor(offsets, given["src"], entries, (given["nodes"],) * 2)

    return _timed(build)

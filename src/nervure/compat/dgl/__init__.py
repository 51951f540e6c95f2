"""DGL's names on nervure's graphs, bound to PyTorch. It holds adapters and no algorithms."""

from pkgutil import iter_modules as _iter_modules

from nervure import _lazy
from nervure import graph as _native
from nervure.compat import _absent
from nervure.compat.dgl._graph import DGLGraph

__version__ = "2.3.0"  # the release whose behaviour this follows; programs compare it

_BOUND = (
    "bipartite_from_scipy", "create_block", "from_networkx", "from_scipy", "graph", "heterograph",
    "knn_graph", "radius_graph", "rand_bipartite", "rand_graph", "reverse", "segmented_knn_graph",
)  # fmt: skip
_TRANSFORMS = ("LaplacianPE", "laplacian_pe", "to_double", "to_float", "to_simple_graph")
_PREFETCH = [f"set_{rows}_lazy_features" for rows in ("dst", "edge", "node", "src")]
_HOMES = {
    **{name: f"nervure.graph:{name}" for name in _native.__all__ if name not in ("Graph", "metagraph")},
    **{name: f"._graph:{name}" for name in _BOUND},
    **{module.name: f".{module.name}" for module in _iter_modules(__path__) if module.name[0] != "_"},
    **{name: f".transforms:{name}" for name in _TRANSFORMS},
    **{name: f".dataloading.base:{name}" for name in _PREFETCH},
    "DGLBlock": "._graph:DGLBlock",
    "DGLError": ".base:DGLError",
    "DGLHeteroGraph": "._graph:DGLGraph",
    "apply_each": ".utils:apply_each",
    "load_graphs": ".data.utils:load_graphs",
    "save_graphs": ".data.utils:save_graphs",
    "seed": ".random:seed",
}

__all__ = ["DGLGraph"]
__all__ += sorted(_HOMES)
__getattr__, __dir__ = _lazy.exports(__name__, _HOMES)
_absent.watch(__name__)

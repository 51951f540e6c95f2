"""`dgl.nn.pytorch`. Its modules only list layers, so they are made from a table."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from nervure.compat import _absent
from nervure.compat.dgl.nn.pytorch import factory
from nervure.graph.ops import edge_softmax
from nervure.torch import nn

# Each of these is in `conv`, and in a module of it that has the layer's name in lower case.
_CONVOLUTIONS = (
    "AGNNConv", "APPNPConv", "AtomicConv", "CFConv", "ChebConv", "DenseChebConv", "DenseGraphConv",
    "DenseSAGEConv", "DotGatConv", "EGATConv", "EGNNConv", "EdgeConv", "GATConv", "GATv2Conv", "GCN2Conv",
    "GINConv", "GINEConv", "GMMConv", "GatedGCNConv", "GatedGraphConv", "GraphConv", "HGTConv", "NNConv",
    "PNAConv", "RelGraphConv", "SAGEConv", "SGConv", "TAGConv",
)  # fmt: skip
_BESIDE = {
    "AtomicConv": ["RadialPooling"],
    "CFConv": ["ShiftedSoftplus"],
    "GATConv": ["Identity", "edge_softmax"],
    "GraphConv": ["EdgeWeightNorm"],
    "PNAConv": ["PNAConvTower"],
}
_MODULES = {
    "conv": (*_CONVOLUTIONS, "EdgeWeightNorm"),
    "glob": (
        "AvgPooling", "GlobalAttentionPooling", "MaxPooling", "Set2Set", "SortPooling", "SumPooling",
        "WeightAndSum",
    ),
    "hetero": ("HeteroEmbedding", "HeteroGraphConv", "HeteroLinear"),
    "linear": ("TypedLinear",),
    "softmax": ("edge_softmax",),
    "utils": ("Identity", "JumpingKnowledge", "LabelPropagation", "Sequential", "WeightBasis"),
}  # fmt: skip
_OBJECTS: dict[str, Any] = vars(nn) | {"Sequential": nn.GraphSequential, "edge_softmax": edge_softmax}


def _add_module(parent: ModuleType, name: str, members: Any) -> ModuleType:
    module = module_from_spec(ModuleSpec(f"{parent.__name__}.{name}", None, is_package=True))
    vars(module).update({member: _OBJECTS[member] for member in members}, __all__=list(members))
    sys.modules[module.__name__] = vars(parent)[name] = module
    return module


for _name, _members in _MODULES.items():
    _add_module(sys.modules[__name__], _name, _members)
for _name in _CONVOLUTIONS:
    _add_module(globals()["conv"], _name.lower(), [_name, *_BESIDE.get(_name, ())])
for _name in _MODULES:
    _absent.watch(f"{__name__}.{_name}")  # no loader saw them

_EXPORTED = {
    name: getattr(module, name)
    for module in (factory, *[globals()[name] for name in _MODULES])
    for name in module.__all__
    if name != "Identity"  # as in DGL, so that `import *` leaves PyTorch's alone
}
globals().update(_EXPORTED)

__all__ = ["factory"]
__all__ += [*_MODULES, *_EXPORTED]

"""What a program is told when it asks for a DGL name that nervure lacks."""

import importlib
import importlib.util
import pkgutil

import pytest

pytest.importorskip("torch")

import nervure.compat.dgl as dgl

HOME = dgl.__name__
MODULES = [HOME, *(module.name for module in pkgutil.walk_packages(dgl.__path__, f"{HOME}."))]
MODULES += [f"{HOME}.nn.pytorch.conv", f"{HOME}.nn.pytorch.conv.gatconv"]  # which have no files


@pytest.mark.parametrize("name", MODULES)
def test_every_module_says_that_nervure_lacks_the_name(name):
    module = importlib.import_module(name)
    message = rf"nervure lacks {name.removeprefix('nervure.compat.')}\.Unheard\. .*docs/dgl\.md"

    with pytest.raises(AttributeError, match=message):
        _ = module.Unheard
    for statement in (f"from {name} import Unheard", f"import {name}.Unheard", f"import {name}.Unheard.of"):
        with pytest.raises(ModuleNotFoundError, match=message):
            exec(statement)
    assert importlib.util.find_spec(f"{name}.Unheard") is None
    exec(f"from {name} import *", {})


@pytest.mark.parametrize(
    ("inner", "name", "public"),
    [
        ("heterograph", "DGLGraph", dgl),
        ("_ffi.base", "DGLError", dgl),
        ("readout", "sum_nodes", dgl),
        ("ops.edge_softmax", "edge_softmax", dgl.ops),
        ("sampling.neighbor", "sample_neighbors", dgl.sampling),
    ],
)
def test_a_name_is_also_where_dgl_defines_it(inner, name, public):
    assert getattr(importlib.import_module(f"{HOME}.{inner}"), name) is getattr(public, name)
    assert callable(dgl.heterograph)
    assert callable(dgl.ops.edge_softmax)


def test_other_packages_keep_pythons_errors():
    with pytest.raises(ModuleNotFoundError, match="No module named"):
        importlib.import_module("nervure.graph.unheard")


def test_a_method_that_graphs_lack_says_so():
    import nervure.compat.dgl as dgl

    with pytest.raises(AttributeError, match=r"'shared_memory'.*nervure lacks it"):
        dgl.graph([(0, 1)]).shared_memory("name")

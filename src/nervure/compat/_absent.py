"""Errors that say so when a program asks for a name that the original library may have and nervure lacks."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from nervure.compat._startup.sitecustomize import HOME, within

_ADVICE = {
    "dgl": "The migration page, docs/dgl.md, lists the names that it has.",
    "open3d": "It has Open3D's ML ops, listed in docs/open3d.md; the rest needs Open3D itself.",
}
# DGL defines its names in these inner modules, which programs and pickles name. Each stands for its parent.
_INNER = {
    "dgl": "_ffi _ffi.base batch generators heterograph merge readout udf",
    "dgl.dataloading": "cluster_gcn graphsaint labor_sampler shadow",
    "dgl.function": "message reducer",
    "dgl.geometry": "fps",
    "dgl.ops": "edge_softmax gather_mm sddmm segment spmm",
    "dgl.sampling": "labor negative neighbor node2vec_randomwalk pinsage randomwalks",
    "dgl.transforms": "functional module to_block",
    "dgl.utils": "internal",
}
_watched: set[str] = set()


def watch(package: str) -> None:
    """Explain what is absent from `package` and from all its submodules, loaded now or later."""
    if not _watched:
        sys.meta_path.insert(0, _Present())
        sys.meta_path.append(_Absent())
    _watched.add(package)
    _explain_loaded(package)


def _explain_loaded(package: str) -> None:
    """A package may make its submodules itself, so that no finder sees them."""
    for name, module in sys.modules.copy().items():
        if within(name, package) and getattr(module, "__name__", None) == name:
            _explain(module)


def _lacks(name: str) -> str:
    return f"nervure lacks {name}. {_ADVICE[name.partition('.')[0]]}"


def _explain(module: ModuleType) -> None:
    names, alias = vars(module), module.__name__.removeprefix(HOME)
    lazy = names.get("__getattr__")
    if getattr(lazy, "__module__", None) == __name__:
        return
    for inner in _INNER.get(alias, "").split():
        sys.modules.setdefault(f"{module.__name__}.{inner}", module)

    def find(name: str) -> Any:
        try:
            if lazy is not None:
                return lazy(name)
        except AttributeError as error:
            if error.name not in (None, name):  # a fault in the module that was being loaded
                raise
        # Submodules load on access. The alias also finds an installed Open3D's models.
        child = f"{alias if sys.modules.get(alias) is module else module.__name__}.{name}"
        if name.isidentifier() and not name.startswith("__") and find_spec(child) is not None:
            return import_module(child)
        raise AttributeError(_lacks(f"{alias}.{name}"), name=name, obj=module)

    names["__getattr__"] = find
    # `from x import y` drops the message of an AttributeError. In a package it first tries to import x.y,
    # and so reaches the finder.
    names.setdefault("__path__", [])


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _explain_loaded(module.__name__)


class _Present:
    """The first finder: it has each watched module explain itself once it is loaded."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if within(name, *_watched) else None
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Absent:
    """The last finder, which is asked only for what no other has found."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> None:
        parent, _, child = name.rpartition(".")
        real = getattr(sys.modules.get(parent), "__name__", "")
        # `importlib.util.find_spec` comes here too, and is owed None. Only the caller tells the two apart.
        if within(real, *_watched) and sys._getframe(2).f_code.co_name == "_find_and_load_unlocked":
            # Under the real name, `from x import y` would swallow this error.
            alias = f"{real.removeprefix(HOME)}.{child}"
            raise ModuleNotFoundError(_lacks(alias), name=alias)

"""The finder that gives `dgl` and Open3D's `ml` modules the very module objects of `nervure.compat`.

Python runs this file as it starts if its folder is on `PYTHONPATH`, which is how the finder reaches workers
and child interpreters. It imports only the standard library: a script must still be able to set
`OMP_NUM_THREADS` before NumPy loads, and a child may be another Python that has no nervure.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from types import ModuleType

HOME = "nervure.compat."
FOLDER = os.path.dirname(os.path.abspath(__file__))
OPEN3D_FLAVOURS = ("open3d.ml.tf", "open3d.ml.torch")
OPEN3D_OPS = (*OPEN3D_FLAVOURS, "open3d.ml.contrib")  # all that is taken from an installed Open3D


def within(name: str, *packages: str) -> bool:
    return any(name == package or name.startswith(package + ".") for package in packages)


class Aliases:
    """A finder and a loader."""

    nervure_aliases = True  # this file can be loaded under two names, so the class is no mark

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not within(name, "dgl", "open3d") or (nervure := find_spec("nervure")) is None:
            return None
        if name == "open3d" and (theirs := self._installed_open3d()) is not None:
            if isinstance(theirs.loader, SourceFileLoader):
                theirs.loader = _Open3DLoader(name, theirs.loader.path)
            return theirs
        if name.startswith("open3d.") and not within(name, *OPEN3D_OPS) and not is_ours("open3d"):
            return None
        if "." in name:
            ours = find_spec(HOME + name)
        else:  # asking whether `dgl` exists imports nothing
            folders = nervure.submodule_search_locations or ()
            ours = PathFinder.find_spec(name, [os.path.join(folder, "compat") for folder in folders])
        if ours is None:
            return _open3d_rest(name)
        spec = ModuleSpec(name, self, origin=ours.origin)  # type: ignore[arg-type]
        spec.submodule_search_locations = ours.submodule_search_locations
        return spec

    def _installed_open3d(self) -> ModuleSpec | None:
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        specs = (finder.find_spec("open3d", None) for finder in others)
        return next((spec for spec in specs if spec and spec.origin), None)  # a mere folder has no origin

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        name = placeholder.__name__
        import_module(HOME + name)
        # Submodules too: a later import of one would rebind its name in the parent, which may be a function.
        for real, module in list(sys.modules.items()):
            if within(real, HOME + name):
                sys.modules[real[len(HOME) :]] = module


class _Open3DLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        replace_loaded()  # Open3D enters its compiled modules in `sys.modules`, past every finder


def replace_loaded() -> None:
    """Forget the modules that are not ours under the names that are."""
    theirs = [name for name in list(sys.modules) if within(name, "dgl", *OPEN3D_OPS) and not is_ours(name)]
    for name in theirs:
        del sys.modules[name]
    for name in OPEN3D_OPS:
        if name in theirs:
            import_module(name)  # which also rebinds it in `open3d.ml`


def is_ours(name: str) -> bool:
    return getattr(sys.modules.get(name), "__name__", "").startswith(HOME)


def _open3d_rest(name: str) -> ModuleSpec | None:
    """An installed Open3D's models, pipelines and data sets, which lie beside the ops in each flavour."""
    parent = name.rpartition(".")[0]
    if parent not in OPEN3D_FLAVOURS or is_ours("open3d"):
        return None
    folders, flavour = sys.modules["open3d.ml"].__path__, parent.rpartition(".")[2]
    return PathFinder.find_spec(name, [os.path.join(folder, flavour) for folder in folders])


def add_finder() -> None:
    if not any(hasattr(finder, "nervure_aliases") for finder in sys.meta_path):
        sys.meta_path.insert(0, Aliases())


def python_path() -> str:
    """`PYTHONPATH` with this folder first."""
    given = os.environ.get("PYTHONPATH")
    others = given.split(os.pathsep) if given else []
    return os.pathsep.join([FOLDER, *(entry for entry in others if entry != FOLDER)])


def _step_aside() -> None:
    """Leave `sys.path` as it would have been, and run the `sitecustomize` that this file hides."""
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != FOLDER]
    this = sys.modules.pop(__name__)
    try:
        if find_spec(__name__) is not None:
            import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    add_finder()
    _step_aside()

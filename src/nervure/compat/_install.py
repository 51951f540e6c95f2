"""`nervure.compat.install`."""

import os
import sys

from nervure.compat._startup.sitecustomize import HOME, OPEN3D_OPS, add_finder, python_path, within
from nervure.errors import NervureError


def install() -> None:
    """Make `import dgl` and Open3D's `ml` modules give nervure's, here and in processes started from here.

    Call it before anything imports DGL. It puts one folder on `PYTHONPATH`, and writes no file.
    """
    theirs = {
        name: module
        for name, module in sys.modules.copy().items()
        if within(name, "dgl", *OPEN3D_OPS) and not getattr(module, "__name__", "").startswith(HOME)
    }
    if theirs.get("dgl") is not None:
        raise NervureError(
            "compat.install: DGL itself is already imported, and its graphs do not mix with nervure's. "
            "Restart Python, and call install() before the first import of dgl."
        )
    # A failed import of DGL leaves submodules behind, and `import open3d` loads some of its ops.
    for name in theirs:
        del sys.modules[name]
        parent, _, child = name.rpartition(".")
        if parent == "open3d.ml" and parent in sys.modules:
            vars(sys.modules[parent]).pop(child, None)
    add_finder()
    os.environ["PYTHONPATH"] = python_path()

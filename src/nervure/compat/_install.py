"""`nervure.compat.install`."""

import os
import sys

from nervure.compat._startup.sitecustomize import add_finder, is_ours, python_path, replace_loaded
from nervure.errors import NervureError


def install() -> None:
    """Make `import dgl` and Open3D's `ml` modules give nervure's, here and in processes started from here.

    Call it before anything imports DGL. It puts one folder on `PYTHONPATH`, and writes no file.
    """
    if sys.modules.get("dgl") is not None and not is_ours("dgl"):
        raise NervureError(
            "compat.install: DGL itself is already imported, and its graphs do not mix with nervure's. "
            "Restart Python, and call install() before the first import of dgl."
        )
    add_finder()
    replace_loaded()  # a failed import of DGL leaves submodules behind
    os.environ["PYTHONPATH"] = python_path()

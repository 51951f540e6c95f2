"""Other libraries' module layouts on top of nervure: `import nervure.compat.dgl as dgl`, or `install()`."""

from typing import TYPE_CHECKING

from nervure import _lazy

if TYPE_CHECKING:
    from nervure.compat._install import install

__all__ = ["dgl", "install", "open3d"]

__getattr__, __dir__ = _lazy.exports(
    __name__, {"dgl": ".dgl", "install": "._install:install", "open3d": ".open3d"}
)

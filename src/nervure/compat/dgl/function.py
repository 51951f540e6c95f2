"""`dgl.function`, with three names that older releases had."""

from typing import Any

from nervure.graph import function as _home
from nervure.graph.function import *  # noqa: F403

__all__ = ["copy_edge", "copy_src", "src_mul_edge"]
__all__ += _home.__all__


def copy_src(src: str, out: str) -> Any:
    return _home.copy_u(src, out)


def copy_edge(edge: str, out: str) -> Any:
    return _home.copy_e(edge, out)


def src_mul_edge(src: str, edge: str, out: str) -> Any:
    return _home.u_mul_e(src, edge, out)

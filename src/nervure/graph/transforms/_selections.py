"""Nodes or edges that a user chooses, by ids or by a mask."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nervure.errors import ArgumentError, DTypeError
from nervure.graph import _ids
from nervure.graph._frame import Frame
from nervure.graph._graph import Graph
from nervure.graph.transforms._parts import NO_IDS


def selection(value: Any, name: str) -> np.ndarray:
    """Ids or a mask, unchecked but for a mask of bytes, which would pass for the ids 0 and 1."""
    array = _ids.on_host(value, name)
    if array.dtype == np.uint8 and array.size > 2 and array.max() <= 1:
        raise DTypeError(
            f"{name} holds only 0 and 1 as uint8, as does a mask from load_graphs. "
            "Pass the positions at which a mask is true, or cast ids to int64."
        )
    return array


def _rows(value: Any, frame: Frame, name: str) -> np.ndarray:
    if _ids.is_all(value):
        return np.arange(frame._rows)
    array = selection(value, name)
    if array.dtype != bool or not array.ndim:
        return _ids.checked(array if array.ndim else value, frame._rows, name, frame._what)
    if array.shape != (frame._rows,):
        raise ArgumentError(
            f"{name} is a mask of shape {array.shape}, but needs one value for each of the "
            f"{frame._rows} {frame._what}."
        )
    return np.flatnonzero(array)


def _chosen(given: Mapping[int, Any], frames: Sequence[Frame], name: str) -> list[np.ndarray]:
    return [_rows(given[i], frame, name) if i in given else NO_IDS for i, frame in enumerate(frames)]


def chosen_nodes(g: Graph, nodes: Any, name: str) -> list[np.ndarray]:
    """Checked ids for each node set, from ids, a mask, or a dict of them by type."""
    return _chosen(g._by_ntype(nodes, name), g._node_frames, name)


def chosen_edges(g: Graph, edges: Any, name: str) -> list[np.ndarray]:
    return _chosen(g._by_etype(edges, name), g._edge_frames, name)

"""Node and edge ids as users give them, and as they get them back."""

from __future__ import annotations

import operator
import re
from typing import Any

import numpy as np

from nervure._frameworks import owner
from nervure._frameworks.eager import eager
from nervure._frameworks.placement import gpu_of
from nervure._op import INT32, INT64, Array, Spec, op
from nervure._primitives._cpu.compress import copy_ids
from nervure.errors import ArgumentError, DTypeError
from nervure.graph._relation import check_ids, not_integers

ALL = "__ALL__"

MOST_NODES = 2**40  # far beyond one machine's memory, and far from overflowing an offset


def is_all(ids: object) -> bool:
    return isinstance(ids, str) and ids == ALL


def as_array(ids: Any, name: str) -> Array:
    """`ids` itself if it is an array, and a NumPy array if it is a number, a list or a range."""
    if owner(ids) is not None:
        return ids
    try:
        array = np.asarray(ids)
    except ValueError:
        raise ArgumentError(
            f"{name} must be a flat list of integers, but its items differ in length."
        ) from None
    return array if array.size else array.astype(np.int64)


def on_host(values: Any, name: str) -> np.ndarray:
    """`as_array` in NumPy, of any dtype and shape."""
    array = as_array(values, name)
    return owner(array).to_numpy(array)  # type: ignore[union-attr]


def as_numpy(ids: Any, name: str) -> np.ndarray:
    array = on_host(ids, name)
    if array.size and array.dtype.kind not in "iu":
        if not array.ndim:
            raise DTypeError(
                f"{name} must be an integer, or a list, range or array of integers, got {ids!r}."
            )
        raise not_integers(name, array.dtype)
    if array.ndim > 1:
        raise ArgumentError(f"{name} must be 1-D, got shape {array.shape}.")
    return np.atleast_1d(array)


@eager
def checked(ids: Any, count: int, name: str, what: str) -> np.ndarray:
    """A private int64 copy of a number, list or array of ids below `count`."""
    if is_all(ids):
        return np.arange(count)
    array = as_numpy(ids, name)
    check_ids(array, count, name, what)
    return array.astype(np.int64)


@eager
def count_for(ids: Array, name: str) -> int:
    """The fewest nodes that `ids` could belong to."""
    integers = gpu_of(ids) is not None and ids.ndim == 1 and len(ids) and "int" in str(ids.dtype)
    array = as_numpy(ids.max() if integers else ids, name)
    return node_count(
        max(int(array.max()), 0) + 1 if array.size else 0, f"the largest id in {name}, plus one,"
    )


def node_count(count: Any, name: str) -> int:
    if not isinstance(count, int):
        try:
            count = operator.index(count)
        except TypeError:
            raise DTypeError(f"{name} must be an integer, got {count!r}.") from None
    if not 0 <= count <= MOST_NODES:
        raise ArgumentError(
            f"{name} must be from 0 to 2**40, got {count}. Number the nodes from 0, without gaps."
        )
    return count


def is_int64(idtype: Any) -> bool:
    found = re.search(r"\bint(32|64)\b", str(idtype))
    if found is None:
        raise DTypeError(f"idtype must be int32 or int64, got {idtype!r}.")
    return found[1] == "64"


def pair_up(u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ends of equal length, a single one standing for all."""
    if len(u) != len(v) and 1 not in (len(u), len(v)):
        raise ArgumentError(
            f"u has {len(u)} ids but v has {len(v)}. Give as many of each, or just one of either."
        )
    u, v = np.broadcast_arrays(u, v)
    return u, v


def runs(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges `start : start + length`, joined."""
    lengths = lengths.astype(np.int64)
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


def edges_at(lists: tuple[np.ndarray, np.ndarray, np.ndarray], nodes: np.ndarray) -> np.ndarray:
    """The ids of the edges at checked `nodes`, node by node, from a relation's `grouped`."""
    ptr, _, eids = lists
    return eids[runs(ptr[nodes], ptr[nodes + 1] - ptr[nodes])]


def _export_ids_cpu(out: np.ndarray, ids: np.ndarray, *, wide: bool) -> None:
    copy_ids(out, ids)


@op(cpu=_export_ids_cpu, gpu="structure.export_ids", strided=True)
def export_ids(ids: Spec, *, wide: bool) -> Spec:
    """A copy that a user may write to."""
    return Spec(ids.shape, INT64 if wide else INT32)

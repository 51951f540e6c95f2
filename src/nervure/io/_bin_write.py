"""Laying out graphs as a DGL `.bin` file, version 2."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from nervure.io import _bin_read as layout
from nervure.io._bin_read import Edges, StoredGraph
from nervure.io._bin_stream import array, named, string, words

_SMALL = 1 << 16  # bytes, below which one copy costs less than many writes
_IN_ORDER = b"".join(array(np.empty(0, np.int64)))


def pieces(
    graphs: Iterable[StoredGraph], count: int, labels: Mapping[str, np.ndarray], formats: Collection[str]
) -> Iterator[Any]:
    """The file of `count` graphs, as bytes and as views of their arrays."""
    yield words(layout.FILE_MARK, layout.VERSION, layout.KIND, count).ljust(layout.HEADER_SIZE, b"\0")
    stored = list(named(labels))
    offsets = [layout.HEADER_SIZE + 8 + sum(map(len, stored))]
    yield from (words(offsets[0]), *stored)
    for graph in graphs:
        stored = list(_graph(graph, formats))
        offsets.append(offsets[-1] + sum(map(len, stored)))
        yield from [b"".join(stored)] if offsets[-1] - offsets[-2] < _SMALL else stored
    yield words(8 + 8 * count, count, *offsets[:-1], 8 + 8 * count)


def _graph(graph: StoredGraph, formats: Collection[str]) -> Iterator[Any]:
    place = {name: i for i, name in enumerate(graph.ntypes)}
    ends = tuple((place[src], place[dst]) for src, _, dst in graph.etypes)
    yield words(layout.GRAPH_MARK) + _meta(len(place), ends) + words(len(ends))
    mask = sum(layout.FORMATS[name] for name in set(formats))
    for edges, (src, dst) in zip(graph.edges, ends, strict=True):
        yield words(
            layout.RELATION_MARK, layout.IS_MASK + mask, layout.IS_MASK + sum(layout.FORMATS.values())
        )
        for name in filter(formats.__contains__, layout.FORMATS):
            yield _meta(1, ((0, 0),)) if src == dst else _meta(2, ((0, 1),))
            yield from _coo(edges) if name == "coo" else _csr(edges if name == "csr" else edges.reversed())
    yield words(len(place), *graph.counts)
    for tables in (graph.ndata, graph.edata):
        yield words(len(tables))
        for features in tables:
            yield from named(features)
    for names in (graph.ntypes, [name for _, name, _ in graph.etypes]):
        yield words(len(names)) + b"".join(map(string, names))


@lru_cache(16)
def _meta(types: int, ends: tuple[tuple[int, int], ...]) -> bytes:
    src, dst = np.array(ends, np.int64).T
    return words(layout.META_MARK) + b"".join(_csr(Edges(src, dst, types, types)))


def _coo(edges: Edges) -> Iterator[Any]:
    yield words(layout.COO_MARK, edges.num_dst, edges.num_src)
    yield from (*array(edges.src), *array(edges.dst))
    yield _IN_ORDER + b"\0\0"  # it claims no sorting


def _csr(edges: Edges) -> Iterator[Any]:
    eids = np.argsort(edges.src, kind="stable")
    ptr = np.concatenate([[0], np.cumsum(np.bincount(edges.src, minlength=edges.num_src))])
    yield words(layout.CSR_MARK, edges.num_dst, edges.num_src)
    for ids in (ptr, edges.dst[eids], eids):
        yield from array(ids.astype(edges.src.dtype, copy=False))
    yield b"\0"

"""Cutting a graph into shards."""

import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from nervure.distributed import _format
from nervure.distributed._format import Column
from nervure.distributed._shard import EDGE, GIVEN, MISSING, NODE, REPEATED
from nervure.errors import ArgumentError
from nervure.graph import ETYPE, Graph, _metis
from nervure.graph._arguments import homogeneous, whole
from nervure.graph._relation import Relation, index_type
from nervure.graph.transforms import _parts
from nervure.graph.transforms._partition import checked_parts, type_loads
from nervure.io._checkpoint import to_host
from nervure.io._files import File

MOST_PARTS = 4096
LOADS = ("nodes", "edges", "training_nodes")
_CALLER = "partition_graph"


def partition_graph(
    g: Graph,
    num_parts: int,
    path: str | os.PathLike[str],
    *,
    balance_ntypes: Any = None,
    node_part: Any = None,
) -> dict[str, Any]:
    """Cut `g` with METIS, and write a shard for each of `num_parts` ranks to a folder or an fsspec URL.

    The parts have equal shares of the nodes, the edges and the nodes in `ndata["train_mask"]`. All features
    are stored, and what JSON can hold of `g.metadata`. Earlier partitions at `path` stay whole until the new
    ones are. It runs in one process.

    Args:
        g: A graph with one type of node and one of edge; `edata[ETYPE]` may tell edges apart.
        num_parts: The number of ranks that will train on it.
        path: A folder that is new, empty or holds partitions.
        balance_ntypes: A type (N,) for each node, to share out in place of the training nodes.
        node_part: Each node's part (N,), to use in place of METIS's.

    Returns:
        The counts of `nodes`, `edges` and `cut_edges`; for each of the `parts`, its `nodes`, `edges`,
        `training_nodes` and `halo_nodes`; and the `imbalance` of the first three, largest over mean.
    """
    relation, count = homogeneous(_CALLER, g), whole(_CALLER, "num_parts", num_parts, 1)
    if count > MOST_PARTS:
        raise ArgumentError(f"{_CALLER}: num_parts must be at most {MOST_PARTS}, got {count}.")
    if node_part is not None and balance_ntypes is not None:
        raise ArgumentError(f"{_CALLER}: node_part leaves nothing to balance. Leave out balance_ntypes.")
    ndata, edata = _stored("ndata", g.ndata), _stored("edata", g.edata)
    _format.check_destination(folder := File.at(path))
    training = ndata.get("train_mask", np.zeros(relation.num_dst, bool))
    if training.ndim != 1:
        raise ArgumentError(f"{_CALLER}: ndata['train_mask'] must be 1-D, got shape {training.shape}.")
    training = training != 0

    kinds = _reverse_kinds(g, relation, typed=ETYPE in edata)
    if node_part is not None:
        parts = checked_parts(_CALLER, "node_part", node_part, relation.num_dst, count)
    else:
        ends = relation.dst, relation.src[kinds != GIVEN]
        edges = np.add(*(np.bincount(end, minlength=relation.num_dst) for end in ends))
        types = type_loads(_CALLER, balance_ntypes, relation.num_dst)
        parts = _metis.cut(relation, count, [*types, edges, *([training] if balance_ntypes is None else [])])

    cut = int(np.count_nonzero(parts[relation.src] != parts[relation.dst]))
    facts = {"nodes": relation.num_dst, "edges": relation.num_edges, "cut_edges": cut}
    sizes: list[dict[str, int]] = []

    def shards() -> Iterator[tuple[dict[str, int], dict[str, Column]]]:
        for arrays in _structures(g, relation, kinds, parts, count):
            nodes, eids = arrays["nodes"], arrays["edges"]
            loads = len(nodes), len(eids), int(training[nodes].sum())
            sizes.append({**dict(zip(LOADS, loads, strict=True)), "halo_nodes": len(arrays["halo"])})
            columns = {name: Column(array) for name, array in arrays.items()}
            columns |= {NODE + name: Column(array, nodes) for name, array in ndata.items()}
            yield sizes[-1], columns | {EDGE + name: Column(array, eids) for name, array in edata.items()}

    _format.write(folder, {**facts, "metadata": _plain(g.metadata)}, shards())
    shares = {name: [part[name] for part in sizes] for name in LOADS}
    imbalance = {name: max(each) * count / sum(each) if any(each) else 1.0 for name, each in shares.items()}
    return {**facts, "parts": sizes, "imbalance": imbalance}


def _stored(home: str, features: Mapping[Any, Any]) -> dict[str, np.ndarray]:
    arrays = {name: to_host(array) for name, array in features.items()}
    for name, array in arrays.items():
        if not isinstance(name, str):
            raise ArgumentError(f"{_CALLER}: the names in {home} must be text, got {name!r}.")
        _format.check_storable(f"{home}[{name!r}]", array)
    return arrays


def _plain(metadata: Mapping[str, Any]) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    for name, value in metadata.items():
        try:
            kept |= json.loads(json.dumps({name: value}))
        except (TypeError, ValueError):
            continue
    return kept


def _reverse_kinds(g: Graph, relation: Relation, typed: bool) -> np.ndarray:
    """As what kind (E,) each edge's reverse is stored, or `GIVEN` if the graph's own edges will do.

    Only the owner of an edge's destination has it, so no rank could add a reverse by itself.
    """
    # With both sides in order, the searches stay in the cache. New relations keep nothing with the graph.
    turned = relation.reversed()
    (keys, _), (wanted, eids) = turned.reversed().sorted_pairs(g._bridge), turned.sorted_pairs(g._bridge)
    mutual = np.empty(len(eids), bool)
    mutual[eids] = keys.take(np.searchsorted(keys, wanted), mode="clip") == wanted
    return np.where(mutual, np.uint8(REPEATED if typed else GIVEN), np.uint8(MISSING))


def _structures(
    g: Graph, relation: Relation, kinds: np.ndarray, parts: np.ndarray, count: int
) -> Iterator[dict[str, np.ndarray]]:
    """The arrays of each shard but its features."""
    total, turned = relation.num_dst, np.flatnonzero(kinds != GIVEN)
    index = index_type(total, relation.num_edges + len(turned))
    order, new = np.argsort(parts, kind="stable"), np.empty(total, index)
    new[order] = np.arange(total)
    ends = (relation.src, relation.dst[turned]), (relation.dst, relation.src[turned])
    stored = _parts.relation(*(new[np.concatenate(end)] for end in ends), total, total)  # type: ignore[call-arg]
    ptr, sources, places = stored.grouped(g._bridge, "in")
    eids = np.concatenate([np.arange(relation.num_edges), turned], dtype=index, casting="same_kind")
    kinds = np.concatenate([np.full(relation.num_edges, GIVEN, np.uint8), kinds[turned]])
    local, stop = np.empty(total, index), 0
    for size in np.bincount(parts, minlength=count):
        start, stop = stop, stop + size
        edges, seen = slice(ptr[start], ptr[stop]), np.zeros(total, bool)
        seen[sources[edges]] = True
        seen[start:stop] = False
        halo = np.flatnonzero(seen)
        local[start:stop], local[halo] = np.arange(size), size + np.arange(len(halo))
        yield {
            "nodes": order[start:stop],
            "halo": halo,
            "offsets": ptr[start : stop + 1] - ptr[start],
            "sources": local[sources[edges]],
            "edges": eids[places[edges]],
            "kinds": kinds[places[edges]],
        }

"""Classifying the nodes of a partitioned graph, of which each rank has one part."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from nervure import _ranks
from nervure._cli import _edges, _features, _graph_data, _graphs, _networks, _splits
from nervure._cli._blocks import Layerwise, batch_rows
from nervure._cli._edges import WEIGHT
from nervure._cli._networks import Embedded
from nervure._cli._settings import Settings, for_examples
from nervure._cli._task import Task, check_finite
from nervure._runtime import memory
from nervure._training._engine import Engine
from nervure.distributed import NeighborLoader, Partition, ShardedArray, ShardedEmbedding
from nervure.distributed._channels import together
from nervure.distributed._format import set_aside
from nervure.distributed._sampling import Sampler
from nervure.distributed._shard import Shard
from nervure.errors import FileError
from nervure.graph import ETYPE, NID, Graph
from nervure.io._checkpoint import to_host
from nervure.io._graph_data import MASKS, GraphData


def _everywhere(job: Callable[[], Any]) -> list[Any]:
    return _ranks.all_gather(together(job))


def _as_data(shard: Shard) -> GraphData:
    """The own nodes, and in place of the edges one of each type in the whole graph."""
    metadata = shard.manifest["metadata"]
    types = np.arange(len(metadata.get("relation_names", ())) if ETYPE in shard.edata else 0)
    return GraphData(types, types, {"id": shard.nodes, **shard.ndata}, {ETYPE: types}, metadata)


class _Part(Layerwise):
    """A rank's nodes, whose neighbours and their features come from any rank."""

    def __init__(self, source: str, shard: Shard, recipe: dict[str, Any], notes: list[str]) -> None:
        super().__init__(recipe)
        settings, data = recipe["settings"], _as_data(shard)
        typed = self._model == "rgcn"
        known = _edges.edge_types(source, data, recipe["relations"]) if typed else None
        if typed and not len(data.src) and shard.manifest["edges"]:
            raise FileError(
                f"{source}: has no edge types, but the model was trained on {len(recipe['relations']):,}"
            )
        reverse: Any = None if settings["directed"] else "all" if len(data.src) and typed else "missing"
        self.part = part = Partition(shard, reverse, self._model in _edges.LOOPED)
        if WEIGHT in shard.edata:
            notes.append(_edges.UNWEIGHTED)
        self.edata = {}
        if known is not None:
            types = part.edge_data(ETYPE) if len(known) else np.zeros(0, np.int64)
            self.edata[ETYPE] = together(lambda: _renumbered(source, types, known))
            self.edata[ETYPE] += len(recipe["relations"]) * part.reversed_edges()
        if self._model in _networks.WEIGHTED:  # a cache of the whole halo makes a first hop's degrees free
            self._in = self._out = ShardedArray(part, part.in_degrees(), part.num_nodes)
        if self._model == "gcn":
            self._out = ShardedArray(part, part.out_degrees(), part.num_nodes)

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self.part, self.edata)

    def read_features(self, source: str, data: GraphData, plan: dict[str, Any], notes: list[str]) -> None:
        self.x = _features.prepared(source, data, plan, notes, _everywhere, partial(ShardedArray, self.part))

    def outputs(self, model: Any, batch_size: int | None = None) -> np.ndarray:
        engine, x = Engine("predict", model), self.x
        with engine.mode(False), engine.no_grad():
            for index in range(model.num_layers):
                if index:  # most of the halo is read once, so a cache would save little
                    x = ShardedArray(self.part, x, cache_rows=0)
                    set_aside(self.part.ndata.get("feat"))
                memory.empty_cache()  # no earlier block has a size that is of use here
                x = self._layer(engine, index, x, batch_size)
        return x

    def _full_block(self, seeds: np.ndarray) -> Graph:
        return self.weighted(self._sampler.blocks(seeds, [-1]))[0]

    def _batches(self, size: int | None, width: int) -> Iterator[np.ndarray]:
        """Equally many runs of own nodes on every rank, each with at most about so much input."""
        work = np.cumsum(np.ones(self.part.num_own, np.int64) if size else self.part.in_degrees() + 1)
        total = int(work.max(initial=0))
        most = size or batch_rows(2 * width)  # the input is held several times on its way here
        count = max(1, *_ranks.all_gather(-(-total // most)))
        stops = np.searchsorted(work, np.linspace(0, total, count + 1), "right")
        return map(np.arange, stops[:-1], stops[1:])


def _renumbered(source: str, types: np.ndarray, known: np.ndarray) -> np.ndarray:
    if types.ndim != 1 or types.dtype.kind not in "iu" or ((types < 0) | (types >= len(known))).any():
        raise FileError(f"{source}: has edge types that are not among its {len(known):,} relation_names")
    return known[types]


class _Numbers:
    """The input of a model that learns its nodes' vectors: the job's numbers themselves."""

    def __getitem__(self, ids: np.ndarray) -> np.ndarray:
        return ids


class _Sharded(Embedded):
    """Each rank learns the vectors of its own nodes. The stored model is an `Embedded` like any other."""

    def __init__(self, part: Partition, model: Any) -> None:
        super().__init__(0, model)
        self.embedding: Any = ShardedEmbedding(part, width := self.embedding.embedding_dim)
        self.embedding.weight.detach().numpy()[:] /= width

    def whole_state(self) -> dict[str, Any]:
        own = to_host(self.embedding.weight)
        if _ranks.rank() == 0:
            own = np.concatenate([np.zeros((1, own.shape[1]), own.dtype), own])
        table, _ = _ranks.all_to_all(own, [len(own)] + [0] * (_ranks.world_size() - 1))
        return {**self.state_dict(), "embedding.weight": table}


def _plan(source: str, shard: Shard, data: GraphData) -> dict[str, Any]:
    if "feat" in data.ndata and data.ndata["feat"].ndim != 2:
        raise FileError(f"{source}: the features must have shape (N, F), got {data.ndata['feat'].shape}")
    if "feat" in data.ndata and data.ndata["feat"].shape[1]:
        return _features.scaling(source, data, _everywhere)
    ids = chain.from_iterable(part.tolist() for part in _ranks.gather(np.array(data.ndata["id"])))
    return {**_features.by_ids(list(ids)), "nodes": shard.manifest["nodes"]}


def prepare(source: str, shard: Shard, settings: Settings) -> Task:
    data, manifest = _as_data(shard), shard.manifest
    if not ({"label", *MASKS} <= data.ndata.keys() and "class_names" in data.metadata):
        raise FileError(
            f"{source}: has no classes or no split to train on; give labelled nodes to nervure partition"
        )
    label, names = data.ndata["label"], data.metadata["class_names"]
    parts = {part: np.flatnonzero(data.ndata[f"{part}_mask"]) for part in _splits.PARTS}
    counts = np.array(_ranks.all_gather([len(rows) for rows in parts.values()]))
    sizes, made = dict(zip(parts, counts.sum(axis=0).tolist(), strict=True)), data.metadata.get("made", [])
    if not all(sizes.values()):
        raise FileError(f"{source}: has no nodes in the {min(sizes, key=sizes.__getitem__)} split")
    plan = _plan(source, shard, data)
    last = f"{len(names):,} classes, in {len(counts)} parts"
    notes = _graph_data.described(source, data, plan, last=last, sizes=(manifest["nodes"], manifest["edges"]))
    notes.append(_splits.described(sizes, made, data.metadata.get("split_seed", 0), "nodes"))
    settings, largest = for_examples(settings, sizes["train"]), int(np.diff(shard.starts).max())
    rows = min(largest, settings.batch_size or largest)
    recipe = together(lambda: _networks.recipe_of(source, data, settings, plan, len(names), rows))
    recipe |= {
        "class_names": names,
        "several": label.ndim == 2,
        "partitioned": data.metadata.get("reading", {}),
    }

    around = _Part(source, shard, recipe, notes)
    part, learnt = around.part, plan["scaling"] == "ids"
    model: Any = _graphs.build({**recipe, "features": {**plan, "nodes": 0}})
    layers = (model.model if learnt else model).layers
    if learnt:
        model, around.x = _Sharded(part, model.model), _Numbers()
    else:
        around.read_features(source, data, plan, notes)
    target = _graphs.as_target(np.array(label))
    if fanouts := settings.fanouts:
        size = -(-settings.batch_size // len(counts))  # type: ignore[operator]

        def arguments(blocks: list[Graph], nodes: np.ndarray) -> tuple[list[Graph], np.ndarray]:
            return around.weighted(blocks), around.x[nodes]

        def batches(name: str) -> Any:
            options: dict[str, Any] = {"edata": around.edata, "prefetch": 1, "transform": arguments}
            return NeighborLoader(part, parts[name], fanouts, None, target, size, name == "train", **options)
    else:
        part.block.edata.update(around.edata)
        part.exchange_before(list(layers)[1:])
        inputs = around.x[part.block.srcdata[NID]]

        def batches(name: str) -> Any:
            return part.full_batch(inputs, target, parts[name])

    arrays = [np.array([[entry["bytes"], entry["crc32"]] for entry in manifest["parts"]])]
    return _graphs.node_task(
        recipe, model, settings, around, label, parts["test"], batches,
        split={**sizes, "made": made}, arrays=arrays, notes=notes,
    )  # fmt: skip


def scored(
    model: Any, source: str, shard: Shard, recipe: dict[str, Any], notes: list[str], batch_size: int | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """On rank 0, ids and scores in the graph's order, some at a time. Every rank must exhaust it."""
    data, around = _as_data(shard), _Part(source, shard, recipe, notes)
    around.read_features(source, data, recipe["features"], notes)
    scores = around.outputs(model, batch_size)
    together(lambda: check_finite(source, scores))
    for run in _features.runs(shard.manifest["nodes"], 16 + scores.shape[1]):
        rows = slice(*np.searchsorted(shard.nodes, [run.start, run.stop]))
        if found := _ranks.gather([np.array(x[rows]) for x in (shard.nodes, data.ndata["id"], scores)]):
            nodes, ids, joined = map(np.concatenate, zip(*found, strict=True))
            order = np.argsort(nodes, kind="stable")
            yield ids[order], joined[order]

"""A graph as the command reads it, and what it tells of itself, whatever the task."""

from typing import Any

import numpy as np

from nervure._cli._edges import relations
from nervure._cli._output import check_flags
from nervure._cli._settings import Settings
from nervure.distributed._format import holds_partitions
from nervure.distributed._shard import Shard, read_shard
from nervure.errors import ArgumentError
from nervure.graph import ETYPE
from nervure.io._files import File
from nervure.io._graph_data import GraphData, Options
from nervure.io._read_graph import read_graph_data


def read(path: str, options: dict[str, Any]) -> Any:
    """A `GraphData`, or from a folder of partitions this rank's `Shard`."""
    if holds_partitions(File.at(path)):
        check_flags(options, ["mmap"], "partitions; give it to nervure partition")
        return read_shard(path)
    check_flags(options, vars(Options()), "graphs")
    return read_graph_data(path, Options(**options))


def suited(data: GraphData | Shard, settings: Settings) -> tuple[str, str]:
    """The task, which the flags or else the data decide, and the model to take if none was named."""
    typed, task = ETYPE in data.edata, settings.task
    if isinstance(data, Shard):
        if task not in ("", "node"):
            raise ArgumentError(f"partitions are for --task node; for --task {task}, give the graph itself")
        task = "node"
    elif not task:
        task = "node" if "label" in data.ndata or not typed else "link"
        task = "graph" if "graph_labels" in data.metadata else task
    return task, "gin" if task == "graph" else "rgcn" if typed else "sage" if settings.fanouts else "gcn"


def sample(settings: Settings, classes: int) -> GraphData:
    """Random data with a hub and many edges, which needs the kernels that real data does."""
    rng, nodes = np.random.default_rng(0), 6000
    src, dst = rng.integers(nodes, size=(2, 4 * nodes))
    src[:nodes], dst[:nodes] = np.arange(nodes), 0
    width = 1500 if classes < 5 else 128  # wide and narrow products have kernels of their own
    x = (rng.random((nodes, width), np.float32) < 0.1).astype(np.float32)
    data = GraphData(src, dst, {"id": np.arange(nodes), "feat": x})
    data.set_labels(np.arange(nodes) % classes, list(map(str, range(classes))))
    if settings.model == "rgcn":
        data.edata[ETYPE] = rng.integers(3 * classes, size=len(src))
    return data


def described(
    source: str, data: GraphData, plan: dict[str, Any], *, first: str = "", last: str = "",
    sizes: tuple[int, int] | None = None,
) -> list[str]:  # fmt: skip
    nodes, edges = sizes or (len(data.ndata["id"]), len(data.src))
    counts = f"{nodes:,} nodes, {edges:,} edges, {plan.get('width', 0):,} features"
    notes = [f"{source}: {', '.join(filter(None, (first, counts, last)))}."]
    if plan["scaling"] == "ids":
        notes.append("The nodes have no features, so the model learns a vector for each.")
    return notes


def content(data: GraphData) -> list[np.ndarray]:
    """The arrays, beside the labels, that tell this data from any other."""
    found = relations(data)
    return [data.src, data.dst, data.ndata.get("feat", data.src[:0]), found[1] if found else data.src[:0]]

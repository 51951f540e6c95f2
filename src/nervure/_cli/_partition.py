"""`nervure partition`."""

import ctypes
import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from nervure._cli import _edges, _graph_data, _graphs
from nervure._cli._output import result, say
from nervure.distributed import _format
from nervure.distributed._cutting import LOADS, partition_graph
from nervure.errors import FileError
from nervure.graph import ETYPE, Graph, graph
from nervure.io._files import File


def partition_file(
    path: str, reading: dict[str, Any], parts: int, out: str, seed: int, *, as_json: bool, began: float
) -> None:
    if _format.holds_partitions(File.at(path)):
        raise FileError(f"{path}: is partitioned already; give the graph that it was made from")
    _format.check_destination(File.at(out))
    g = _graph(path, reading, seed)
    with _quiet_libraries():
        report = partition_graph(g, parts, out)
    seconds = round(time.monotonic() - began, 3)
    if as_json:
        return result(json.dumps({"version": _format.VERSION, "data": path, **report, "seconds": seconds}))
    names = (*LOADS, "halo_nodes")
    rows = [
        ["part", *(name.replace("_", " ") for name in names)],
        *(
            [str(number), *(f"{part[name]:,}" for name in names)]
            for number, part in enumerate(report["parts"])
        ),
        ["imbalance", *(f"{report['imbalance'][name]:.3f}" for name in LOADS), ""],
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        result("  ".join(map(str.rjust, row, widths)).rstrip())
    cut, edges = report["cut_edges"], report["edges"]
    result(f"Cut {cut:,} of {edges:,} edges ({cut / max(edges, 1):.1%}), and wrote {out}, in {seconds:.1f} s")


def _graph(path: str, reading: dict[str, Any], seed: int) -> Graph:
    """The graph with all that no rank could work out from its part: the split, and the types of edges."""
    data = _graph_data.read(path, reading)
    if "graph_labels" in data.metadata:
        raise FileError(
            f"{path}: is a set of graphs, which needs no partitions; give it to train under torchrun"
        )
    count, notes = (
        len(data.ndata["id"]),
        [f"{path}: {len(data.ndata['id']):,} nodes, {len(data.src):,} edges."],
    )
    if "label" in data.ndata:
        parts, data.metadata["made"] = _graphs.split(path, data, seed, notes)
        data.metadata["split_seed"] = seed
        for part, rows in parts.items():
            data.ndata[f"{part}_mask"] = np.bincount(rows, minlength=count) > 0
    else:
        notes.append("The nodes have no labels, so these partitions are for predict alone.")
    if (found := _edges.relations(data)) is not None:
        data.metadata["relation_names"], data.edata[ETYPE] = found
    g = graph((np.ascontiguousarray(data.src), np.ascontiguousarray(data.dst)), num_nodes=count)
    g.ndata.update(data.ndata)
    g.edata.update(data.edata)
    g.metadata.update(data.metadata, reading=reading)
    for note in notes:
        say(note)
    return g


@contextmanager
def _quiet_libraries() -> Iterator[None]:
    """METIS prints to standard output when a part comes out empty, which the report shows anyway."""
    sys.stdout.flush()
    kept = os.dup(1)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        yield
    finally:
        with suppress(OSError, TypeError):  # Windows has no one C library to ask
            ctypes.CDLL(None).fflush(None)
        os.dup2(kept, 1)
        os.close(kept)

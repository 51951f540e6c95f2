"""One rank's part of a graph as it is stored, checked so that kernels may read through it."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from nervure import _ranks
from nervure.distributed import _format
from nervure.distributed._channels import together
from nervure.graph._ids import MOST_NODES
from nervure.graph._relation import index_type
from nervure.io._files import File

NODE, EDGE = "ndata.", "edata."
# The kinds of stored edge: one of the graph's; the reverse of one that has none; the reverse of any other.
GIVEN, MISSING, REPEATED = 0, 1, 2


@dataclass(frozen=True)
class Shard:
    """The job numbers nodes part by part, so that rank `r` owns those from `starts[r]` to `starts[r + 1]`.

    Own node `i` has the edges `offsets[i] : offsets[i + 1]`. Their `sources` count the own nodes, and then
    the `halo`, which holds the job's numbers. These three are private copies, and the rest is mapped.
    """

    manifest: dict[str, Any]
    starts: np.ndarray
    halo: np.ndarray
    offsets: np.ndarray
    sources: np.ndarray
    kinds: np.ndarray
    nodes: np.ndarray  # the ids in the graph that was cut, ascending
    edges: np.ndarray
    ndata: dict[str, np.ndarray]
    edata: dict[str, np.ndarray]


def read_shard(path: str | os.PathLike[str]) -> Shard:
    """This rank's shard. If any rank's is unfit, every rank raises that error."""
    folder = File.at(path)
    manifest = together(lambda: _manifest(folder))
    for other, checksum in enumerate(checksums := _ranks.all_gather(manifest["checksum"])):
        if checksum != checksums[0]:
            raise folder.error(
                f"holds other partitions on rank {other} than on rank 0; copy one folder to all"
            )
    return together(lambda: _checked(folder, manifest))


def _manifest(folder: File) -> dict[str, Any]:
    manifest = _format.read_manifest(folder)
    if (count := len(manifest["parts"])) != (ranks := _ranks.world_size()):
        raise folder.error(
            f"has {count} part{'s' * (count != 1)}, one for each rank, but the job has {ranks} "
            f"rank{'s' * (ranks != 1)}; start it with torchrun --nproc-per-node {count}, "
            f"or partition the graph with --parts {ranks}"
        )
    return manifest


def _checked(folder: File, manifest: dict[str, Any]) -> Shard:
    """A checksum finds accidents. It does not show that whoever wrote the file wrote a graph."""
    entry = manifest["parts"][rank := _ranks.rank()]
    file, own = folder.child(entry["file"]), entry["nodes"]
    arrays = _format.read_arrays(file, entry)

    def require(holds: Any, cause: str) -> None:
        if not holds:
            raise _format.damaged(file, cause)

    def ids(name: str, limit: int, length: int | None = None, *, rising: int | None = None) -> np.ndarray:
        found = arrays.get(name, np.zeros(()))
        require(found.ndim == 1 and found.dtype.kind in "iu", f"it has no list of integers named {name}")
        require(length in (None, len(found)), f"{name} has {len(found):,} values, not {length}")
        require(not found.size or 0 <= found.min() <= found.max() < limit, f"{name} has values out of range")
        require(
            rising is None or (np.diff(found.astype(np.int64)) >= rising).all(), f"{name} is out of order"
        )
        return found

    with file.reading("does not fit its manifest"):
        sizes = [part["nodes"] for part in manifest["parts"]]
        require(sum(sizes) == manifest["nodes"], "the parts' nodes do not add up to the graph's")
        require(sum(sizes) <= MOST_NODES, f"the graph has over {MOST_NODES:,} nodes")
        starts = np.cumsum([0, *sizes], dtype=np.int64)
        nodes, halo = ids("nodes", starts[-1], own, rising=1), ids("halo", starts[-1], rising=1)
        require(not ((halo >= starts[rank]) & (halo < starts[rank + 1])).any(), "its halo has its own nodes")
        count = len(sources := ids("sources", own + len(halo)))
        offsets, kinds = ids("offsets", count + 1, own + 1, rising=0), ids("kinds", REPEATED + 1, count)
        require((offsets[0], offsets[-1]) == (0, count), "its offsets do not cover its edges")
        edges = ids("edges", manifest["edges"], count)
        require(edges.dtype.kind == "i", "edges cannot hold -1, the id of an added loop")
        for name, array in arrays.items():
            rows = own if name.startswith(NODE) else count if name.startswith(EDGE) else None
            require(rows is None or array.shape[:1] == (rows,), f"{name} has the shape {array.shape}")
        ndata, edata = (
            {name.removeprefix(home): array for name, array in arrays.items() if name.startswith(home)}
            for home in (NODE, EDGE)
        )
        index = index_type(count + own, own + len(halo))  # with room for a loop at each node
        structure = halo.astype(np.int64), offsets.astype(index), sources.astype(index)
        return Shard(manifest, starts, *structure, kinds, nodes, edges, ndata, edata)

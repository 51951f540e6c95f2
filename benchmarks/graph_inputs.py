"""The workloads' graphs: `nodes`, and `src` and `dst` sorted by destination, with a loop on every node."""

from collections.abc import Callable
from functools import cache

import numpy as np

from benchmarks.workload import Arrays, Source, generator

NODES, EDGES = 170_000, 2_300_000

Edges = Callable[[Source], Arrays]


def _distinct(nodes: int, src: np.ndarray, dst: np.ndarray) -> np.ndarray:
    """The sorted keys `dst * nodes + src` of the distinct edges that are not loops."""
    keys = np.sort((dst.astype(np.int64) * nodes + src)[src != dst])
    return keys[np.diff(keys, prepend=-1) != 0]


def _with_loops(nodes: int, keys: np.ndarray) -> Arrays:
    dst, src = np.divmod(np.sort(np.concatenate([keys, np.arange(nodes) * (nodes + 1)])), nodes)
    return {"nodes": np.array(nodes), "src": src, "dst": dst}


@cache
def power_law(source: Source, nodes: int = NODES, edges: int = EDGES) -> Arrays:
    """Distinct edges whose ends are both drawn in proportion to a node's rank to the power -0.65."""
    nodes, edges, random = source.size(nodes), source.size(edges), np.random.RandomState(0)
    popularity = random.permutation(np.arange(1, nodes + 1) ** -0.65)
    ends = random.choice(nodes, (2, edges), p=popularity / popularity.sum())
    return _with_loops(nodes, random.permutation(_distinct(nodes, *ends))[: edges - nodes])


@cache
def hub(source: Source) -> Arrays:
    """As many nodes and edges, of which 90% end at one node. That takes parallel edges."""
    nodes, edges, random = source.size(NODES), source.size(EDGES), generator("hub")
    src, dst = random.randint(nodes, size=(2, edges - nodes))
    dst[: edges * 9 // 10] = nodes // 2
    return _with_loops(nodes, dst * nodes + src)


def published(name: str, source: Source) -> Arrays:
    """The distinct edges of graphs/NAME.npz."""
    with np.load(source.path(f"graphs/{name}.npz")) as file:
        src, dst = file["src"], file["dst"]
    nodes = int(max(src.max(), dst.max())) + 1
    return _with_loops(nodes, _distinct(nodes, src, dst))


def citations(name: str, source: Source) -> Arrays:
    """A published graph with its features `x`, and the nodes `train` with their `label`."""
    from scipy.sparse import csr_array

    with np.load(source.path(f"graphs/{name}.npz")) as file:
        x = csr_array((file["x_data"], file["x_indices"], file["x_indptr"]), tuple(file["x_shape"])).toarray()
        # Faint features would give all attention scores one sign, and leave a gradient of pure rounding.
        x /= x.std()
        train = np.flatnonzero(file["train_mask"])
        return {**published(name, source), "x": x, "train": train, "label": file["label"][train]}

"""The Planetoid form of Cora, Citeseer and Pubmed: the files `ind.<name>.<part>`."""

import re

import numpy as np

from nervure.io._files import File, quoted
from nervure.io._graph_data import (
    MASKS,
    GraphData,
    Options,
    checked_floats,
    checked_indices,
    densified,
    zero_features,
)
from nervure.io._pickles import Call, as_array, as_integers, read_pickle
from nervure.io._table import first

NAME = re.compile(r"(ind\..+?)\.(?:x|y|tx|ty|allx|ally|graph|test\.index)")
_VALIDATION_NODES = 500
_DAMAGED = "is not a whole Planetoid file"


def read_planetoid(file: File, options: Options) -> GraphData:
    """Read the set to which `file` belongs. Edges go both ways, sorted, without loops or repeats."""
    data, listed = read_as_listed(file)
    src, dst, nodes = data.src, data.dst, len(listed)
    pairs = np.concatenate([src * nodes + dst, dst * nodes + src])
    data.src, data.dst = np.divmod(np.unique(pairs[np.tile(src != dst, 2)]), nodes)
    return data


def read_as_listed(file: File) -> tuple[GraphData, np.ndarray]:
    """The set with the edges that its lists of neighbours give, and the nodes (N,) in the lists' order."""
    prefix = NAME.sub(r"\1", file.name)

    def part(name: str) -> File:
        if (found := file.sibling(f"{prefix}.{name}")) is None:
            raise file.error(f"needs {prefix}.{name} in the same folder")
        return found

    allx, tx, y, ally, ty = (_read_matrix(part(name)) for name in ("allx", "tx", "y", "ally", "ty"))
    listed, src, dst = _read_neighbours(part("graph"))
    nodes = len(listed)
    test = _read_test_nodes(part("test.index"), len(allx), nodes)
    rows_agree = len(y) <= len(ally) == len(allx) <= nodes and len(tx) == len(ty) == len(test)
    if not rows_agree or allx.shape[1] != tx.shape[1] or not 0 < ally.shape[1] == ty.shape[1] <= ally.size:
        shapes = f"allx {allx.shape}, ally {ally.shape}, y {y.shape}, tx {tx.shape}, ty {ty.shape}"
        raise file.error(f"the parts of {prefix} disagree: {shapes}, {len(test):,} test nodes of {nodes:,}")

    # Citeseer's test.index has gaps: those nodes keep zero features and no label, and are in no mask.
    features = zero_features(file, nodes, allx.shape[1])
    label = np.full(nodes, -1, np.int64)
    for rows, x, one_hot in ((slice(len(allx)), allx, ally), (test, tx, ty)):
        features[rows] = x
        label[rows] = np.where(one_hot.any(axis=1), one_hot.argmax(axis=1), -1)
    ids = np.arange(nodes, dtype=np.int64)
    parts = ids[: len(y)], ids[len(y) : min(len(y) + _VALIDATION_NODES, len(allx))], test
    masks = {name: np.isin(ids, members) for name, members in zip(MASKS, parts, strict=True)}
    data = GraphData(src, dst, {"id": ids, "feat": features, **masks})
    data.set_labels(label, list(map(str, range(ally.shape[1]))))
    return data, listed


def _read_matrix(file: File) -> np.ndarray:
    with file.reading(_DAMAGED):
        matrix = read_pickle(file, file.read_bytes())
        if isinstance(matrix, Call) and matrix.name.startswith("csr_"):
            data, indices, indptr = (as_array(matrix.state[name]) for name in ("data", "indices", "indptr"))
            return densified(file, "", data, indices, indptr, as_integers(matrix.state["_shape"]))
        values = as_array(matrix)
    if values.ndim != 2:
        raise file.error(f"holds an array of shape {values.shape}, not a matrix")
    return checked_floats(file, "the matrix", values)


def _read_neighbours(file: File) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes and the edges, from a dict that lists the neighbours of every node."""
    data = file.read_bytes()
    with file.reading(_DAMAGED):
        neighbours = read_pickle(file, data)
        if not isinstance(neighbours, dict):
            raise ValueError("expected a dict of lists")
        degrees = [len(row) for row in neighbours.values()]
        if sum(degrees) > len(data):
            raise ValueError(f"it claims {sum(degrees):,} edges in {len(data):,} bytes")
        keys = as_integers(list(neighbours))
        dst = as_integers([node for row in neighbours.values() for node in row])
    src = np.repeat(checked_indices(file, "node", keys, len(keys)), degrees)
    return keys, src, checked_indices(file, "neighbour", dst, len(keys))


def _read_test_nodes(file: File, start: int, stop: int) -> np.ndarray:
    nodes = []
    for number, line in enumerate(map(str.strip, file.read_text().split("\n")), 1):
        if not line:
            continue
        if not (re.fullmatch("[0-9]{1,18}", line) and start <= int(line) < stop):
            raise file.error(f"line {number}: {quoted(line)} is not a test node from {start} to {stop - 1}")
        nodes.append(int(line))
    values, counts = np.unique(nodes, return_counts=True)
    if len(values) < len(nodes):
        raise file.error(f"names node {values[first(counts > 1)]} more than once")
    return np.array(nodes, np.int64)

"""What every graph reader returns and takes, and the checks of formats that number their nodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nervure.io._files import File
from nervure.io._table import first

MAX_NODES = 2**31 - 1
MAX_BARE_NODES = 10_000_000
MASKS = ("train_mask", "val_mask", "test_mask")


@dataclass
class GraphData:
    """Edges (E,) between nodes numbered from 0, with their arrays. `ndata["id"]` gives the node count."""

    src: np.ndarray
    dst: np.ndarray
    ndata: dict[str, np.ndarray]
    edata: dict[str, np.ndarray] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    batch: tuple[np.ndarray, np.ndarray] | None = None  # the node and edge counts (B,) of several graphs

    def set_labels(self, label: np.ndarray, class_names: list[str]) -> None:
        self.ndata["label"] = label
        self.metadata["class_names"] = class_names

    def set_graph_labels(self, labels: np.ndarray, class_names: list[str]) -> None:
        self.metadata |= {"graph_labels": labels, "class_names": class_names}


@dataclass(frozen=True)
class Options:
    """The options of `read_graph` that settle an ambiguous table."""

    header: bool | None = None
    weight: str | int | None = None
    string_ids: bool = False
    label: str | None = None
    features: Sequence[str] | None = None
    unlabelled: str | None = None
    triples: bool | None = None
    mmap: bool = False


def check_node_count(file: File, nodes: int, mentioned: int) -> None:
    """Refuse a count that is out of proportion to the `mentioned` nodes that the file can describe."""
    limit = min(mentioned + MAX_BARE_NODES, MAX_NODES)
    if not 0 <= nodes <= limit:
        raise file.error(
            f"claims {nodes:,} nodes, but the limit for what it holds is {limit:,}; "
            "for ids with large gaps, use an edge list"
        )


def checked_indices(file: File, name: str, values: np.ndarray, size: int) -> np.ndarray:
    """`values` as int64 (K,), all in [0, size)."""
    if values.ndim != 1 or (values.size and values.dtype.kind not in "iu"):
        raise file.error(f"{name} must be 1-D integers, got {values.dtype} of shape {values.shape}")
    if values.size and (values.min() < 0 or values.max() >= size):
        at = first((values < 0) | (values >= size))
        raise file.error(f"{name}[{at}] is {values[at]}, outside the range 0 to {size - 1}")
    return values.astype(np.int64, copy=False)


def checked_floats(file: File, name: str, values: np.ndarray) -> np.ndarray:
    """`values` as finite float32."""
    if values.dtype.kind not in "biuf":
        raise file.error(f"{name} must be real numbers, got {values.dtype}")
    with np.errstate(over="ignore"):
        floats = np.ascontiguousarray(values, np.float32)
    if not np.isfinite(floats).all():
        at = np.unravel_index(first(~np.isfinite(floats)), floats.shape)
        raise file.error(f"{name}[{', '.join(map(str, at))}] is {values[at]}, not a finite float32 number")
    return floats


def checked_features(file: File, name: str, x: np.ndarray) -> np.ndarray:
    """Features as finite float32 (N, F). A memory map is not read, so it keeps its dtype and its values."""
    if x.ndim not in (1, 2):
        raise file.error(f"the features must have shape (N, F), got {x.shape}")
    x = x if x.ndim == 2 else x[:, None]
    if isinstance(x, np.memmap) and x.dtype.kind in "biuf":
        return x
    file.check_fits(f"a float32 feature matrix of shape {x.shape}", 4 * x.size)
    return checked_floats(file, name, x)


def zero_features(file: File, rows: int, width: int) -> np.ndarray:
    """A float32 matrix (rows, width), if memory allows."""
    file.check_fits(f"a dense feature matrix of {rows:,} x {width:,}", 4 * max(rows, 1) * width)
    return np.zeros((rows, width), np.float32)


def side_by_side(file: File, parts: list[np.ndarray]) -> np.ndarray:
    """Matrices (R, ...) as one of float32, if memory allows."""
    features = zero_features(file, len(parts[0]), sum(part.shape[1] for part in parts))
    return np.concatenate(parts, axis=1, out=features)


def densified(
    file: File, name: str, data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, shape: np.ndarray
) -> np.ndarray:
    """The dense float32 form of a CSR matrix whose parts are not trusted."""
    if shape.shape != (2,) or shape.dtype.kind not in "iu" or shape.min() < 0:
        raise file.error(f"{name}shape must be two sizes, got {shape.ravel()[:4].tolist()}")
    rows, width = shape.tolist()
    indices = checked_indices(file, f"{name}indices", indices, width)
    indptr = checked_indices(file, f"{name}indptr", indptr, len(indices) + 1)
    counts = np.diff(indptr)
    if (
        len(indptr) != rows + 1
        or data.shape != indices.shape
        or counts.sum() != data.size
        or (counts < 0).any()
    ):
        raise file.error(f"{name}indptr does not divide {data.size:,} stored values into {rows:,} rows")
    dense = zero_features(file, rows, width)
    places = np.repeat(np.arange(rows) * width, counts) + indices
    with np.errstate(over="ignore"):
        np.add.at(dense.reshape(-1), places, checked_floats(file, f"{name}data", data))
    checked_floats(file, f"{name}data", dense.reshape(-1)[places])  # repeated entries add up
    return dense

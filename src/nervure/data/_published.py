"""What the ready-made data sets share: their framework, their raw files and their ways to give items."""

import operator
import os
import warnings
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np

from nervure._frameworks import named
from nervure._op import Array
from nervure.data._dataset import DGLBuiltinDataset, Transform
from nervure.data._download import PathLike
from nervure.errors import FileError, MissingExtraError
from nervure.graph import Graph, graph
from nervure.io import load_graphs, save_graphs
from nervure.io._files import File

Arrays = Mapping[str, np.ndarray]


class Published(DGLBuiltinDataset):
    """A list of graphs, `self.graphs`, with arrays of `framework`: "numpy", "nervure" or "torch"."""

    _default_framework = "numpy"
    graphs: list[Graph]

    def __init__(
        self, name: str, url: str | None, raw_dir: PathLike | None, force_reload: bool, verbose: bool,
        transform: Transform, framework: str | None, hash_key: Any = (),
    ) -> None:  # fmt: skip
        self._framework = named(framework or self._default_framework).NAME
        raw_dir = None if raw_dir is None else os.path.expanduser(raw_dir)
        super().__init__(name, url, raw_dir, hash_key, force_reload, verbose, transform)
        if verbose:
            print(f"{self.name}: {self._summary()}")

    def _download(self) -> None:
        if self.url is not None:  # otherwise no folder is needed
            super()._download()

    def _summary(self) -> str:
        return f"{len(self):,} graphs"

    def _adopted(self, g: Graph) -> Graph:
        """A graph that was just built, as the class that this data set gives."""
        return g

    def _array(self, values: Any, dtype: Any = None) -> Array:
        return named(self._framework).from_numpy(np.asarray(values, dtype))

    def _graph(
        self, src: np.ndarray, dst: np.ndarray, nodes: int, ndata: Arrays, edata: Arrays | None = None,
        idtype: str = "int64",
    ) -> Graph:  # fmt: skip
        g = graph((src, dst), num_nodes=int(nodes), idtype=idtype, framework=self._framework)
        for store, arrays in ((g.ndata, ndata), (g.edata, edata or {})):
            store.update({name: self._array(values) for name, values in arrays.items()})
        return self._adopted(g)

    def _parts(
        self, src: np.ndarray, dst: np.ndarray, graph_of: np.ndarray, ndata: Arrays, edata: Arrays
    ) -> list[Graph]:
        """The subgraph on each value of `graph_of` (N,) from 0, with edges by source and `_ID`s."""
        nodes, sizes = np.argsort(graph_of, kind="stable"), np.bincount(graph_of)
        place = np.argsort(nodes)
        inner = np.flatnonzero(graph_of[src] == graph_of[dst])
        edges = inner[np.argsort(place[src[inner]], kind="stable")]
        local = place - (np.cumsum(sizes) - sizes)[graph_of]
        cuts = np.cumsum(np.bincount(graph_of[src[edges]], minlength=len(sizes)))
        return [
            self._graph(
                local[src[e]], local[dst[e]], len(n), rows(ndata, n) | {"_ID": n}, rows(edata, e) | {"_ID": e}
            )
            for n, e in zip(np.split(nodes, np.cumsum(sizes)[:-1]), np.split(edges, cuts[:-1]), strict=True)
        ]

    def _raw(self, *names: str) -> File:
        """A file in `raw_path`, which must be there."""
        file = File.at(os.path.join(self.raw_path, *names))
        if not file.is_file():
            raise file.error(
                f"is missing; unpack {self.url} in {self.raw_path}, or delete that folder to fetch it again"
            )
        return file

    def _library(self, name: str) -> Any:
        try:
            return import_module(name)
        except ImportError as error:
            raise MissingExtraError(
                f"{type(self).__name__} needs {name}: pip install 'nervure[io]'"
            ) from error

    def _place(self, idx: Any) -> int:
        """An index from 0. Past the end it is Python's own error, which also ends a `for` loop."""
        place = operator.index(idx)
        if not -len(self) <= place < len(self):
            raise IndexError(f"{self.name} has {len(self):,} graph(s), so it has no item {place}.")
        return place % len(self)

    def _transformed(self, g: Graph) -> Any:
        return g if self._transform is None else self._transform(g)

    def __getitem__(self, idx: Any) -> Any:
        return self._transformed(self.graphs[self._place(idx)])

    def __len__(self) -> int:
        return len(self.graphs)


class OneGraph(Published):
    """A set of one graph. If it is slow to build, `_cache` names the file that DGL keeps it in too."""

    _cache: str | None = None

    def _summary(self) -> str:
        return f"{self.graphs[0].num_nodes():,} nodes, {self.graphs[0].num_edges():,} edges"

    def has_cache(self) -> bool:
        return self._cache is not None and File.at(self.save_path).child(self._cache).is_file()

    def save(self) -> None:
        if self._cache is not None:
            save_cache(os.path.join(self.save_path, self._cache), self.graphs[0])

    def load(self) -> None:
        [g], _ = load_graphs(os.path.join(self.save_path, str(self._cache)), framework=self._framework)
        for frame in g._node_frames:
            frame.update({name: frame[name] != 0 for name in frame if name.endswith("_mask")})
        self.graphs = [self._adopted(g)]


def save_cache(path: str, g: Graph) -> None:
    """A folder that cannot be written, such as a shared one, is no reason to fail."""
    try:
        save_graphs(path, g)
    except FileError as error:
        warnings.warn(f"{error}; the data set will be built again next time", stacklevel=2)


def rows(arrays: Arrays, ids: np.ndarray | slice) -> dict[str, np.ndarray]:
    return {name: values[ids] for name, values in arrays.items()}


def check_rows(file: File, count: int, what: str, **arrays: np.ndarray) -> None:
    for name, values in arrays.items():
        if values.shape[:1] != (count,) or values.dtype.kind not in "biuf":
            raise file.error(
                f"{name} is {values.dtype} of shape {values.shape}, but there are {count:,} {what}"
            )


def adjacency_order(
    listed: np.ndarray, src: np.ndarray, dst: np.ndarray, *, directed: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct edges as NetworkX lists them: by their source's place in `listed`, then as first given."""
    if not directed:
        src, dst = np.stack([src, dst], axis=1).ravel(), np.stack([dst, src], axis=1).ravel()
    kept = np.sort(np.unique(src * len(listed) + dst, return_index=True)[1])
    kept = kept[np.argsort(np.argsort(listed)[src[kept]], kind="stable")]
    return src[kept], dst[kept]


def in_bands(g: Graph) -> Graph:
    """Nodes in reverse Cuthill-McKee order and edges by destination, as DGL numbers several sets."""
    from nervure.graph import reorder_graph

    return reorder_graph(g, "rcmk", "dst", store_ids=False)

"""`CSVDataset`: graphs of any types from tables of nodes, edges and graphs."""

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from nervure.data._csv_tables import Entry, read_meta, read_table, typed_columns
from nervure.data._dataset import Transform
from nervure.data._download import PathLike
from nervure.data._published import Published, rows
from nervure.data._splits import Subset
from nervure.errors import ArgumentError
from nervure.io._checkpoint import to_host
from nervure.io._files import File, quoted
from nervure.io._ids import Lookup, locate_ends, positions, read_ids, read_unique_ids
from nervure.io._table import STRING, first, key
from nervure.io._text_table import TextTable

Parser = Callable[[Any], Mapping[str, Any]]


class _Rows(NamedTuple):
    """A table, the columns of its ids and of its graph ids, and its features."""

    table: TextTable
    ids: list[int]
    graph_id: int | None
    data: dict[str, np.ndarray]

    def graphs(self, known: np.ndarray, where: str) -> np.ndarray:
        """Each row's index (R,) among the `known` graph ids."""
        if self.graph_id is None:
            if len(known) != 1:
                raise self.table.file.error(
                    f"needs a column of graph ids, as there are {len(known):,} graphs"
                )
            return np.zeros(len(self.table), np.int64)
        ids, codes = read_ids(self.table, [self.graph_id], strings=known.dtype == STRING, mixed=True)
        found = positions(known, ids)[codes[:, 0]]
        if (found < 0).any():
            raise self.table.error(first(found < 0), self.graph_id, f"is not a graph in {where}")
        return found


class _Nodes:
    """One type's nodes, ordered by graph and then by id."""

    def __init__(self, source: _Rows, graph_of: np.ndarray, count: int) -> None:
        ids, codes = read_ids(source.table, source.ids, strings=False, mixed=True)
        by_id = np.argsort(ids)
        self.source, self.known = source, Lookup(ids[by_id])
        keys = graph_of * len(ids) + np.argsort(by_id)[codes[:, 0]]
        self.order = np.argsort(keys, kind="stable")
        self.keys = keys[self.order]
        if (again := self.keys[1:] == self.keys[:-1]).any():
            earlier, row = self.order[first(again) :][:2]
            cause = f"repeats the id of {source.table.place(earlier)}; give each node one row"
            raise source.table.error(row, source.ids[0], cause)
        self.starts = np.searchsorted(self.keys, np.arange(count + 1) * len(ids))

    def numbers(self, edges: TextTable, column: int, graph_of: np.ndarray) -> np.ndarray:
        """The number, within its graph, of the node in each cell of a column."""
        ends = locate_ends(edges, [column], self.known, self.source.table)[:, 0]
        keys = graph_of * len(self.known.ids) + ends
        places = np.searchsorted(self.keys, keys)
        if (bad := self.keys.take(places, mode="clip") != keys).any():
            raise edges.error(first(bad), column, "is not a node of this row's graph")
        return places - self.starts[graph_of]


class CSVDataset(Published):
    """The graphs that the `meta.yaml` in the folder `data_path` describes.

    Nodes are numbered in sorted order of their ids, and edges keep the order of their file. Other columns
    are features: int64, float32 or bool, or a vector in each cell, as in "1.0,2.0". An item is a graph, or
    with a table of graphs, the graph and its one feature or a dict of them.

    A parser replaces that reading of features. It takes them as a pandas data frame and gives a dict of
    arrays. `ndata_parser` and `edata_parser` may also be dicts by type. The files are read every time.
    """

    def __init__(
        self, data_path: PathLike, force_reload: bool = False, verbose: bool = True,
        ndata_parser: Parser | Mapping[str, Parser] | None = None,
        edata_parser: Parser | Mapping[tuple[str, str, str], Parser] | None = None,
        gdata_parser: Parser | None = None, transform: Transform = None, *, framework: str | None = None,
    ) -> None:  # fmt: skip
        self.ndata_parser, self.edata_parser, self.gdata_parser = ndata_parser, edata_parser, gdata_parser
        self._meta = read_meta(File.at(os.path.join(data_path, "meta.yaml")), self._library("yaml"))
        super().__init__(
            self._meta["dataset_name"], None, data_path, force_reload, verbose, transform, framework
        )

    def _rows(self, entry: Entry, fields: list[str], parser: Any, kind: Any = None) -> _Rows:
        table, ids = read_table(os.fspath(self.raw_dir), entry, self._meta["separator"], fields)
        graph_id = next(iter(table.find({key(entry["graph_id_field"])})), None)
        columns = [i for i in range(len(table.columns)) if i != graph_id and i not in ids]
        parser = parser.get(kind) if isinstance(parser, Mapping) else parser
        data: Mapping[str, Any] = typed_columns(table, columns, vectors=parser is None)
        if parser is not None:
            data = parser(self._library("pandas").DataFrame(data, range(len(table))))
        if not isinstance(data, Mapping):
            raise ArgumentError(
                f"the parser of {table.file} gave {type(data).__name__}. Return a dict of arrays."
            )
        arrays = {name: to_host(values) for name, values in data.items()}
        for name, x in arrays.items():
            if x.shape[:1] != (len(table),) or x.dtype.kind not in "biuf":
                raise ArgumentError(
                    f"the parser of {table.file} gave {quoted(name)} as {x.dtype} of shape {x.shape}. "
                    f"Give numbers, with a row for each of the {len(table):,} in the file."
                )
            arrays[name] = x.astype(np.float32 if x.dtype == np.float64 else x.dtype)
        return _Rows(table, ids, graph_id, arrays)

    def _graph_ids(self, nodes: _Rows) -> tuple[np.ndarray, str]:
        """The ids of the graphs in order, and the file that lists them."""
        self.data = {}
        for entry in self._meta["graph_data"]:
            listed = self._rows(entry, ["graph_id_field"], self.gdata_parser)
            if not len(listed.table):
                raise listed.table.file.error("holds no graphs")
            self.data = {name: self._array(x.reshape(len(x), -1)) for name, x in listed.data.items()}
            if len(self.data) == 1:
                [self.labels] = self.data.values()
            ids = read_unique_ids(listed.table, listed.ids[0], strings=False, mixed=True)
            return ids, quoted(entry["file_name"])
        if nodes.graph_id is None:
            return np.zeros(1, np.int64), quoted(nodes.table.file.name)
        ids, _ = read_ids(nodes.table, [nodes.graph_id], strings=False, mixed=True)
        return np.sort(ids), quoted(nodes.table.file.name)

    def process(self) -> None:
        from nervure.graph import heterograph

        tables = {
            entry["ntype"]: self._rows(entry, ["node_id_field"], self.ndata_parser, entry["ntype"])
            for entry in self._meta["node_data"]
        }
        known, where = self._graph_ids(next(iter(tables.values())))
        nodes = {ntype: _Nodes(each, each.graphs(known, where), len(known)) for ntype, each in tables.items()}
        edges = {}
        for entry in self._meta["edge_data"]:
            etype = tuple(entry["etype"])
            source = self._rows(entry, ["src_id_field", "dst_id_field"], self.edata_parser, etype)
            graph_of = source.graphs(known, where)
            ends = [
                nodes[t].numbers(source.table, i, graph_of)
                for t, i in zip(etype[::2], source.ids, strict=True)
            ]
            cuts = np.cumsum(np.bincount(graph_of, minlength=len(known)))[:-1]
            edges[etype] = ends, source.data, np.split(np.argsort(graph_of, kind="stable"), cuts)

        self.graphs = []
        for i in range(len(known)):
            members = {
                ntype: each.order[each.starts[i] : each.starts[i + 1]] for ntype, each in nodes.items()
            }
            pairs = {etype: (src[parts[i]], dst[parts[i]]) for etype, ((src, dst), _, parts) in edges.items()}
            g = heterograph(pairs, {t: len(ids) for t, ids in members.items()}, framework=self._framework)
            stores = [(g.nodes[t].data, rows(nodes[t].source.data, ids)) for t, ids in members.items()]
            stores += [(g.edges[t].data, rows(data, parts[i])) for t, (_, data, parts) in edges.items()]
            for store, arrays in stores:
                store.update({name: self._array(x) for name, x in arrays.items()})
            self.graphs.append(self._adopted(g))

    def __getitem__(self, idx: Any) -> Any:
        if getattr(idx, "ndim", 0) == 1:
            return Subset(self, idx)
        g, place = super().__getitem__(idx), self._place(idx)
        if not self.data:
            return g
        if len(self.data) == 1:
            return g, self.labels[place]
        return g, {name: x[place] for name, x in self.data.items()}

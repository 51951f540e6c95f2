"""Parsing DGL's `.bin` files, version 2, into checked arrays."""

import struct
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nervure.io._bin_stream import Reader
from nervure.io._files import File

FILE_MARK, GRAPH_MARK, META_MARK = 0xDD2E4FF046B4A13F, 0xDD589FBE35224ABF, 0xDD3C5FFE20046ABF
RELATION_MARK, COO_MARK, CSR_MARK = 0xDD2E60F0F6B4A127, 0xDD61FFD305DFF127, 0xDD6CD31205DFF127
VERSION, KIND, HEADER_SIZE = 2, 2, 4096
FORMATS = {"coo": 1, "csr": 2, "csc": 4}
IS_MASK = 1 << 32  # without it, a format word is the number of one format
_THREE_WORDS = struct.Struct("<3Q")
_MOST_NODES = 2**40


class Edges(NamedTuple):
    """One relation's ends (E,) in edge-id order, and the node counts that they lie below."""

    src: np.ndarray
    dst: np.ndarray
    num_src: int
    num_dst: int

    def reversed(self) -> "Edges":
        return Edges(self.dst, self.src, self.num_dst, self.num_src)


class StoredGraph(NamedTuple):
    """A graph in the order of its file. Its arrays may be views of the file."""

    ntypes: list[str]
    counts: list[int]
    ndata: list[dict[str, np.ndarray]]
    etypes: list[tuple[str, str, str]]
    edges: list[Edges]
    edata: list[dict[str, np.ndarray]]


class BinFile(Reader):
    """An open file whose header, labels and index are checked. Graphs are parsed on demand."""

    def __init__(self, file: File, *, mmap: bool = False) -> None:
        with file.reading("cannot be read"):
            if (mmap or file.is_plain) and file.fs.size(file.path):
                with file.on_disk() as whole:
                    data: np.ndarray = np.memmap(whole, np.uint8, "r")
            else:
                data = np.frombuffer(file.read_bytes(), "u1")
        super().__init__(file, data)
        self._metas: dict[bytes, tuple[int, list[tuple[int, int]]]] = {}
        if not FILE_MARK.to_bytes(8, "little").startswith(self.bytes[:8]):
            raise file.error("is not a DGL graph file, or is damaged: it lacks the mark that starts one")
        _, version, kind = self.unpack(_THREE_WORDS)
        if version == 1:
            raise file.error(
                "has format version 1, from DGL 0.4 or earlier, which is not read; "
                "load it with DGL 0.5 to 2.4 and save it again"
            )
        if (version, kind) != (VERSION, KIND):
            raise self.damaged(
                f"its format version is {version} of kind {kind}, and only 2 of kind 2 is known"
            )
        count = self.word()
        self.skip(HEADER_SIZE - self.at)
        first = self.word()
        self.labels = self.named()
        start, size = self.at, 8 + 8 * count
        self.skip(size + 16)  # the index, which ends the file, must fit
        stop = self.at = self.end - size - 16
        self.expect(size, "the length of its index")
        self.offsets = [*self.words(), stop]
        self.expect(size, "the length of its index")
        rising = all(a < b for a, b in pairwise(self.offsets))
        if len(self.offsets) != count + 1 or not rising or not first == start == self.offsets[0]:
            raise self.damaged(f"its index does not locate {count:,} graphs")

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def graphs(self, places: Sequence[int]) -> Iterator[StoredGraph]:
        """The graphs at these places, which are below `len(self)`."""
        self.file.check_fits(
            "what is asked for", sum(self.offsets[i + 1] - self.offsets[i] for i in places), share=1
        )
        return map(self.graph, places)

    def graph(self, place: int) -> StoredGraph:
        self.at, self.end = self.offsets[place : place + 2]
        self.expect(GRAPH_MARK, "the mark of a graph")
        types, ends = self._meta()
        self.expect(len(ends), "the number of relations")
        edges = [self._relation() for _ in ends]
        counts = self.words()
        if len(counts) != types or not ends or max(counts) > _MOST_NODES:
            raise self.damaged("the node counts are wrong")
        if any(each[2:] != (counts[src], counts[dst]) for each, (src, dst) in zip(edges, ends, strict=True)):
            raise self.damaged("a relation and its node types disagree on the number of nodes")
        if len({each.src.dtype for each in edges}) > 1 or max(counts) >> 8 * edges[0].src.itemsize - 1:
            raise self.damaged("the type of the ids is wrong")
        ndata, edata = self._features(counts), self._features([len(each.src) for each in edges])
        ntypes, names = self._names(types), self._names(len(ends))
        etypes = [(ntypes[src], name, ntypes[dst]) for name, (src, dst) in zip(names, ends, strict=True)]
        if len(set(ntypes)) < len(ntypes) or len(set(etypes)) < len(etypes):
            raise self.damaged("two types have the same name")
        if self.at != self.end:
            raise self.damaged("a graph ends before the next part starts")
        return StoredGraph(ntypes, counts, ndata, etypes, edges, edata)

    def _features(self, counts: list[int]) -> list[dict[str, np.ndarray]]:
        self.expect(len(counts), "the number of feature tables")
        return [self.named(rows) for rows in counts]

    def _names(self, count: int) -> list[str]:
        self.expect(count, "the number of type names")
        return [self.string() for _ in range(count)]

    def _meta(self) -> tuple[int, list[tuple[int, int]]]:
        """The number of node types, and each relation's two. The same few recur all through a file."""
        start = self.at
        for stored, known in self._metas.items():
            if self.bytes[start : start + len(stored)] == stored:
                self.skip(len(stored))
                return known
        self.expect(META_MARK, "the mark of a graph's types")
        src, dst, rows, columns = self._csr()
        if rows != columns:
            raise self.damaged("the number of node types is wrong")
        found = rows, list(zip(src.tolist(), dst.tolist(), strict=True))
        if len(self._metas) < 4:
            self._metas[bytes(self.bytes[start : self.at])] = found
        return found

    def _relation(self) -> Edges:
        mark, stored, _ = self.unpack(_THREE_WORDS)
        mask = stored - IS_MASK if stored >= IS_MASK else {1: 1, 2: 2, 3: 4}.get(stored, 0)
        if mark != RELATION_MARK or not 0 < mask <= sum(FORMATS.values()):
            raise self.damaged("a relation's header is wrong")
        forms = []
        for name, bit in FORMATS.items():
            if mask & bit:
                self._meta()
                edges = self._coo() if name == "coo" else self._csr()
                forms.append(edges.reversed() if name == "csc" else edges)
        return forms[0]

    def _matrix(self, mark: int, flags: int) -> tuple[int, int, np.ndarray, np.ndarray, np.ndarray]:
        found, columns, rows = self.unpack(_THREE_WORDS)
        if found != mark:
            raise self.damaged("the mark of a list of edges is wrong")
        parts = first, second, eids = self.array(), self.array(), self.array()
        self.skip(flags)
        if first.dtype != second.dtype or any(
            x.ndim != 1 or x.dtype.str not in ("<i4", "<i8") for x in parts
        ):
            raise self.damaged("ids are not flat arrays of int32 or int64")
        return rows, columns, first, self._ids(second, columns), eids

    def _ids(self, ids: np.ndarray, count: int) -> np.ndarray:
        # Seen without a sign, a negative id is larger than any other.
        if len(ids) and ids.view(f"<u{ids.itemsize}").max() >= min(count, 1 << 8 * ids.itemsize - 1):
            bad = ids[(ids < 0) | (ids >= count)][0]
            raise self.damaged(f"it holds the id {bad} where ids run from 0 to {count - 1}")
        return ids

    def _coo(self) -> Edges:
        rows, columns, src, dst, eids = self._matrix(COO_MARK, 2)
        if len(src) != len(dst):
            raise self.damaged(f"it has {len(src):,} sources for {len(dst):,} destinations")
        return self._in_order(Edges(self._ids(src, rows), dst, rows, columns), eids)

    def _csr(self) -> Edges:
        rows, columns, ptr, dst, eids = self._matrix(CSR_MARK, 1)
        ptr = self._ids(ptr, len(dst) + 1)
        if len(ptr) != rows + 1 or ptr[0] or ptr[-1] != len(dst) or (np.diff(ptr) < 0).any():
            raise self.damaged(f"the offsets of {rows:,} rows do not divide {len(dst):,} edges")
        src = np.repeat(np.arange(rows, dtype=dst.dtype), np.diff(ptr))
        return self._in_order(Edges(src, dst, rows, columns), eids)

    def _in_order(self, edges: Edges, eids: np.ndarray) -> Edges:
        if not len(eids):
            return edges
        slots = np.full(len(edges.src), -1)
        slots[self._ids(eids, len(slots))] = np.arange(len(eids))
        if len(eids) != len(slots) or slots.min() < 0:
            raise self.damaged("the edge ids do not number each edge once")
        return edges._replace(src=edges.src[slots], dst=edges.dst[slots])

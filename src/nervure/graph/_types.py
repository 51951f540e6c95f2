"""A graph's node and edge types: their names, their numbers, and which sets of nodes each relation joins."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from nervure.errors import ArgumentError, DTypeError

Triple = tuple[str, str, str]
EdgeType = str | Triple | None

NID = EID = "_ID"
NTYPE = ETYPE = "_TYPE"
DEFAULT_TYPE = ("_N", "_E", "_N")


def check_triple(etype: Any) -> Triple:
    if not (isinstance(etype, tuple) and len(etype) == 3 and all(isinstance(name, str) for name in etype)):
        raise DTypeError(
            f"an edge type must be a tuple of three names, (source, edge, destination), got {etype!r}."
        )
    return etype


class Types(NamedTuple):
    """`ntypes` names each set of nodes. A block may have two of one name: sources, then destinations."""

    ntypes: tuple[str, ...]
    etypes: tuple[Triple, ...]
    ends: tuple[tuple[int, int], ...]
    src_sets: tuple[int, ...]
    dst_sets: tuple[int, ...]
    block: bool

    @staticmethod
    def numbered(
        ntypes: Sequence[str],
        names: Sequence[str],
        ends: Sequence[tuple[int, int]],
        sources: int | None = None,
    ) -> Types:
        """Types in the order given. With `sources` they are a block's, and that many sets are its sources."""
        sets, receiving = range(len(ntypes)), {dst for _, dst in ends}
        if sources is not None:
            sides = tuple(sets[:sources]), tuple(sets[sources:])
        elif any(src in receiving for src, _ in ends):
            sides = tuple(sets), tuple(sets)
        else:
            sides = tuple(i for i in sets if i not in receiving), tuple(sorted(receiving))
        etypes = tuple((ntypes[src], name, ntypes[dst]) for name, (src, dst) in zip(names, ends, strict=True))
        return Types(tuple(ntypes), etypes, tuple(ends), *sides, sources is not None)

    @staticmethod
    def of(
        etypes: Iterable[Triple], ntypes: Iterable[str] = (), block: bool = False, dsttypes: Any = None
    ) -> Types:
        """Types in sorted order. `ntypes` adds node types: to a block's sources only, given `dsttypes`."""
        etypes, ntypes = sorted(set(map(check_triple, etypes))), list(ntypes)
        src = {*ntypes, *(etype[0] for etype in etypes)}
        dst = {*(ntypes if dsttypes is None else dsttypes), *(etype[2] for etype in etypes)}
        if not etypes:
            raise ArgumentError("a graph needs at least one edge type, even if it has no edges.")
        if not all(isinstance(name, str) for name in src | dst):
            raise DTypeError(f"node types must be named by strings, got {[*(src | dst)]}.")
        names, first = ([*sorted(src), *sorted(dst)], len(src)) if block else (sorted(src | dst), 0)
        ends = [(names.index(etype[0]), names.index(etype[2], first)) for etype in etypes]
        return Types.numbered(names, [etype[1] for etype in etypes], ends, first if block else None)

    @property
    def names(self) -> list[str]:
        return [etype[1] for etype in self.etypes]

    def as_block(self) -> Types:
        """Every node type on both sides, and the relations in their order."""
        count = len(self.ntypes)
        return Types.numbered(self.ntypes * 2, self.names, [(u, v + count) for u, v in self.ends], count)

    def reversed(self) -> Types:
        return Types.numbered(self.ntypes, self.names, [(v, u) for u, v in self.ends])

    def only(self, relation: int) -> Types:
        """One relation, with its sources before its destinations."""
        (src, name, dst), (u, v) = self.etypes[relation], self.ends[relation]
        if u == v:
            return Types.numbered([src], [name], [(0, 0)])
        return Types.numbered([src, dst], [name], [(0, 1)], 1 if self.block else None)

    def sets(self, side: str) -> Sequence[int]:
        return self.src_sets if side == "src" else self.dst_sets if side else range(len(self.ntypes))

    def node_set(self, ntype: str | None, side: str = "") -> int:
        """A type's set of nodes, on the side "src" or "dst" if it matters. A name on both means sources."""
        sets = self.sets(side)
        if ntype is None and len(sets) == 1:
            return sets[0]
        if isinstance(ntype, str):
            for i in sets:
                if self.ntypes[i] == ntype:
                    return i
        known = ", ".join(dict.fromkeys(self.ntypes[i] for i in sets))
        kind = {"src": "source ", "dst": "destination ", "": ""}[side]
        if ntype is not None:
            raise ArgumentError(f"there is no node type {ntype!r}. The graph's {kind}types are: {known}.")
        if self.block and not side:
            raise ArgumentError(
                "a block has two sets of nodes. Use srcdata or dstdata, srcnodes or dstnodes."
            )
        raise ArgumentError(f"the graph has several {kind}node types. Name one of: {known}.")

    def relation(self, etype: EdgeType) -> int:
        """The number of the relation that a name, a triple or None stands for."""
        if etype is None and len(self.etypes) == 1:
            return 0
        found = [
            i
            for i, known in enumerate(self.etypes)
            if isinstance(etype, (str, tuple)) and etype in (known, known[1])
        ]
        if len(found) == 1:
            return found[0]
        listed = ", ".join(str(self.etypes[i]) for i in found or range(len(self.etypes)))
        if etype is None:
            raise ArgumentError(
                f"the graph has several edge types. Pass etype=, or use g[etype], with one of: {listed}."
            )
        if found:
            raise ArgumentError(f"several edge types are named {etype!r}. Give one of: {listed}.")
        raise ArgumentError(f"there is no edge type {etype!r}. The graph has: {listed}.")


PLAIN = Types.of([DEFAULT_TYPE])

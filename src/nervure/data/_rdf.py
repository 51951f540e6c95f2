"""RDF graphs whose entities of one type are to be classified. Each set has its own rules for types."""

import re
from collections import defaultdict
from typing import Any

import numpy as np

from nervure.data._dataset import Transform
from nervure.data._download import PathLike, dgl_url
from nervure.data._published import OneGraph
from nervure.io._files import File, quoted

Entity = tuple[str, str]  # a node type, and a name within it
_RENAMED = {"type": "rdftype", "rev-type": "rev-rdftype"}  # `type` is a method of PyTorch's modules


class RDFGraphDataset(OneGraph):
    """One graph of many types. Nodes of `predict_category` have `label`, `train_mask` and `test_mask`.

    A label is -1 outside both masks. `insert_reverse` adds every edge backwards, in a relation "rev-...".
    Nothing is printed while it is built, whatever `print_every` says.
    """

    predict_category: str
    _set: str
    _hidden: tuple[str, ...]  # the relations that give the labels away
    _entity_column = 0  # of the split's files

    def __init__(
        self, print_every: int = 10000, insert_reverse: bool = True, raw_dir: PathLike | None = None,
        force_reload: bool = False, verbose: bool = True, transform: Transform = None,
        *, framework: str | None = None,
    ) -> None:  # fmt: skip
        name, self._insert_reverse = f"{self._set}-hetero", insert_reverse
        self._cache = f"{name}_dgl_graph{'' if insert_reverse else '_one_way'}.bin"
        url = dgl_url(f"dataset/rdf/{name}.zip")
        super().__init__(name, url, raw_dir, force_reload, verbose, transform, framework)

    @property
    def num_classes(self) -> int:
        return int(self.graphs[0].nodes[self.predict_category].data["labels"].max()) + 1

    def _entity(self, text: str, kind: str) -> Entity | None:
        """The node for a term whose `kind` is "URIRef", "Literal" or "BNode", or None to leave it out."""
        raise NotImplementedError(f"{type(self).__name__} must define _entity.")

    def _relation(self, address: str) -> str | None:
        raise NotImplementedError(f"{type(self).__name__} must define _relation.")

    def _edge(self, head: Entity, address: str, tail: Entity) -> tuple[Entity, str | None, Entity]:
        return head, self._relation(address), tail

    def _triples(self, folder: File) -> list[tuple[Entity, str, Entity]]:
        rdflib, terms = self._library("rdflib"), []
        files = [file for file in folder.children() if file.path.endswith((".nt", ".n3"))]
        for file in files:
            with file.reading("is not a whole RDF file"):
                terms += rdflib.Graph().parse(data=file.read_bytes(), format=file.suffix[1:])
        triples = []
        with folder.reading("holds an address that is not of this set"):
            for subject, predicate, value in sorted(terms):
                head, tail = (self._entity(str(term), type(term).__name__) for term in (subject, value))
                if head and tail and str(predicate) not in self._hidden:
                    head, relation, tail = self._edge(head, str(predicate), tail)
                    if relation is not None:
                        triples.append((head, relation, tail))
        if not any(self.predict_category in (head[0], tail[0]) for head, _, tail in triples):
            raise folder.error(f"has no .nt or .n3 file of this set; unpack {self.url} there")
        return triples

    def process(self) -> None:
        from nervure.graph import heterograph

        splits = {"train_mask": self._raw("trainingSet.tsv"), "test_mask": self._raw("testSet.tsv")}
        triples = self._triples(splits["train_mask"].folder)
        if self._insert_reverse:
            triples += [(tail, f"rev-{relation}", head) for head, relation, tail in triples]
        nodes: defaultdict[str, list[int]] = defaultdict(list)  # each node's place among those of all types
        number: dict[Entity, int] = {}
        edges: defaultdict[tuple[str, str, str], list[Any]] = defaultdict(list)
        for eid, (head, relation, tail) in enumerate(triples):
            for entity in (head, tail):
                if entity not in number:
                    nodes[entity[0]].append(len(number))
                    number[entity] = len(nodes[entity[0]]) - 1
            edges[head[0], _RENAMED.get(relation, relation), tail[0]].append(
                (number[head], number[tail], eid)
            )
        columns = {etype: np.array(rows).T.copy() for etype, rows in edges.items()}
        counts = {ntype: len(ids) for ntype, ids in nodes.items()}
        g = heterograph({e: (x[0], x[1]) for e, x in columns.items()}, counts, framework=self._framework)
        for ntype, ids in nodes.items():
            g.nodes[ntype].data["_ID"] = self._array(ids)
        for etype, (_, _, eids) in columns.items():
            g.edges[etype].data["_ID"] = self._array(eids)
        labelled = self._labels(splits, number, counts[self.predict_category])
        g.nodes[self.predict_category].data.update({name: self._array(x) for name, x in labelled.items()})
        self.graphs = [self._adopted(g)]

    def _labels(
        self, splits: dict[str, File], number: dict[Entity, int], nodes: int
    ) -> dict[str, np.ndarray]:
        label, classes = np.full(nodes, -1), dict[str, int]()
        masks = {name: np.zeros(nodes, bool) for name in splits}
        for name, file in splits.items():
            for at, line in enumerate(map(str.strip, file.read_text().split("\n")), 1):
                if at == 1 or not line:
                    continue
                if len(cells := line.split("\t")) != 3:
                    raise file.error(f"line {at}: {quoted(line)} is not three cells separated by tabs")
                with file.reading(f"line {at} names no entity of this set"):
                    entity = self._entity(cells[self._entity_column], "URIRef")
                if entity in number and entity[0] == self.predict_category:  # others have no edge left
                    masks[name][number[entity]] = True
                    label[number[entity]] = classes.setdefault(cells[2], len(classes))
        return {**masks, "labels": label, "label": label}

    def load(self) -> None:
        super().load()
        data = self.graphs[0].nodes[self.predict_category].data
        data["label"] = data["labels"]  # early caches have only one of the two names


class AIFBDataset(RDFGraphDataset):
    """A research institute, whose people are classified by group."""

    _set, predict_category = "aifb", "Personen"
    _hidden = ("http://swrc.ontoware.org/ontology#employs", "http://swrc.ontoware.org/ontology#affiliation")

    def _entity(self, text: str, kind: str) -> Entity | None:
        if kind == "Literal":
            return "_Literal", text
        parts = text.split("/")
        return (parts[3], parts[5]) if text.startswith("http://www.aifb.uni-karlsruhe.de/") else None

    def _relation(self, address: str) -> str:
        return address.split("/")[3 if address.startswith("http://swrc.ontoware.org/") else -1]


class MUTAGDataset(RDFGraphDataset):
    """Molecules, classified as mutagenic or not. This is not the TU set of the same name."""

    _set, predict_category = "mutag", "d"
    _HOME = "http://dl-learner.org/carcinogenesis#"
    _hidden = (f"{_HOME}isMutagenic",)

    def _entity(self, text: str, kind: str) -> Entity | None:
        if kind == "Literal":
            return "_Literal", text
        name = text.removeprefix(self._HOME)
        typed = re.match("(d|bond)[0-9]", name)
        return None if name == text else (typed[1] if typed else "", name)

    def _edge(self, head: Entity, address: str, tail: Entity) -> tuple[Entity, str, Entity]:
        """An entity whose name shows no type takes one from the relation."""
        if not address.startswith(self._HOME):
            return (head[0] or "SCHEMA", head[1]), address.rpartition("/")[2], ("SCHEMA", tail[1])
        relation = address.removeprefix(self._HOME)
        return head, relation, (tail[0] or relation, tail[1])


class BGSDataset(RDFGraphDataset):
    """British rock units, classified by how they formed."""

    _set, predict_category, _entity_column = "bgs", "Lexicon/NamedRockUnit", 1
    _HOME = "http://data.bgs.ac.uk/"
    _hidden = (f"{_HOME}ref/Lexicon/hasLithogenesis",)

    def _entity(self, text: str, kind: str) -> Entity | None:
        parts = text.split("/")
        own = text.startswith(self._HOME) and not text.startswith(f"{self._HOME}ref/CurrentStatus")
        return ("/".join(parts[4:6]), parts[6]) if kind == "URIRef" and own and len(parts) == 7 else None

    def _relation(self, address: str) -> str | None:
        if not address.startswith(f"{self._HOME}ref"):
            return address.replace(".", "_")
        parts = address.split("/")
        return "/".join(parts[4:]) if len(parts) >= 6 else None


class AMDataset(RDFGraphDataset):
    """The Amsterdam Museum's objects, classified by category."""

    _set, predict_category = "am", "proxy"
    _HOME = "http://purl.org/collections/nl/am/"
    _hidden = (f"{_HOME}objectCategory", f"{_HOME}material")

    def _entity(self, text: str, kind: str) -> Entity | None:
        if kind == "BNode":
            return "_BNode", text
        if kind == "Literal" or not text.startswith(self._HOME):
            return None
        parts = text.removeprefix(self._HOME).split("-")
        return (parts[0], parts[1]) if len(parts) == 2 else ("TYPE", text)

    def _relation(self, address: str) -> str:
        return (
            address.removeprefix(self._HOME) if address.startswith(self._HOME) else address.replace(".", "_")
        )

"""The edges that a link predictor learns from, those that are hidden from it, and pairs that are no edges."""

from itertools import pairwise

import numpy as np

from nervure._cli._edges import Edges, among
from nervure._cli._splits import PARTS
from nervure.errors import FileError
from nervure.io._graph_data import GraphData

_SHARES = {"val": 0.05, "test": 0.1}
_ROUNDS = 64


def keys(edges: Edges, nodes: int, *, ordered: bool) -> np.ndarray:
    """A number (E,) that edges of one type share if they have equal ends, `ordered` or either way round."""
    src, dst = edges.src, edges.dst
    if not ordered:
        src, dst = np.minimum(src, dst), np.maximum(src, dst)
    return (edges.types * nodes + src) * nodes + dst


def _twins(edges: Edges, nodes: int) -> tuple[np.ndarray, int]:
    """A number (E,) that an edge shares with its copies and reverses, and a bound on those numbers.

    Types that join the very same pairs, as "buys" and "bought by" do, count as one.
    """
    distinct, pair = np.unique(keys(edges, nodes, ordered=False), return_inverse=True)
    types, ends = np.divmod(distinct, nodes * nodes)
    numbers, earliest = np.arange(len(distinct)), dict[bytes, int]()
    for start, stop in pairwise([0, *np.flatnonzero(np.diff(types)) + 1, len(distinct)]):
        numbers[start:stop] += earliest.setdefault(ends[start:stop].tobytes(), start) - start
    return numbers[pair], len(distinct)


def given_parts(source: str, data: GraphData) -> np.ndarray:
    """For each edge, its part's place in `PARTS` by the data's masks, or -1 if it is in none."""
    masks = [data.edata.get(f"{part}_mask") for part in PARTS]
    places = np.full(len(data.src), 0 if masks[0] is None else -1, np.int8)
    for place, mask in enumerate(masks):
        if mask is not None:
            if mask.ndim != 1 or mask.dtype.kind not in "biuf":
                raise FileError(f"{source}: the edges' {PARTS[place]}_mask must be 0 or 1, got {mask.dtype}")
            places[mask != 0] = place
    return places


def visible(source: str, data: GraphData, edges: Edges, notes: list[str]) -> Edges:
    """The data's training edges, less any that would give away one of its validation or test edges."""
    places, (pair, _) = given_parts(source, data), _twins(edges, len(data.ndata["id"]))
    if places.any():
        notes.append("The edges outside the data's training split were hidden from the model.")
    return edges[(places == 0) & ~np.isin(pair, pair[places > 0])]


def split(
    source: str, data: GraphData, edges: Edges, rng: np.random.Generator, notes: list[str]
) -> tuple[dict[str, Edges], list[str]]:
    """The edges of each part, and the parts that the data did not give.

    An edge, its copies and its reverse are in one part, or the one would give the other away.
    """
    places, (pair, count) = given_parts(source, data), _twins(edges, len(data.ndata["id"]))
    latest = np.full(count, -1, np.int8)
    np.maximum.at(latest, pair, places)
    kept = (places >= 0) & (places == latest[pair])
    if outside := np.count_nonzero(places < 0):
        notes.append(f"Left out {outside:,} edges that are in none of the data's splits.")
    if twins := np.count_nonzero((places >= 0) & ~kept):
        notes.append(f"Left out {twins:,} edges that repeat or reverse a validation or test edge.")
    made = [part for place, part in enumerate(PARTS) if place and not (latest == place).any()]
    spare = rng.permutation(np.unique(pair[kept & (places == 0) & (edges.src != edges.dst)]))
    for part, count in [(part, max(1, round(_SHARES[part] * len(spare)))) for part in made]:
        latest[spare[:count]], spare = PARTS.index(part), spare[count:]
    if not len(spare):
        raise FileError(f"{source}: has too few edges to train on some, after validation and the test")
    parts = {part: edges[kept & (latest[pair] == place)] for place, part in enumerate(PARTS)}
    return parts, list(PARTS) if len(made) == 2 and "train_mask" not in data.edata else made


def targets(edges: Edges, nodes: int, *, ordered: bool) -> Edges:
    """Each distinct edge once. A loop is no link to predict."""
    edges = edges[edges.src != edges.dst]
    return edges[np.unique(keys(edges, nodes, ordered=ordered), return_index=True)[1]]


def decoys(edges: Edges, nodes: int, rng: np.random.Generator, *, typed: bool) -> Edges:
    """A random pair for each edge. A triple keeps its type and one end, or most would be plainly absurd."""
    src, dst = rng.integers(nodes, size=(2, len(edges)))
    if typed:
        head = rng.random(len(edges)) < 0.5
        src, dst = np.where(head, src, edges.src), np.where(head, edges.dst, dst)
    return Edges(src, dst, edges.types)


def contrasted(
    edges: Edges, known: np.ndarray, nodes: int, rng: np.random.Generator, *, typed: bool
) -> tuple[Edges, Edges]:
    """The edges for which a decoy was found whose unordered key is not `known`, and those decoys."""
    found, left = decoys(edges, nodes, rng, typed=typed), np.arange(len(edges))
    for _ in range(_ROUNDS):
        tried = found[left]
        left = left[among(keys(tried, nodes, ordered=False), known) | (tried.src == tried.dst)]
        fresh = decoys(edges[left], nodes, rng, typed=typed)
        found.src[left], found.dst[left] = fresh.src, fresh.dst
    rows = np.delete(np.arange(len(edges)), left)
    return edges[rows], found[rows]

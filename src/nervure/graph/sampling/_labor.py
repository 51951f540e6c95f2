"""Layer-neighbour sampling (LABOR; Balın and Çatalyürek, 2023), in which seeds tend to share neighbours.

Each neighbour draws one number, and an edge is kept if that is below the edge's probability.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nervure._frameworks.transfer import transferred
from nervure._op import Array
from nervure.errors import ArgumentError
from nervure.graph import _ids
from nervure.graph._arguments import number, whole
from nervure.graph._graph import Graph
from nervure.graph.sampling._arguments import (
    EVERY,
    columns_of,
    fanouts_of,
    fresh_key,
    node_ids,
    samples,
)
from nervure.graph.sampling._cpu.draws import fractions
from nervure.graph.sampling._picks import (
    Picks,
    Rule,
    barred,
    ends_of,
    picked,
    seed_side,
    uniformly,
    with_weights,
)
from nervure.graph.sampling._results import frontier

_MOST_ROUNDS, _SETTLED = 100, 1e-4


def _sums(picks: Picks, values: np.ndarray) -> np.ndarray:
    """At each edge, the sum over its seed's edges."""
    return np.bincount(picks.rows, values)[picks.rows]


def _scaled(picks: Picks, shares: np.ndarray, squares: np.ndarray, target: np.ndarray) -> np.ndarray:
    """`min(1, c * shares)`, with each seed's `c` such that `squares` over those add up to `target`."""
    certain = np.zeros(len(shares), bool)
    while True:  # `c` only rises, and each turn but the last makes more edges certain
        spare = target - _sums(picks, squares * certain)
        with np.errstate(divide="ignore", invalid="ignore"):
            chances = shares * _sums(picks, squares / shares * ~certain) / spare
        more = certain | ~(chances < 1) | (spare <= 0)
        if np.array_equal(more, certain):
            return np.where(certain, 1.0, chances)
        certain = more


def _chances(picks: Picks, weights: np.ndarray, most: int, rounds: int) -> np.ndarray:
    """Each edge's probability, such that a seed's estimate varies as that from `most` uniform picks would."""
    degrees, squares = np.diff(picks.ptr)[picks.rows], np.maximum(weights**2, np.finfo(float).tiny)
    target = _sums(picks, squares) + _sums(picks, weights) ** 2 * (1 / most - 1 / degrees)
    target[degrees <= most] = 0  # which makes every edge certain
    chances = _scaled(picks, np.sqrt(squares), squares, target)
    if rounds:
        nodes, places = np.unique(picks.others, return_inverse=True)
        expected, until_settled = math.inf, not 0 < rounds <= _MOST_ROUNDS
        for _ in range(_MOST_ROUNDS if until_settled else rounds):
            needed = np.zeros(len(nodes))  # the probability that a neighbour is fetched for any seed
            np.maximum.at(needed, places, chances)
            if until_settled and needed.sum() >= (1 - _SETTLED) * expected:
                break
            expected, chances = needed.sum(), _scaled(picks, needed[places], squares, target)
    return chances


def _variates(keys: Sequence[int], blend: float, ids: np.ndarray) -> np.ndarray:
    """A uniform number for each node, which moves from the first key's to the second's as `blend` nears 1."""
    if not blend:
        return fractions(keys[0], ids)
    from scipy.special import ndtr, ndtri

    first, second = (ndtri(fractions(key, ids)) for key in keys)
    return ndtr(math.cos(math.pi / 2 * blend) * first + math.sin(math.pi / 2 * blend) * second)


def labors(
    g: Graph, fanouts: list[int], side: str, prob: str | None, rounds: int, keys: Sequence[int], blend: float
) -> Rule:
    """The rule of `sample_labors`."""
    columns = columns_of(g, prob, "prob")
    firsts = np.cumsum([0, *g._counts])  # numbers all types' nodes apart

    def rule(index: int, seeds: np.ndarray) -> Picks:
        most, column = fanouts[index], columns[index]
        if column is None or not most:
            found = uniformly(g, index, side, seeds, EVERY if most else 0)
        else:
            found = with_weights(g, index, side, seeds, column, prob)
        variates = _variates(keys, blend, found.others + firsts[ends_of(g, index, side)[1]])
        if prob is None and not rounds:
            return found.where(variates * np.diff(found.ptr)[found.rows] < most)
        weights = np.ones(len(found.eids)) if found.weights is None else found.weights
        if len(weights):
            largest = np.zeros(len(seeds))
            np.maximum.at(largest, found.rows, weights)
            weights = weights / largest[found.rows]
            chances = _chances(found, weights, most, rounds)
            found = found._replace(weights=weights / chances).where(variates < chances)
            weights = found.weights * np.diff(found.ptr)[found.rows] / _sums(found, found.weights)  # type: ignore[arg-type]
        wide = column is not None and column.dtype.itemsize == 8 and "float" in str(column.dtype)
        return found._replace(weights=weights.astype(np.float64 if wide else np.float32))

    return rule


@samples
def sample_labors(
    g: Graph, nodes: Any, fanout: Any, edge_dir: str = "in", prob: str | None = None,
    importance_sampling: int = 0, random_seed: Any = None, seed2_contribution: float = 0,
    copy_ndata: bool = True, copy_edata: bool = True, exclude_edges: Any = None, output_device: Any = None,
) -> tuple[Graph, list[Array]]:  # fmt: skip
    """As `sample_neighbors`, but a node keeps `fanout` edges on average, and fewer neighbours are reached.

    `importance_sampling` rounds reduce them further; -1, or more than 100, goes on until they settle. With
    it or `prob`, the second result has each relation's edge weights, which keep a mean nearly unbiased.
    `random_seed` fixes each neighbour's number. Given two, `seed2_contribution` moves from one to the other.
    """
    seeds = node_ids(g, nodes, "nodes", seed_side("sample_labors", edge_dir))
    keys = (
        [fresh_key()]
        if random_seed is None
        else _ids.as_numpy(random_seed, "random_seed").astype(np.int64).tolist()
    )
    blend = number("sample_labors", "seed2_contribution", seed2_contribution)
    if not 0 <= blend <= 1 or len(keys) not in ((2,) if blend else (1, 2)):
        raise ArgumentError(
            "sample_labors: give one random_seed, or two with a seed2_contribution from 0 to 1. "
            f"Got {len(keys)} and {blend}."
        )
    rounds = whole("sample_labors", "importance_sampling", importance_sampling, -EVERY)
    rule = labors(g, fanouts_of("sample_labors", g, fanout, "fanout"), edge_dir, prob, rounds, keys, blend)
    picks = picked(g, seeds, edge_dir, rule, barred(g, exclude_edges, "exclude_edges"))
    weights = [
        g._asarray(np.zeros(0, np.float32) if each.weights is None else each.weights) for each in picks
    ]
    return transferred((frontier(g, seeds, edge_dir, picks, copy_ndata, copy_edata), weights), output_device)

"""Graphs for the samplers' tests, and the test of a distribution."""

from collections import Counter

import numpy as np
import pytest
from scipy import stats

from nervure.graph import EID, graph, heterograph

frameworks = pytest.mark.parametrize("framework", ["numpy", "nervure", "torch"])


def assert_distributed(draws, weights):
    """Pearson's test that `draws` come in proportion to `weights`, a dict by outcome.

    The draws are seeded. A right sampler fails for one seed in 100,000.
    """
    counts, possible = Counter(draws), {key: weight for key, weight in weights.items() if weight > 0}
    assert counts.keys() <= possible.keys()
    expected = np.array([*possible.values()]) * counts.total() / sum(possible.values())
    assert expected.min() >= 5  # or the test itself is unsound
    assert stats.chisquare([counts[key] for key in possible], expected).pvalue > 1e-5


def star(degree, weights=None, **options):
    """Edge `i` runs from node `i + 1` into node 0."""
    g = graph((np.arange(1, degree + 1), np.zeros(degree, int)), **options)
    if weights is not None:
        g.edata["w"] = np.asarray(weights)
    return g


def tangle(nodes=50, edges=400, seed=0, **options):
    """A graph with hubs, loops, repeats and lone nodes, whose features are their own ids."""
    random = np.random.default_rng(seed)
    g = graph(tuple((random.random((2, edges)) ** 2 * nodes * 0.9).astype(int)), num_nodes=nodes, **options)
    g.ndata["x"], g.edata["e"] = g._asarray(np.arange(nodes) * 1.0), g._asarray(np.arange(edges) * 1.0)
    g.edata["w"] = g._asarray(random.random(edges) * (random.random(edges) < 0.8))
    return g


def shop(**options):
    random = np.random.default_rng(1)
    counts = {"user": 20, "item": 9, "tag": 3}
    users, items = random.integers(20, size=(3, 60)), random.integers(9, size=60)
    edges = {
        ("user", "buys", "item"): (users[0], items),
        ("item", "sold", "user"): (items, users[0]),
        ("user", "knows", "user"): (users[1], users[2]),
    }
    g = heterograph(edges, counts, **options)
    g.ndata["x"] = {name: np.arange(count) * 1.0 for name, count in counts.items()}
    return g


def array(x):
    return np.array(x.tolist(), dtype=None if len(x) else int)


def assert_edges_are_real(part, g, sources=None, destinations=None, etype=None):
    """Each edge of `part` is the edge of `g` that its EID names, given the ids in `g` of its nodes."""
    data = part.edata if etype is None else part.edges[etype].data
    found, expected = part.edges(etype=etype), g.edges(etype=etype)
    for end, ids, whole in zip(found, (sources, destinations), expected, strict=True):
        assert (array(end) if ids is None else array(ids)[array(end)]).tolist() == array(whole)[
            array(data[EID])
        ].tolist()

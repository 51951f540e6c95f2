from itertools import zip_longest

import networkx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nervure import graph
from nervure.errors import ArgumentError
from nervure.graph import function as fn
from tests.graph import oracles
from tests.graph.oracles import SMALL, listed
from tests.graph.transforms.examples import pairs

any_square, any_sources = oracles.any_ends(square=True), st.lists(st.integers(0, 8), max_size=3)


def leaving(g, node, reverse):
    return [(e, pair[not reverse]) for e, pair in enumerate(pairs(g)) if pair[reverse] == node]


@given(any_square, any_sources, st.booleans())
def test_breadth_first_levels(ends, sources, reverse):
    g, sources = ends.graph(), [node % ends.num_src for node in sources]
    nodes, edges, seen, level = [], [], set(sources), sources
    while level:
        nodes.append(level)
        found = {}
        for e, other in (step for node in level for step in leaving(g, node, reverse)):
            if other not in seen:
                seen.add(other)
                found[other] = e
        level = list(found)
        edges += [list(found.values())] if found else []
    assert listed(graph.bfs_nodes_generator(g, sources, reverse)) == nodes
    assert listed(graph.bfs_edges_generator(g, sources, reverse)) == edges


@given(any_square, any_sources, st.booleans(), st.booleans(), st.booleans())
def test_depth_first_steps(ends, sources, reverse, returns, nontree):
    g, sources = ends.graph(), [node % ends.num_src for node in sources]

    def search(node, seen):
        seen.add(node)
        for e, other in leaving(g, node, reverse):
            if other not in seen:
                yield from [(e, 0), *search(other, seen), *[(e, 1)] * returns]
            elif nontree:
                yield e, 2

    steps = [list(filter(None, each)) for each in zip_longest(*(search(node, set()) for node in sources))]
    edges, labels = listed(graph.dfs_labeled_edges_generator(g, sources, reverse, returns, nontree))
    assert [list(zip(*pair, strict=True)) for pair in zip(edges, labels, strict=True)] == steps
    assert returns or nontree or listed(graph.dfs_edges_generator(g, sources, reverse)) == edges


@given(any_square, st.booleans())
def test_topological_levels(ends, reverse):
    forward = ends.src < ends.dst
    g = graph.graph((ends.src[forward], ends.dst[forward]), num_nodes=ends.num_src)
    expected = networkx.topological_generations(graph.to_networkx(g.reverse() if reverse else g))
    assert [sorted(x) for x in graph.topological_nodes_generator(g, reverse)] == list(map(sorted, expected))


def test_a_cycle_has_no_topological_order():
    with pytest.raises(ArgumentError, match="node 0 is on a cycle"):
        graph.topological_nodes_generator(SMALL.graph())


def test_a_long_path_needs_no_recursion():
    g = graph.graph((np.arange(20_000), np.arange(1, 20_001)))
    assert np.array_equal(np.concatenate(graph.dfs_edges_generator(g, 0)), np.arange(20_000))


@pytest.mark.parametrize(
    ("propagate", "sizes"),
    [
        (graph.prop_nodes_topo, [5, 3, 1, 1, 1]),
        (
            lambda g, *functions, **more: graph.prop_nodes_bfs(g, [2, 3, 4], *functions, **more),
            [2, 3, 1, 1, 1],
        ),
        (lambda g, *functions, **more: graph.prop_edges_dfs(g, 3, *functions, **more), [2, 1, 0, 0, 0]),
    ],
)
def test_messages_climb_a_tree_level_by_level(propagate, sizes):
    g = graph.graph(([1, 2, 3, 4], [0, 0, 1, 1]))
    g.ndata["size"] = np.zeros(5)
    propagate(
        g, fn.copy_u("size", "m"), fn.sum("m", "size"), apply_node_func=lambda x: {"size": x.data["size"] + 1}
    )
    assert listed(g.ndata["size"]) == sizes

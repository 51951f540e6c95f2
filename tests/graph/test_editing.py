import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import nervure as nv
from nervure.errors import ArgumentError, DTypeError
from nervure.graph import EID, NID, ops
from tests.graph import oracles
from tests.graph.oracles import BLOCK, REDUCERS, SMALL, listed, values


def numbered(ends=SMALL):
    g = ends.graph()
    g.ndata["n"], g.edata["e"] = np.arange(ends.num_src) + 1, np.arange(len(ends.src)) + 1
    return g


def contents(g):
    return listed(g.edges()), {name: listed(x) for name, x in {**g.ndata, **g.edata}.items()}


def test_new_rows_are_appended_and_missing_features_are_zero():
    g = nv.graph.Graph()
    g.add_nodes(2, {"x": np.array([1, 2])})
    g.add_edges(0, [1, 2])
    g.add_edges([3], [0], {"w": np.array([7])})
    g.add_nodes(1, {"y": np.array([9])})
    assert contents(g) == (
        [[0, 0, 3], [1, 2, 0]],
        {"x": [1, 2, 0, 0, 0], "y": [0, 0, 0, 0, 9], "w": [0, 0, 7]},
    )


def test_each_side_of_a_block_grows_on_its_own():
    g = BLOCK.graph()
    g.dstdata["x"] = np.ones(11)
    g.add_edges(0, 12)
    assert (g.num_src_nodes(), g.num_dst_nodes(), listed(g.dstdata["x"][10:])) == (23, 13, [1, 0, 0])


@given(oracles.any_ends(square=True), st.lists(st.integers(0, 8)))
def test_removing_nodes_keeps_the_order_and_renumbers(ends, gone):
    gone = [node for node in gone if node < ends.num_src]
    g = nv.graph.remove_nodes(numbered(ends), gone, store_ids=True)
    nodes = [node for node in range(ends.num_src) if node not in gone]
    edges = [i for i, pair in enumerate(zip(*ends[:2], strict=True)) if not set(pair) & set(gone)]
    assert (
        listed([g.ndata[NID], g.ndata["n"] - 1, g.edata[EID], g.edata["e"] - 1]) == [nodes] * 2 + [edges] * 2
    )
    assert [listed(g.ndata[NID][end]) for end in g.edges()] == listed([ends.src[edges], ends.dst[edges]])


def test_removing_edges_keeps_the_nodes():
    g = nv.graph.remove_edges(numbered(), [7, 0, 0, 2, 3, 4], store_ids=True)
    assert (g.num_nodes(), listed([*g.edges(), g.edata[EID]])) == (6, [[1, 4, 0], [2, 0, 3], [1, 5, 6]])


def test_an_edit_drops_the_cached_formats_but_not_a_clones_or_a_pending_gradients():
    g, x = SMALL.graph(), torch.tensor(values(6, 3), requires_grad=True)
    twin, out = g.clone(), ops.copy_u_sum(g, x)
    g.remove_nodes([0, 1])
    out.sum().backward()
    assert listed([g.in_degrees(), twin.in_degrees()]) == [[2, 0, 0, 0], [2, 1, 4, 1, 0, 0]]
    assert listed(x.grad[:, 0]) == listed(twin.out_degrees())


def test_loops_are_added_to_every_node_and_removed_from_all():
    g = nv.graph.add_self_loop(numbered())
    assert listed([*(end[8:] for end in g.edges()), g.edata["e"][7:]]) == [[*range(6)]] * 2 + [[8] + [1] * 6]
    assert listed(nv.graph.remove_self_loop(g).edata["e"]) == [1, 2, 3, 5, 6, 7, 8]
    assert listed(numbered().add_self_loop([], 5).edata["e"][8:]) == [0] * 6


@pytest.mark.parametrize("reducer", REDUCERS)
def test_a_loop_may_take_the_reduced_features_of_the_in_edges(reducer):
    g = SMALL.graph()
    g.edata["w"] = w = torch.tensor(values(8, 3))
    oracles.assert_close(
        g.add_self_loop(fill_data=reducer).edata["w"][8:], oracles.reduced(SMALL.dst, 6, w, reducer)
    )


def test_reversing_keeps_edge_ids_and_by_default_only_node_features():
    g = numbered()
    g.create_formats_()
    flipped = nv.graph.reverse(g)
    assert contents(flipped) == (listed([SMALL.dst, SMALL.src]), {"n": listed(g.ndata["n"])})
    assert listed(flipped.adj_tensors("csc")) == listed(g.adj_tensors("csr"))
    assert list(contents(g.reverse(copy_ndata=False, copy_edata=True))[1]) == ["e"]


def test_the_functions_leave_their_argument_as_it_was():
    g = numbered()
    sizes = [
        (changed.num_nodes(), changed.num_edges())
        for changed in (
            nv.graph.add_nodes(g, 2),
            nv.graph.add_edges(g, 6, 0),
            nv.graph.remove_nodes(g, 2),
            nv.graph.remove_edges(g, 2),
        )
    ]
    assert sizes == [(8, 8), (7, 9), (5, 3), (6, 7)]
    assert contents(g) == contents(numbered())


@pytest.mark.parametrize(
    ("edit", "error", "message"),
    [
        (lambda g: g.add_nodes(-1), ArgumentError, "num .* -1"),
        (lambda g: g.add_nodes(2, {"n": np.ones(3, int)}), ArgumentError, r"\(3,\).* 2 new nodes"),
        (lambda g: g.add_nodes(2, {"n": np.ones((2, 2), int)}), ArgumentError, r"\(6,\).* \(2, 2\)"),
        (lambda g: g.add_edges(9, 9, {"e": np.ones(1)}), ArgumentError, "int64.* float64"),
        (lambda g: g.add_edges(9, -1), ArgumentError, r"v\[0\] is -1"),
        (lambda g: g.add_edges(0, 2**50), ArgumentError, r"v\[0\] is 1125899906842624"),
        (lambda g: g.add_edges([9, 9], [0, 1, 2]), ArgumentError, "2 ids but v has 3"),
        (lambda g: g.add_edges(9, 9, np.ones(1)), DTypeError, "dict"),
        (lambda g: g.add_self_loop(["w"]), KeyError, "'w'"),
        (lambda g: g.add_self_loop(fill_data="median"), ArgumentError, "'median'"),
    ],
)
def test_a_refused_edit_changes_nothing(edit, error, message):
    g = numbered()
    with pytest.raises(error, match=message):
        edit(g)
    assert (g.num_nodes(), contents(g)) == (6, contents(numbered()))


def test_an_int32_graph_cannot_outgrow_its_ids():
    g = SMALL.graph().int()
    with pytest.raises(ArgumentError, match="int32"):
        g.add_edges(0, 2**31)
    assert (g.num_nodes(), g.num_edges()) == (6, 8)


@pytest.mark.parametrize(("fill", "weights"), [(1.0, [3, 1, 1]), ("sum", [3, 0, 3])])
@pytest.mark.parametrize("text", [str, np.dtypes.StringDType()], ids=["fixed", "variable"])
def test_loops_have_empty_text(fill, weights, text):
    g = nv.graph.graph(([0], [1]))
    g.edata.update(kind=np.array(["cites"], text), w=np.array([3.0]))
    assert contents(g.add_self_loop(fill_data=fill))[1] == {"kind": ["cites", "", ""], "w": weights}


def test_loops_name_the_feature_that_they_cannot_fill():
    with pytest.raises(DTypeError, match=r"add_self_loop: feature 'e' must be .* or float64, got int64"):
        numbered().add_self_loop(fill_data="mean")
    with pytest.raises(DTypeError, match=r"edge_feat_names must be a list, such as \['weight'\]"):
        numbered().add_self_loop("weight")

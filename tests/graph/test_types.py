"""Graphs with several node and edge types."""

import copy
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nervure.errors import ArgumentError, DTypeError, MissingFieldError
from nervure.graph import ETYPE, NID, NTYPE, create_block, heterograph, ops, rand_bipartite
from nervure.graph import function as fn
from tests.graph import oracles
from tests.graph.oracles import assert_agrees, both_engines, listed, values

RATES, KNOWS, SHOWN = ("user", "rates", "item"), ("user", "knows", "user"), ("item", "shown", "user")
EDGES = {RATES: ([0, 1, 1, 3], [0, 0, 2, 2]), KNOWS: ([0, 2, 3], [1, 1, 0]), SHOWN: ([2, 0, 1], [1, 2, 2])}
COUNTS = {"user": 5, "item": 3}


def shop(user=None, item=None):
    g = heterograph(EDGES, COUNTS)
    g.ndata["x"] = {
        "user": values(5, 2) if user is None else user,
        "item": values(3, 2, seed=1) if item is None else item,
    }
    return g


def copy_and(reducer):
    return fn.copy_u("x", "m"), getattr(fn, reducer)("m", "h")


def test_types_are_numbered_in_sorted_order():
    g = heterograph(EDGES, {**COUNTS, "alone": 2})
    assert (g.ntypes, g.canonical_etypes) == (["alone", "item", "user"], [SHOWN, KNOWS, RATES])
    assert (g.get_ntype_id("user"), g.get_etype_id("rates"), g.to_canonical_etype("knows")) == (2, 2, KNOWS)
    assert (g.num_nodes(), g.num_edges(), g.num_edges("rates"), g.is_homogeneous) == (10, 10, 4, False)
    assert heterograph(EDGES).num_nodes("user") == 4


def test_queries_take_a_type():
    g = shop()
    assert listed(g.edges(etype="shown")) == listed(EDGES[SHOWN])
    assert (listed(g.in_degrees(etype="rates")), g.out_degrees(1, etype=RATES)) == ([2, 0, 2], 2)
    assert listed(g.in_edges([2], etype="rates")) == [[1, 3], [2, 2]]
    assert (g.edge_ids(1, 2, etype="rates"), g.has_edges_between(4, 0, etype="rates")) == (2, False)
    assert listed(g.has_nodes([-1, 2, 3], "item")) == [False, True, False]
    with pytest.raises(ArgumentError, match=r"v\[0\] is 3, but there are 3 'item' nodes"):
        g.in_edges([3], etype="rates")


def test_a_graph_whose_types_only_send_or_only_receive_has_two_sides():
    g = rand_bipartite("user", "rates", "item", 4, 3, 12)
    assert (g.ntypes, g.srctypes, g.dsttypes, g.is_block) == (["item", "user"], ["user"], ["item"], False)
    assert sorted(zip(*listed(g.edges()), strict=True)) == [(u, v) for u in range(4) for v in range(3)]
    g.srcdata["x"] = np.ones((4, 1))
    g.update_all(*copy_and("sum"))
    assert listed(g.nodes["item"].data["h"]) == [[4]] * 3


def test_a_block_keeps_its_sides_apart_for_each_type():
    g = create_block(EDGES, COUNTS, {"user": 3, "item": 3, "spare": 1})
    assert (g.srctypes, g.dsttypes) == (["item", "user"], ["item", "spare", "user"])
    assert (g.num_src_nodes(), g.num_dst_nodes("user"), g["knows"].is_block) == (8, 3, True)
    g.srcdata["x"] = {"user": np.ones((5, 1)), "item": np.ones((3, 1))}
    g.update_all(*copy_and("sum"))
    assert (listed(g.dstdata["h"]["user"]), g.srcdata["h"]) == ([[1], [3], [2]], {})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: g.edges(), "several edge types"),
        (lambda g: g.nodes(), "several node types"),
        (lambda g: g["likes"], "no edge type 'likes'"),
        (lambda g: g[:, "likes", :], "no edge type matches"),
        (lambda g: g.add_self_loop(etype="rates"), "from 'user' to 'item'"),
        (lambda g: ops.copy_u_sum(g, values(5, 2)), r"one edge type.*g\[etype\]"),
        (lambda g: g.update_all(fn.copy_u("x", "m"), lambda nodes: {}), "built-in reducer"),
        (lambda g: g.multi_update_all({"knows": copy_and("sum")}, "weighted"), "cross_reducer"),
        (lambda g: g.multi_update_all({"knows": fn.copy_u("x", "m")}, "sum"), "'knows' needs"),
        (lambda g: heterograph(EDGES, {"user": 3}), r"'knows'.*src\[2\] is 3"),
        (lambda g: heterograph({}), "at least one edge type"),
        (
            lambda g: heterograph({("a", "p", "b"): [], ("b", "p", "a"): []})["p"],
            "several edge types are named",
        ),
        (lambda g: create_block(EDGES, 5, 5), "dict by type"),
    ],
)
def test_an_unclear_type_is_refused(call, message):
    with pytest.raises(ArgumentError, match=message):
        call(shop())


def test_features_are_dicts_by_type_and_a_failed_write_changes_nothing():
    g = shop()
    g.edata["w"] = {"rates": np.ones(4)}
    assert (list(g.edata["w"]), g.edata["absent"], "absent" in g.edata) == ([RATES], {}, False)
    with pytest.raises(ArgumentError, match="3 'item' nodes"):
        g.ndata["y"] = {"user": np.ones(5), "item": np.ones(5)}
    with pytest.raises(DTypeError, match="dict by type"):
        g.ndata["y"] = np.ones(5)
    assert list(g.ndata.pop("x")) == ["item", "user"]
    assert not g.ndata


@both_engines
@pytest.mark.parametrize("reducer", oracles.REDUCERS)
def test_update_all_reduces_the_messages_of_every_relation_together(reducer, tensor):
    def ours(user, item):
        g = shop(user, item)
        g.update_all(*copy_and(reducer))
        return g.nodes["user"].data["h"]

    def oracle(user, item):
        sent = torch.cat([user[EDGES[KNOWS][0]], item[EDGES[SHOWN][0]]])
        return oracles.reduced(np.array(EDGES[KNOWS][1] + EDGES[SHOWN][1]), 5, sent, reducer)

    assert_agrees(ours, oracle, [values(5, 2), values(3, 2, seed=1)], order=2, tensor=tensor)


@pytest.mark.parametrize(
    "run",
    [
        lambda g: g.multi_update_all({"p": copy_and("max"), "q": copy_and("max")}, "max"),
        lambda g: g.multi_update_all({"p": copy_and("max"), "q": copy_and("max")}, "sum"),
        lambda g: g.update_all(*copy_and("max")),
    ],
)
def test_negative_maxima_survive_a_relation_that_brings_nothing(run):
    g = heterograph({("a", "p", "c"): ([0], [0]), ("b", "q", "c"): ([0], [1])}, {"c": 3})
    g.ndata["x"] = {"a": torch.tensor([[-2.0]]), "b": torch.tensor([[-5.0]])}
    run(g)
    assert listed(g.nodes["c"].data["h"]) == [[-2], [-5], [0]]


@given(st.lists(st.sampled_from([-np.inf, -1.0, 2.0, np.inf, np.nan]), min_size=2, max_size=2))
def test_a_maximum_across_relations_keeps_infinities_and_nan(pair):
    g = heterograph({("a", "p", "c"): ([0], [0]), ("b", "q", "c"): ([0], [0])})
    g.ndata["x"] = {"a": np.array(pair[:1]), "b": np.array(pair[1:])}
    g.update_all(*copy_and("max"))
    np.testing.assert_equal(g.nodes["c"].data["h"], [np.max(pair)])


def test_results_cross_in_the_order_of_the_types_and_node_functions_follow():
    g, plus_one = shop(), lambda nodes: {"h": nodes.data["h"] + 1}
    shown, knows = (ops.copy_u_sum(g[name], g[name].srcdata["x"]) for name in ("shown", "knows"))
    steps = {"knows": (*copy_and("sum"), plus_one), "shown": copy_and("sum")}
    g.multi_update_all(steps, "stack")
    np.testing.assert_allclose(g.nodes["user"].data["h"], np.stack([shown, knows + 1], 1))
    g.multi_update_all(steps, lambda parts: parts[0] - parts[1], plus_one)
    np.testing.assert_allclose(g.nodes["user"].data["h"], shown - knows)


def test_a_pass_that_fails_on_one_relation_writes_for_none():
    g = shop()
    with pytest.raises(MissingFieldError, match="'y'"):
        g.multi_update_all(
            {"shown": copy_and("sum"), "rates": (fn.copy_u("y", "m"), fn.sum("m", "h"))}, "sum"
        )
    assert "h" not in g.ndata


@pytest.mark.parametrize(("norm_by", "names"), [("dst", (SHOWN, KNOWS)), ("src", (KNOWS, RATES))])
def test_edge_softmax_is_normalised_across_relations(norm_by, names):
    logits = {
        etype: torch.tensor(values(len(ends[0]), 2, seed=i)) for i, (etype, ends) in enumerate(EDGES.items())
    }
    got = ops.edge_softmax(shop(), logits, norm_by=norm_by)
    nodes = np.concatenate([EDGES[etype][norm_by == "dst"] for etype in names])
    expected = oracles.softmax(nodes, torch.cat([logits[etype] for etype in names]))
    torch.testing.assert_close(torch.cat([got[etype] for etype in names]), expected)


def test_a_slice_merges_relations_and_says_where_each_row_came_from():
    g = shop()
    g.edata["w"] = {"knows": np.arange(3.0), "shown": np.arange(3.0) + 5}
    g.edges["knows"].data["only"] = np.ones(3)
    merged = g[:, :, "user"]
    assert merged.canonical_etypes == [("item+user", "knows+shown", "user")]
    assert listed(merged.edges()) == [[2, 0, 1, 3, 5, 6], [1, 2, 2, 1, 1, 0]]
    assert (listed(merged.srcdata[NTYPE]), listed(merged.srcdata[NID])) == (
        [0] * 3 + [1] * 5,
        [0, 1, 2, *range(5)],
    )
    assert (listed(merged.edata["w"]), listed(merged.edata[ETYPE])) == (
        [5, 6, 7, 0, 1, 2],
        [0, 0, 0, 1, 1, 1],
    )
    assert "only" not in merged.edata
    assert g["user", :, "item"].edata is g.edges["rates"].data


def test_edits_reach_every_relation_that_touches_the_nodes():
    g = shop()
    g.remove_nodes([1], ntype="user")
    assert [listed(g.edges(etype=etype)) for etype in EDGES] == [
        [[0, 2], [0, 2]],
        [[2], [0]],
        [[0, 1], [1, 1]],
    ]
    g.add_edges([0], [4], etype="rates")
    assert listed(g.out_degrees(etype="shown")) == [1, 1, 0, 0, 0]
    assert listed(g.nodes["item"].data["x"][3:]) == [[0, 0]] * 2
    assert g.reverse().canonical_etypes == [etype[::-1] for etype in g.canonical_etypes]


def test_a_view_and_its_graph_stay_whole_when_the_other_is_edited():
    g = shop()
    view = g["rates"]
    view.add_edges([9], [9])
    assert (g.num_nodes("user"), len(g.nodes["user"].data["x"]), g.num_edges("rates")) == (5, 5, 4)
    view = g["rates"]
    g.remove_nodes([0, 1], ntype="item")
    assert (view.num_dst_nodes(), len(view.dstdata["x"]), listed(view.in_degrees())) == (3, 3, [2, 0, 2])


@pytest.mark.parametrize("twin", [copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g))])
@pytest.mark.parametrize("make", [shop, lambda: shop().reverse(), lambda: create_block(EDGES)])
def test_copies_keep_the_types(make, twin):
    g = make()
    other = twin(g)
    assert (repr(other), other.srctypes, other.dsttypes) == (repr(g), g.srctypes, g.dsttypes)
    assert listed(other.edges(etype="rates")) == listed(g.edges(etype="rates"))


def test_an_initializer_fills_the_rows_that_were_not_given():
    g = shop()
    g.set_n_initializer(lambda shape, dtype, device, rows: np.full(shape, rows.start, dtype), ntype="item")
    g.add_nodes(1, ntype="item")
    assert listed(g.nodes["item"].data["x"][3]) == [3, 3]
    assert g.node_attr_schemes("item")["x"] == ((2,), np.float64)

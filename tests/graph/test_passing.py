import numpy as np
import pytest
import torch
from hypothesis import given

import nervure as nv
from nervure.errors import ArgumentError, DTypeError, MissingFieldError
from nervure.graph import function as fn
from nervure.graph import ops
from tests.graph import oracles
from tests.graph.oracles import BLOCK, EMPTY, SMALL, assert_agrees, both_engines, listed, values


def with_features(ends, x=None, y=None, w=None):
    g = ends.graph()
    g.srcdata["x"] = values(ends.num_src, 3) if x is None else x
    g.dstdata["y"] = values(ends.num_dst, 3, seed=1) if y is None else y
    g.edata["w"] = values(len(ends.src), 3) if w is None else w
    return g


def product(edges):
    return {"m": edges.src["x"] * edges.data["w"]}


def total(nodes):
    return {"h": nodes.mailbox["m"].sum(1)}


MESSAGES = pytest.mark.parametrize("message", [fn.u_mul_e("x", "w", "m"), product], ids=["built-in", "user"])
REDUCE = pytest.mark.parametrize("reducer", [fn.sum(msg="m", out="h"), total], ids=["built-in", "user"])


def sums(ends, x, w, eids=slice(None)):
    sent = oracles.messages(ends, "mul", x, w, "ue")[eids]
    return oracles.reduced(ends.dst[eids], ends.num_dst, sent, "sum")


@both_engines
@MESSAGES
@REDUCE
@pytest.mark.parametrize("ends", [SMALL, BLOCK], ids=["small", "block"])
def test_built_in_and_user_functions_mix(ends, reducer, message, tensor):
    def ours(x, w):
        g = with_features(ends, x, w=w)
        g.dstdata["h"] = np.ones(ends.num_dst)
        g.update_all(message, reducer)
        assert list(g.edata) == ["w"]
        return g.dstdata["h"]

    arrays = [values(ends.num_src, 3), values(len(ends.src), 3)]
    assert_agrees(ours, lambda x, w: sums(ends, x, w), arrays, order=2, tensor=tensor)


def test_every_built_in_message_is_its_op():
    g, fields = with_features(BLOCK), {"u": "x", "v": "y", "e": "w"}
    arrays = {"u": g.srcdata["x"], "v": g.dstdata["y"], "e": g.edata["w"]}
    names = [name for name in fn.__all__ if name.count("_") == 2]
    for name in names:
        g.apply_edges(getattr(fn, name)(fields[name[0]], fields[name[-1]], "m"))
        np.testing.assert_array_equal(g.edata["m"], getattr(ops, name)(g, arrays[name[0]], arrays[name[-1]]))
    assert len(names) == 30


@pytest.mark.parametrize("reducer", ["sum", "max"])
@pytest.mark.parametrize("name", ["v_sub_u", "u_dot_v"])
def test_messages_that_read_the_destination(name, reducer):
    targets, fields = name[0] + name[-1], {"u": "x", "v": "y"}

    def ours(x, y):
        g = with_features(BLOCK, x, y)
        g.update_all(getattr(fn, name)(*map(fields.get, targets), "m"), getattr(fn, reducer)("m", "h"))
        return g.dstdata["h"]

    def oracle(x, y):
        sent = oracles.messages(BLOCK, name[2:5], *[{"u": x, "v": y}[t] for t in targets], targets)
        return oracles.reduced(BLOCK.dst, BLOCK.num_dst, sent, reducer)

    assert_agrees(ours, oracle, [values(23, 3), values(11, 3)], order=1 if reducer == "sum" else 0)


@given(oracles.any_ends())
def test_a_reducer_sees_each_degree_once_with_messages_in_edge_order(ends):
    g, seen, degrees = with_features(ends), {}, []

    def message(edges):
        assert listed(edges.edges()) == listed([ends.src, ends.dst, np.arange(edges.batch_size())])
        return {"id": edges.edges()[2]}

    def reducer(nodes):
        np.testing.assert_array_equal(nodes.data["y"], g.dstdata["y"][nodes.nodes()])
        degrees.append(nodes.mailbox["id"].shape[1])
        seen.update(zip(listed(nodes.nodes()), listed(nodes.mailbox["id"]), strict=True))
        return {}

    g.update_all(message, reducer)
    assert seen == {v: listed(np.flatnonzero(ends.dst == v)) for v in listed(ends.dst)}
    assert len(degrees) == len(set(degrees))


@pytest.mark.parametrize("ends", EMPTY.values(), ids=EMPTY)
def test_without_edges_built_ins_write_zeros_and_a_user_reducer_is_not_called(ends):
    g = with_features(ends)
    g.update_all(pytest.fail, pytest.fail)
    assert "h" not in g.dstdata
    g.update_all(fn.copy_u("x", "m"), fn.max("m", "h"))
    np.testing.assert_array_equal(g.dstdata["h"], np.zeros((ends.num_dst, 3)))


@MESSAGES
@REDUCE
@pytest.mark.parametrize("fresh", [True, False], ids=["new field", "old field"])
@pytest.mark.parametrize(
    ("method", "chosen", "eids", "touched"),
    [
        ("pull", [5, 2, 2], [1, 2, 3, 7], [2, 5]),
        ("push", [4, 5], [5, 7], [0, 2]),
        ("send_and_recv", [6, 1], [1, 6], [2, 3]),
        ("send_and_recv", ([1, 0], [2, 1]), [0, 1, 2], [1, 2]),
    ],
)
def test_a_partial_pass_changes_only_its_destinations(method, chosen, eids, touched, fresh, reducer, message):
    g, old = with_features(SMALL), np.zeros((6, 3)) if fresh else np.ones((6, 3))
    expected = old.copy()
    expected[touched] = 2 * sums(SMALL, *map(torch.tensor, (g.ndata["x"], g.edata["w"])), eids)[touched]
    if not fresh:
        g.ndata["h"] = old
    getattr(g, method)(chosen, message, reducer, lambda nodes: {"h": 2 * nodes.data["h"]})
    oracles.assert_close(g.ndata["h"], expected)
    assert np.all(old == (not fresh))


def test_a_pass_over_nothing_writes_nothing():
    g = with_features(SMALL)
    for call, chosen in ((g.pull, []), (g.push, [5]), (g.send_and_recv, [])):
        call(chosen, product, total)
    assert "h" not in g.ndata


def test_applying_to_some_rows_keeps_the_others():
    g = with_features(SMALL)
    x, y, w = g.ndata["x"], g.ndata["y"], g.edata["w"]
    g.apply_edges(fn.u_add_v("x", "y", "sum"), [6, 0])
    g.apply_edges(lambda edges: {"w": edges.dst["y"]}, ([0], [3]))
    g.apply_nodes(lambda nodes: {"x": -nodes.data["x"], "id": nodes.nodes()}, [4, 1])
    np.testing.assert_array_equal(g.edata["sum"], [x[0] + y[1], *np.zeros((5, 3)), x[0] + y[3], np.zeros(3)])
    np.testing.assert_array_equal(g.edata["w"], [*values(8, 3)[:6], y[3], w[7]])
    np.testing.assert_array_equal(g.ndata["x"], values(6, 3) * np.c_[[1, -1, 1, 1, -1, 1]])
    assert listed(g.ndata["id"]) == [0, 1, 0, 0, 4, 0]


def test_features_of_any_dtype_reach_a_message_function():
    g = SMALL.graph()
    g.ndata.update(label=torch.arange(6) % 2, name=np.array(list("abcdef")))
    g.apply_edges(lambda edges: {"same": edges.src["label"] == edges.dst["label"]})
    g.apply_edges(fn.copy_u("name", "from"))
    assert listed(g.edata["same"]) == listed(SMALL.src % 2 == SMALL.dst % 2)
    assert "".join(g.edata["from"]) == "abbcceae"


def test_what_a_function_stores_in_its_batch_stays_there():
    def message(edges):
        edges.data["twice"] = 2 * edges.data.pop("w")
        assert list(edges.data) == ["twice"]
        return {"m": edges.data["twice"]}

    g = with_features(SMALL)
    g.apply_edges(message)
    assert list(g.edata) == ["w", "m"]
    np.testing.assert_array_equal(g.edata["m"], 2 * g.edata["w"])


def test_filters_give_ascending_ids():
    g = SMALL.graph()
    g.ndata["odd"] = np.arange(6) % 2 == 1
    assert listed(g.filter_nodes(lambda nodes: nodes.data["odd"], [5, 0, 1])) == [1, 5]
    assert listed(g.filter_edges(lambda edges: edges.dst["odd"])) == [0, 6]


@pytest.mark.parametrize(
    ("functions", "error", "message"),
    [
        ((fn.copy_u("z", "m"), fn.sum("m", "y")), MissingFieldError, "no feature 'z'.* 'x', 'y'"),
        ((lambda edges: {"m": edges.dst["z"]}, total), MissingFieldError, "destination nodes .* 'z'"),
        ((fn.copy_u("x", "other"), fn.sum("m", "y")), ArgumentError, r"'m'.* \['other'\]"),
        ((fn.copy_u("x", "other"), total), MissingFieldError, "messages .* 'm'.* 'other'"),
        ((fn.u_mul_e("x", "wide", "m"), fn.sum("m", "y")), ArgumentError, r"\(6, 3\) and \(8, 4\)"),
        ((lambda edges: {"m": values(7)}, total), ArgumentError, r"'m' has shape \(7,\).* 8 edges"),
        ((lambda edges: edges.src["x"], total), DTypeError, "dict"),
        ((product, lambda nodes: {"y": values(9)}), ArgumentError, r"'y' has shape \(9,\)"),
        ((product, lambda nodes: {"y": nodes.mailbox["m"]}), ArgumentError, r"\(2, 1, 3\).* \(1, 2, 3\)"),
        ((product, lambda nodes: {len(nodes): nodes.nodes()}), ArgumentError, r"\[2\], and then \[1\]"),
        ((product, fn.sum("m", "y"), lambda nodes: {"x": values(2)}), ArgumentError, r"'x' .* \(2,\)"),
        ((product, total, lambda nodes: {"x": nodes.data["z"]}), MissingFieldError, "'z'.* 'h'"),
        ((fn.sum("m", "y"), fn.sum("m", "y")), DTypeError, "message function"),
        ((product, fn.copy_u("x", "m")), DTypeError, "reduce function"),
    ],
)
def test_a_failed_pass_names_the_cause_and_changes_nothing(functions, error, message):
    g = with_features(SMALL)
    g.edata["wide"] = values(8, 4)
    before = [(name, id(x)) for name, x in {**g.ndata, **g.edata}.items()]
    with pytest.raises(error, match=message):
        g.update_all(*functions)
    assert [(name, id(x)) for name, x in {**g.ndata, **g.edata}.items()] == before


def test_a_function_that_edits_the_graph_cannot_send_a_kernel_out_of_bounds():
    g = with_features(SMALL)

    def message(edges):
        g.remove_nodes([0, 1, 2, 3, 4])
        return {"m": edges.src["x"]}

    with pytest.raises(ArgumentError, match=r"during the pass"):
        g.update_all(message, total)


def test_a_graph_made_of_lists_carries_any_frameworks_features():
    g = nv.graph.graph(([0, 1], [1, 1]))
    g.ndata["x"] = torch.tensor(values(2, 3))
    g.update_all(fn.copy_u("x", "m"), total)
    assert type(g.ndata["h"]) is torch.Tensor

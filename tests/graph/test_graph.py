"""Building a graph, asking about it, and keeping features on it."""

import copy
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from scipy import sparse

import nervure as nv
from nervure.errors import ArgumentError, DTypeError, FileError, MissingFieldError
from nervure.graph import Graph, create_block, graph
from tests.graph import oracles
from tests.graph.oracles import BLOCK, EMPTY, SMALL, listed, values

SRC, DST = [2, 0, 2, 1], [0, 1, 0, 1]
LONG = 300_001  # ids this many are checked and converted by a kernel, in several chunks


@pytest.mark.parametrize(
    "data",
    [
        (SRC, DST),
        list(zip(SRC, DST, strict=True)),
        ("coo", (SRC, DST)),
        ("csr", ([0, 1, 2, 4], [1, 1, 0, 0], [1, 3, 0, 2])),
        ("csc", ([0, 2, 4], [2, 2, 1, 0], [0, 2, 3, 1])),
        (np.array(SRC, np.uint8), np.array(DST, ">i4")),
        tuple(np.array([SRC, DST]).T.copy().T),
        (torch.tensor(SRC), nv.tensor(DST).numpy()),
    ],
    ids=["lists", "pairs", "coo", "csr", "csc", "odd dtypes", "strided", "mixed"],
)
def test_every_form_keeps_the_order_and_the_repeats(data):
    g = graph(data)
    assert (g.num_nodes(), listed(g.edges())) == (3, [SRC, DST])


@pytest.mark.parametrize("data", [None, [], ([], []), (np.array([]), np.array([])), ("csr", ([0], [], []))])
def test_a_graph_may_be_empty(data):
    g = Graph(data)
    assert (g.num_nodes(), g.num_edges(), listed(g.edges(order="srcdst"))) == (0, 0, [[], []])
    assert not g.is_multigraph


@pytest.mark.parametrize(
    ("data", "options", "kind", "dtype"),
    [
        ((SRC, DST), {}, np.ndarray, np.int64),
        ((np.int32(SRC), np.int32(DST)), {}, np.ndarray, np.int64),
        ((SRC, DST), {"idtype": np.int32}, np.ndarray, np.int32),
        ((SRC, DST), {"framework": "torch"}, torch.Tensor, torch.int64),
        ((SRC, torch.tensor(DST)), {}, torch.Tensor, torch.int64),
        ((torch.tensor(SRC).int(), torch.tensor(DST).int()), {}, torch.Tensor, torch.int32),
        ((nv.tensor(SRC), nv.tensor(DST)), {}, nv.Tensor, np.int64),
    ],
)
def test_ids_come_back_as_they_were_given(data, options, kind, dtype):
    built = graph(data, **options)
    for g in (built, built.reverse(), built.add_self_loop(), pickle.loads(pickle.dumps(built))):
        assert g.idtype == dtype
        for ids in (*g.edges("all"), g.nodes(), g.in_degrees(), g.edge_ids([1], [1]), *g.adj_tensors("csc")):
            assert (type(ids), ids.dtype) == (kind, dtype)


def test_casting_ids_gives_a_new_graph_with_the_features():
    g = graph((SRC, DST))
    g.ndata["x"] = values(3)
    assert (g.int().nodes().dtype, g.int().long().nodes().dtype, g.idtype) == (np.int32, np.int64, np.int64)
    assert g.int().ndata["x"] is g.ndata["x"]
    assert g.to("cpu") is g.cpu() is g["_E"] is g["_N", "_E", "_N"] is g


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_no_array_of_the_users_is_part_of_the_structure(convert):
    src, dst = convert(np.int32(SRC)), convert(np.int32(DST))
    g = graph((src, dst), idtype="int32")
    before = listed(g.adj_tensors("csc"))
    for ids in (src, dst, *g.edges(), *g.adj_tensors("csc"), *g.adj_tensors("coo")):
        ids[:] = 10**9
    assert (listed(g.edges()), listed(g.adj_tensors("csc"))) == ([SRC, DST], before)


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        (([0, -1], [0, 1]), {}, ArgumentError, r"src\[1\] is -1"),
        (([0, 1], [0, 3]), {"num_nodes": 3}, ArgumentError, r"dst\[1\] is 3, but there are 3 "),
        (([2**32], [0]), {"num_nodes": 3}, ArgumentError, r"src\[0\] is 4294967296"),
        ((np.uint64([2**64 - 1]), [0]), {"num_nodes": 3}, ArgumentError, "18446744073709551615"),
        (([2**62], [0]), {}, ArgumentError, r"largest id in src.* 2\*\*40"),
        (([2**70], [0]), {}, DTypeError, "64 bits"),
        (([0], [0]), {"num_nodes": 0}, ArgumentError, "No id is valid"),
        (([0], [0]), {"num_nodes": -1}, ArgumentError, "num_nodes .* -1"),
        (([0], [0]), {"num_nodes": 2**63}, ArgumentError, "num_nodes"),
        (([0], [0]), {"num_nodes": 2.0}, DTypeError, "num_nodes .* 2.0"),
        (([0], [0]), {"num_nodes": 2**31, "idtype": "int32"}, ArgumentError, "int32 .* 2147483648 nodes"),
        (([0], [0]), {"idtype": np.uint32}, DTypeError, "idtype"),
        (([0], [0]), {"device": "cuda:99"}, ArgumentError, "'cuda:99'"),
        (([0], [0]), {"framework": "mxnet"}, ArgumentError, "'mxnet'"),
        (([0.0], [1.0]), {}, DTypeError, "float64"),
        (([0.0], [1.0]), {"num_nodes": 2}, DTypeError, "float64"),
        (([True], [False]), {"num_nodes": 2}, DTypeError, "bool"),
        ((["a"], ["b"]), {"num_nodes": 2}, DTypeError, "src"),
        (([0, 1], [0]), {}, ArgumentError, r"\(2,\) .* \(1,\)"),
        (([[0, 1]], [[0, 1]]), {"num_nodes": 2}, ArgumentError, r"1-D, got shape \(1, 2\)"),
        ([(0, 1), (0,)], {}, ArgumentError, "differ in length"),
        (np.zeros((2, 5), int), {}, DTypeError, r"tuple\(array\)"),
        (("csr", 3), {}, DTypeError, "the edges must be"),
        (("csr", ([0, 3], [0], [])), {}, ArgumentError, "indptr"),
        (("csr", ([0, 2, 1, 2], [0, 0], [])), {}, ArgumentError, "indptr"),
        (("csr", ([0, 2], [0, 0], [1, 1])), {}, ArgumentError, "eids"),
        (("csc", ([0, 1, 1, 1], [0], [])), {"num_nodes": 2}, ArgumentError, "is 2, but indptr describes 3"),
    ],
)
def test_bad_edges_are_named(data, options, error, message):
    with pytest.raises(error, match=message):
        graph(data, **options)


@pytest.mark.parametrize("bad", [-1, 9, 2**32, -(2**63), 2**63 - 1])
@pytest.mark.parametrize("position", [0, 2**17, LONG - 1])
def test_a_bad_id_is_found_anywhere_in_a_long_list(position, bad):
    src, dst, *_ = oracles.random_ends(9, 9, LONG)
    dst[position] = bad
    with pytest.raises(ArgumentError, match=rf"dst\[{position}\] is {bad},"):
        graph((src, dst), num_nodes=9)


def test_a_huge_count_costs_nothing_until_an_array_needs_it():
    g = graph(([2**40 - 1], [0]))
    assert (g.num_nodes(), listed(g.edges()), listed(g.reverse().edges())[1]) == (
        2**40,
        [[2**40 - 1], [0]],
        [2**40 - 1],
    )
    with pytest.raises(ArgumentError, match="int32"):
        g.int()
    with pytest.raises(ArgumentError, match="the limit is"):
        g.edge_ids(0, 0)


@given(oracles.any_ends())
def test_queries_agree_with_a_list_of_pairs(ends):
    g, pairs = ends.graph(), list(zip(ends.src.tolist(), ends.dst.tolist(), strict=True))
    assert g.is_multigraph == (len(set(pairs)) < len(pairs))
    assert listed(g.edges("eid", "srcdst")) == sorted(range(len(pairs)), key=pairs.__getitem__)
    assert listed(g.in_degrees()) == [sum(v == n for _, v in pairs) for n in range(ends.num_dst)]
    assert listed(g.out_degrees()) == [sum(u == n for u, _ in pairs) for n in range(ends.num_src)]
    for v in range(ends.num_dst):
        assert listed(g.predecessors(v)) == [a for a, b in pairs if b == v]
        assert listed(g.in_edges([v, v], "eid")) == 2 * [i for i, pair in enumerate(pairs) if pair[1] == v]
        assert listed(g.has_edges_between(range(ends.num_src), v)) == [
            (u, v) in pairs for u in range(ends.num_src)
        ]
    for u, v in pairs:
        assert listed(g.successors(u)) == [b for a, b in pairs if a == u]
        assert g.edge_ids(u, v) == pairs.index((u, v))
        assert listed(g.edge_ids(u, v, return_uv=True)[2]) == [i for i, p in enumerate(pairs) if p == (u, v)]
    matrix = np.zeros((ends.num_src, ends.num_dst))
    np.add.at(matrix, (ends.src, ends.dst), 1)
    np.testing.assert_array_equal(g.adj_external(scipy_fmt="csr").toarray(), matrix)
    np.testing.assert_array_equal(g.adj_external(transpose=True).to_dense(), matrix.T)


def test_an_int_gives_an_int():
    g = SMALL.graph()
    found = g.in_degrees(2), g.out_degrees(np.int64(5)), g.edge_ids(1, 2), g.has_edges_between(5, 0)
    assert [(type(x), x) for x in found] == [(int, 4), (int, 0), (int, 1), (bool, False)]


QUERIES = {
    "in_degrees": lambda g, i: g.in_degrees(i),
    "out_degrees": lambda g, i: g.out_degrees([i]),
    "in_edges": lambda g, i: g.in_edges(i),
    "successors": lambda g, i: g.successors(i),
    "find_edges": lambda g, i: g.find_edges(i),
    "has_edges_between": lambda g, i: g.has_edges_between(0, i),
    "edge_ids": lambda g, i: g.edge_ids(i, 0),
    "nodes": lambda g, i: g.nodes[i],
    "edges": lambda g, i: g.edges[[i]],
    "remove_nodes": lambda g, i: g.remove_nodes(i),
    "remove_edges": lambda g, i: g.remove_edges(i),
    "pull": lambda g, i: g.pull(i, None, None),
    "push": lambda g, i: g.push(i, None, None),
    "send_and_recv": lambda g, i: g.send_and_recv(i, None, None),
    "apply_edges": lambda g, i: g.apply_edges(None, i),
    "apply_nodes": lambda g, i: g.apply_nodes(None, i),
    "filter_nodes": lambda g, i: g.filter_nodes(None, i),
    "filter_edges": lambda g, i: g.filter_edges(None, i),
}


@pytest.mark.parametrize("query", QUERIES.values(), ids=QUERIES)
def test_ids_are_checked_at_every_entry(query):
    g = SMALL.graph()
    for bad in (-1, 8, 2**32, 2**63):
        with pytest.raises(ArgumentError, match=f"is {bad}, but there are [68] "):
            query(g, bad)
    for bad in (0.5, [None]):
        with pytest.raises(DTypeError, match="integers"):
            query(g, bad)
    assert listed(g.edges()) == listed(SMALL[:2])


def test_absent_pairs_types_and_forms_are_named():
    g = SMALL.graph()
    for call, message in [
        (lambda: g.edge_ids([0, 5], [1, 0]), "no edge from 5 to 0"),
        (lambda: g.edge_ids([0, 1], [0, 1, 2]), "u has 2 ids but v has 3"),
        (lambda: g.num_nodes("user"), "'user'"),
        (lambda: g.num_edges("follows"), "'follows'"),
        (lambda: g.edges(form="vu"), "'vu'"),
        (lambda: g.adj_tensors("dense"), "'dense'"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            call()


def test_formats_are_cached_shared_and_never_a_limit():
    g = SMALL.graph()
    assert g.formats() == {"created": ["coo"], "not created": ["csr", "csc"]}
    g.clone().in_degrees()
    assert (g.formats()["created"], g.reverse().formats()["created"]) == (["coo", "csc"], ["coo", "csr"])
    g.create_formats_()
    assert g.formats()["not created"] == []
    assert listed(g.formats("csc").edges()) == listed(g.edges())


def test_a_block_has_two_sets_of_nodes():
    g = BLOCK.graph()
    g.srcdata["x"], g.dstdata["x"] = values(23), values(11)
    assert (g.is_block, g.is_homogeneous, g.ntypes) == (True, False, ["_N", "_N"])
    assert (g.num_nodes(), g.num_src_nodes(), g.num_dst_nodes(), len(g.dstnodes())) == (34, 23, 11, 11)
    assert g.nodes["_N"].data is g.srcnodes["_N"].data is g.srcdata
    assert g.dstnodes[[3]].data["x"] == values(11)[3]
    for call in (g.nodes, g.add_self_loop, g.reverse):
        with pytest.raises(ArgumentError, match="block"):
            call()
    named = create_block({("user", "buys", "item"): ([0], [1])}, {"user": 4}, {"item": 2})
    assert (named.num_nodes("user"), named.num_nodes("item"), named.etypes) == (4, 2, ["buys"])
    assert g.ndata["x"]["_N"] is g.srcdata["x"]


def test_features_are_held_by_reference():
    g, x = SMALL.graph(), torch.ones(6, 2, requires_grad=True)
    g.ndata.update(x=x, name=np.array(list("abcdef")))
    assert g.srcdata["x"] is g.dstdata["x"] is g.nodes["_N"].data["x"] is x
    assert g.ndata.pop("x") is x
    assert (list(g.ndata), "x" in g.ndata, g.ndata.get("x")) == (["name"], False, None)
    with pytest.raises(MissingFieldError, match=r"no feature 'x'.* 'name'"):
        del g.ndata["x"]


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        (values(5, 2), ArgumentError, r"'bad' has shape \(5, 2\).* 6 nodes"),
        (values(), ArgumentError, r"shape \(\)"),
        ([0] * 6, DTypeError, "'bad' .* list"),
        (torch.ones(6, device="meta"), DTypeError, "'bad' is on meta"),
    ],
)
def test_a_refused_write_changes_nothing(bad, error, message):
    g = SMALL.graph()
    with pytest.raises(error, match=message):
        g.ndata.update(good=values(6), bad=bad)
    assert not g.ndata


@oracles.both_engines
def test_writing_some_rows_makes_a_new_array_that_keeps_both_gradients(tensor):
    g, old, new = SMALL.graph(), *(tensor(values(n), requires_grad=True) for n in (6, 2))
    g.ndata["x"] = old
    g.nodes[[4, 1]].data.update(x=new, y=new)
    (g.ndata["x"] * tensor(np.arange(6.0))).sum().backward()
    assert listed([old, old.grad, new.grad]) == [listed(values(6)), [0, 0, 2, 3, 0, 5], [4, 1]]
    assert listed(g.ndata["y"]) == [0, values(2)[1], 0, 0, values(2)[0], 0]


def test_local_scope_undoes_assignments_even_after_an_error():
    g = SMALL.graph()
    ndata = g.ndata
    ndata["x"], g.edata["w"] = np.zeros(6), values(8)

    def scoped():
        with g.local_scope():
            ndata["x"][0], ndata["y"] = 1, values(6)
            del g.edata["w"]
            g.add_edges(7, 7)
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        scoped()
    assert (list(ndata), list(g.edata), ndata["x"][0], g.num_nodes()) == (["x"], ["w"], 1, 6)
    assert g.ndata is ndata


COPIES = {
    "clone": Graph.clone,
    "local_var": Graph.local_var,
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda g: pickle.loads(pickle.dumps(g)),
}


@pytest.mark.parametrize("ends", [SMALL, BLOCK, EMPTY["no nodes"]], ids=["small", "block", "empty"])
@pytest.mark.parametrize("how", COPIES)
def test_copies_have_their_own_mappings(how, ends):
    g = ends.graph().int()
    g.dstdata["x"], g.edata["w"] = torch.tensor(values(ends.num_dst)), nv.tensor(values(len(ends.src)))
    g.metadata["source"], g.title = "here", "mine"
    twin = COPIES[how](g)
    assert (repr(twin), twin.idtype, twin.metadata, twin.title) == (repr(g), np.int32, g.metadata, "mine")
    assert listed([*twin.edges(), twin.dstdata["x"]]) == listed([*g.edges(), g.dstdata["x"]])
    assert (twin.edata["w"] is g.edata["w"]) == (how not in ("deepcopy", "pickle"))
    assert (twin.srcdata is twin.dstdata) == (not g.is_block)
    twin.edata.clear()
    assert "w" in g.edata


def test_a_pickle_is_checked_like_any_other_input():
    state, g = SMALL.graph().__getstate__(), object.__new__(Graph)
    with pytest.raises(ArgumentError, match=r"src\[5\] is 4"):
        g.__setstate__({**state, "counts": [4]})
    with pytest.raises(FileError, match="format 99"):
        g.__setstate__({**state, "version": 99})


def test_scipy_entries_run_from_row_to_column():
    g = nv.graph.from_scipy(sparse.csr_array(np.array([[0, 2.0, 0], [0, 0, 0], [3, 0, 4]])), "w")
    assert listed([*g.edges(), g.edata["w"]]) == [[0, 2, 2], [1, 0, 2], [2, 3, 4]]
    with pytest.raises(ArgumentError, match=r"square, got shape \(2, 3\)"):
        nv.graph.from_scipy(sparse.csr_array((2, 3)))


def test_networkx_both_ways():
    networkx = pytest.importorskip("networkx")
    theirs = networkx.Graph()
    theirs.add_nodes_from([("c", {"x": 3.0}), ("a", {"x": 1.0}), ("b", {"x": 2.0})])
    theirs.add_edge("c", "a", w=[5, 6])
    g = nv.graph.from_networkx(theirs, ["x"], ["w"])
    assert listed([*g.edges(order="srcdst"), g.ndata["x"], g.edata["w"][0]]) == [
        [0, 2],
        [2, 0],
        [1, 2, 3],
        [5, 6],
    ]
    assert g.ndata["x"].dtype == np.float32
    back = nv.graph.from_networkx(nv.graph.to_networkx(SMALL.graph()), edge_id_attr_name="id")
    assert (back.num_nodes(), listed(back.edges())) == (6, listed(SMALL[:2]))
    with pytest.raises(ArgumentError, match="no attribute 'y'"):
        nv.graph.from_networkx(theirs, ["y"])


def test_random_edges_are_distinct_and_seeded():
    first = nv.graph.rand_graph(5, 20)
    nv.manual_seed(0)
    assert listed(nv.graph.rand_graph(5, 20).edges()) == listed(first.edges())
    assert (first.num_nodes(), first.num_edges(), first.is_multigraph) == (5, 20, False)
    with pytest.raises(ArgumentError, match="26 distinct edges from 5 nodes"):
        nv.graph.rand_graph(5, 26)


def test_what_is_not_ids_gets_the_fix_for_its_kind():
    g = SMALL.graph()
    with pytest.raises(DTypeError, match=r"v must .* bool\. For a mask, pass the positions"):
        g.in_degrees(np.arange(6) > 2)
    with pytest.raises(DTypeError, match=r"nodes must be .* range .* got slice\(0, 2, None\)"):
        g.nodes[0:2]
    with pytest.raises(DTypeError, match=r"src must .* Number them from 0"):
        nv.graph.graph((["ann"], ["bob"]))


def test_from_networkx_names_what_it_cannot_number():
    networkx = pytest.importorskip("networkx")
    with pytest.raises(DTypeError, match="nx_graph must be a NetworkX graph, got list"):
        nv.graph.from_networkx([(0, 1)])
    with pytest.raises(DTypeError, match=r"cannot be sorted.*convert_node_labels_to_integers"):
        nv.graph.from_networkx(networkx.Graph([(1, "a")]))

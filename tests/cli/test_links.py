"""`--task link`."""

import json
from itertools import groupby

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from nervure._cli import _edges, _links, _links_split
from nervure._cli._settings import choose
from nervure.errors import FileError
from nervure.io._graph_data import GraphData
from tests.cli.samples import rows_of


def write_villages(path):
    """60 nodes in 6 villages, with most of the edges within each and none between."""
    src, dst = np.nonzero(np.triu(np.arange(60) % 6 == np.arange(60)[:, None] % 6, 1))
    kept = np.random.default_rng(0).random(len(src)) < 0.7
    path.write_text("".join(f"n{u} n{v}\n" for u, v in zip(src[kept], dst[kept], strict=True)))
    return {(f"n{u}", f"n{v}") for u, v in zip(src[kept], dst[kept], strict=True)}


def write_triples(folder):
    """Each of 4 ranks of 8 is above the next, and beside itself."""
    rows = [
        f"e{u}\t{'above' if u // 8 < v // 8 else 'beside'}\te{v}\n"
        for u in range(32)
        for v in range(u + 1, min(u // 8 * 8 + 16, 32))
    ]
    folder.mkdir()
    parts = np.split(np.random.default_rng(0).permutation(rows), [30, 60])
    for name, part in zip(("test", "valid", "train"), parts, strict=True):
        (folder / f"{name}.txt").write_text("".join(part))


def undirected(edges):
    return {(min(u, v), max(u, v), t) for u, v, t in zip(*map(list, vars(edges).values()), strict=True)}


@given(
    st.lists(st.tuples(*[st.integers(0, 7)] * 2, st.integers(0, 1), st.integers(0, 2)), min_size=1),
    st.booleans(),
)
def test_no_pair_is_in_two_parts_and_no_decoy_is_an_edge(rows, masked):
    src, dst, types, part = np.array(rows).T
    masks = {"train_mask": part == 0, "val_mask": part == 1, "test_mask": part == 2} if masked else {}
    data, edges = GraphData(src, dst, {"id": np.arange(8)}, masks), _edges.Edges(src, dst, types)
    rng = np.random.default_rng(0)
    try:
        parts, _ = _links_split.split("data", data, edges, rng, [])
    except FileError:
        assume(False)
    first, second = ({pair[:2] for pair in undirected(edges[types == t])} for t in (0, 1))

    def told(some):
        """Two types that join the same pairs tell the same."""
        return {(u, v, t * (first != second)) for u, v, t in undirected(some)}

    pairs = list(map(told, parts.values()))
    assert sum(map(len, pairs)) == len(told(edges))
    assert set().union(*pairs) == told(edges)
    assert not masked or pairs[2] >= told(edges[part == 2])
    known = np.sort(_links_split.keys(edges, 8, ordered=False))
    tested, decoys = _links_split.contrasted(parts["test"], known, 8, rng, typed=True)
    assert not undirected(decoys) & undirected(edges)
    assert ((tested.src == decoys.src) | (tested.dst == decoys.dst)).all()


@pytest.mark.parametrize("flags", [{}, {"directed": True}, {"fanouts": (-1, -1)}], ids=str)
def test_hidden_edges_carry_no_messages(monkeypatch, flags):
    src, dst = np.random.default_rng(0).integers(50, size=(2, 300))
    data = GraphData(np.append(src, dst), np.append(dst, src), {"id": np.arange(50)})
    seen, split = [], _links_split.split
    monkeypatch.setattr(_links_split, "split", lambda *given: seen.append(split(*given)) or seen[0])
    task = _links.prepare("data", data, choose("sage", task="link", **flags))
    hidden = {pair[:2] for part in ("val", "test") for pair in undirected(seen[0][0][part])}
    assert len(hidden) > 30
    for (graphs, *_), _ in (*task.train, *task.validation):
        for g in graphs if isinstance(graphs, list) else [graphs]:
            u, v = g.edges()
            if g.is_block:
                u, v = g.srcdata["_ID"][u], g.dstdata["_ID"][v]
            assert not hidden & {*zip(u, v, strict=True), *zip(v, u, strict=True)}


@pytest.mark.parametrize("masks", [(), ("test_mask",), ("train_mask", "val_mask", "test_mask")], ids=str)
def test_a_type_that_mirrors_another_does_not_give_its_hidden_edges_away(masks):
    users, items = np.divmod(np.random.default_rng(0).permutation(400)[:200], 20)
    src, dst, types = np.append(users, items + 20), np.append(items + 20, users), np.repeat([0, 1], 200)
    part = np.append(np.arange(200) % 3, np.full(200, -1))  # only the first type has masks
    given = {name: part == ("train_mask", "val_mask", "test_mask").index(name) for name in masks}
    data, edges = GraphData(src, dst, {"id": np.arange(40)}, given), _edges.Edges(src, dst, types)
    parts, _ = _links_split.split("data", data, edges, np.random.default_rng(0), notes := [])
    train, val, test = ({pair[:2] for pair in undirected(found)} for found in parts.values())
    assert len(train) + len(val) + len(test) == 200
    assert ("Left out 200 edges that are in none of the data's splits." in notes) == (len(masks) == 3)
    shown = _links_split.visible("data", data, edges, [])
    assert len(shown) == {0: 400, 1: 2 * 134, 3: 67}[len(masks)]
    assert not masks or not test & {pair[:2] for pair in undirected(shown)}


def test_random_edges_cannot_be_predicted(nervure):
    src, dst = np.random.default_rng(0).integers(1000, size=(2, 5000))
    np.savez("g.npz", src=np.append(src, dst), dst=np.append(dst, src))
    report = json.loads(nervure("train g.npz --task link --epochs 30 --json").out)
    assert abs(report["test_auc"] - 0.5) < 0.06  # three standard errors for 500 edges and 500 decoys


@given(st.lists(st.integers(0, 5), min_size=1), st.lists(st.integers(0, 5), min_size=1))
def test_auc_counts_the_pairs_in_order(edges, decoys):
    expected = np.mean([(a > b) + (a == b) / 2 for a in edges for b in decoys])
    truth = np.repeat([1, 0], [len(edges), len(decoys)])
    assert _links.auc(np.array(edges + decoys, float), truth) == pytest.approx(expected)


@pytest.mark.parametrize("flags", ["", "--fanouts 5,5 --batch-size 64"])
def test_train_then_predict(nervure, refused, tmp_path, flags):
    edges = write_villages(tmp_path / "g.txt")
    report = json.loads(nervure(f"train g.txt --task link --epochs 40 {flags} --out run --json").out)
    assert report["test_auc"] > 0.9

    nervure("predict run g.txt --out all.csv --top 1000")
    every = {(row["source"], row["target"]): float(row["link_score"]) for row in rows_of("all.csv")}
    assert len(every) == 60 * 59 - 2 * len(edges)
    assert not every.keys() & (edges | {(v, u) for u, v in edges})
    nervure("predict run g.txt --out top.csv --top 2 --batch-size 7")
    for source, rows in groupby(rows_of("top.csv"), lambda row: row["source"]):
        best = sorted((score for pair, score in every.items() if pair[0] == source), reverse=True)[:2]
        assert [float(row["link_score"]) for row in rows] == pytest.approx(best, abs=1e-4)

    asked = [("n5", "n0"), ("n0", "n1"), ("n5", "n0")]
    (tmp_path / "pairs.csv").write_text("source,target\n" + "".join(f"{u},{v}\n" for u, v in asked))
    nervure("predict run g.txt --out p.csv --pairs pairs.csv")
    assert [float(row["link_score"]) for row in rows_of("p.csv")] == pytest.approx([every[x] for x in asked])
    assert "holds no predictions" in refused("predict run g.txt --out pairs.csv --pairs pairs.csv")
    assert "--pairs is empty" in refused("predict run g.txt --out p.csv --pairs", "")
    (tmp_path / "pairs.csv").write_text("n0,n1\nn2,n99\n")
    assert "'n99' is not a node of g.txt" in refused("predict run g.txt --out p.csv --pairs pairs.csv")
    (tmp_path / "pairs.csv").write_text("user,item\nn0,n1\n")
    assert "a header must be source,target" in refused("predict run g.txt --out p.csv --pairs pairs.csv")


def test_triples_have_types_and_a_direction(nervure, refused, tmp_path):
    write_triples(tmp_path / "kg")
    report = json.loads(nervure("train kg --epochs 60 --out run --json").out)
    assert (report["model"], report["split"]["made"]) == ("rgcn", [])
    assert report["test_auc"] > 0.9
    (tmp_path / "asked.txt").write_text("e1\tabove\te9\ne9\tabove\te1\n")
    assert "were hidden" in nervure("predict run kg --out p.csv --pairs asked.txt").err
    forward, backward = rows_of("p.csv")
    assert list(forward.values())[:3] == ["e1", "above", "e9"]
    assert float(forward["link_score"]) > 0.5 > float(backward["link_score"])
    nervure("predict run kg --out p.csv --top 1")
    found = {f"{row['source']}\t{row['relation']}\t{row['target']}" for row in rows_of("p.csv")}
    assert not found & set((tmp_path / "kg/train.txt").read_text().splitlines())
    assert len(found & set((tmp_path / "kg/test.txt").read_text().splitlines())) > 8
    (tmp_path / "asked.txt").write_text("e1\tbelow\te9\n")
    assert "edge type 'below'" in refused("predict run kg --out p.csv --pairs asked.txt")


def test_types_that_no_edge_has_take_no_weights():
    names = list(map(str, range(1001)))
    data = GraphData(
        *np.zeros((2, 3), int), {}, {"_TYPE": np.array([1000, 2, 1000])}, {"relation_names": names}
    )
    found, places = _edges.relations(data)
    assert (found, places.tolist()) == (["2", "1000"], [1, 0, 1])


@pytest.mark.slow
@pytest.mark.parametrize(("data", "least"), [("cora.npz", 0.88), ("umls", 0.95)])
def test_published_graphs(nervure, shared, data, least):
    done = nervure("train --task link --json", shared / "data/graphs" / data)
    assert json.loads(done.out)["test_auc"] >= least

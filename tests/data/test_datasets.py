"""The data sets against plain definitions. `test_against_dgl.py` compares them with DGL's."""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import nervure as nv
from nervure import data
from nervure.errors import ArgumentError, FileError
from tests.data import raw_files
from tests.io.reading import write
from tests.real_dgl import assert_same, described

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:rdflib")


def pairs(g, etype=None):
    return list(zip(*(end.tolist() for end in g.edges(etype=etype)), strict=True))


@pytest.mark.parametrize(
    ("cached", "broken", "present", "force", "expected"),
    [
        (False, False, False, False, "download process save"),
        (False, False, True, False, "process save"),
        (True, False, False, False, "load"),
        (True, True, True, False, "load process save"),
        (True, False, True, True, "process save"),
    ],
)
def test_the_life_cycle(home, cached, broken, present, force, expected):
    calls = []

    def step(name):
        return lambda self: calls.append(name) or (name == "load" and broken and 1 / 0)

    steps = {name: step(name) for name in ("download", "process", "save", "load")}
    if present:
        (home / "mine").mkdir(parents=True)
    mine = type("Mine", (data.DGLDataset,), {**steps, "has_cache": lambda self: cached})(
        "mine", force_reload=force
    )
    assert calls == expected.split()
    assert mine.raw_path == mine.save_path == str(home / "mine")


def test_citation_graph(home):
    x, y, neighbours, test = raw_files.planetoid(home, "citeseer", gaps=4)
    dataset = data.CiteseerGraphDataset()
    [g] = dataset

    both_ways = {pair for u, row in neighbours.items() for v in row for pair in ((u, v), (v, u))}
    assert sorted(pairs(g)) == sorted(both_ways)
    known = np.r_[:520, test]
    expected = x[known] / np.maximum(x[known].sum(axis=1, keepdims=True), 1e-30)
    np.testing.assert_allclose(g.ndata["feat"][known], expected, rtol=1e-6)
    assert g.ndata["label"][known].tolist() == y[known].tolist()
    assert g.ndata["label"][523:527].tolist() == [0] * 4
    assert [g.ndata[f"{part}_mask"].sum() for part in ("train", "val", "test")] == [12, 500, 36]
    assert (dataset.num_classes, dataset.raw_path) == (3, str(home / "citeseer_d6836239"))
    one_way = pairs(data.CiteseerGraphDataset(reverse_edge=False)[0])
    assert sorted(map(sorted, one_way)) == sorted([u, v] for u, v in both_ways if u <= v)
    assert data.CiteseerGraphDataset(reorder=True)[0].num_edges() == len(both_ways)


def test_published_cora(shared, home):
    folder = raw_files.folder(home, "cora_v2", "cora_v2.zip")
    for file in (shared / "data/graphs/planetoid").iterdir():
        shutil.copy(file, folder / file.name.replace("cora", "cora_v2"))
    g = data.CoraGraphDataset()[0]
    assert (g.num_nodes(), g.num_edges(), g.ndata["train_mask"].sum()) == (2708, 10556, 140)


def test_tu_sets(home):
    raw_files.tu(home, "SET", ["graph_labels", "node_labels", "edge_labels", "edge_attributes"])
    dataset = data.TUDataset("SET", transform=lambda g: g.add_self_loop())
    g, label = dataset.graphs[2], dataset[-1][1]
    assert (pairs(g), label.tolist(), dataset.num_classes) == ([(0, 2), (0, 1), (3, 0)], [1], 2)
    assert g.ndata["node_labels"].tolist() == [[1], [1], [3], [0]]
    assert g.edata["edge_attr"].tolist() == [[6 / 8], [7 / 8], [4 / 8]]
    assert [g.num_edges() for g, _ in dataset] == [g.num_edges() for g, _ in dataset] == [8, 3, 7]

    legacy = data.LegacyTUDataset("SET", max_allow_node=3)
    assert ([int(label) for _, label in legacy], legacy.statistics()) == ([2, 0], (4, 3, 3))


def test_gin(home):
    path = write(home, "GINDataset/dataset/G/G.txt", "2\n2 5\n7 1 1\n9 0\n\n1 3\r\n7 0\n")
    dataset = data.GINDataset("G", self_loop=True)
    assert [(pairs(g), int(label)) for g, label in dataset] == [([(0, 1), (0, 0), (1, 1)], 0), ([(0, 0)], 1)]
    assert dataset[0][0].ndata["attr"].tolist() == [[1, 0], [0, 1]]
    assert data.GINDataset("G", True, degree_as_nlabel=True)[0][0].ndata["label"].tolist() == [1, 2]
    for text, message in [
        ("1\n2 0\n0 1 2\n0 0\n", "line 3: '0 1 2' is not"),
        ("9999999999\n1 0\n0 0\n", "cut short"),
    ]:
        path.write_text(text)
        with pytest.raises(FileError, match=message):
            data.GINDataset("G", False)


def test_reddit_is_renumbered_whole_and_cached(home):
    path = raw_files.reddit(home)
    g, stored, edges = (
        data.RedditDataset()[0],
        np.load(path / "reddit_data.npz"),
        np.load(path / "reddit_graph.npz"),
    )
    old = np.array([np.abs(stored["feature"] - row).sum(axis=1).argmin() for row in g.ndata["feat"]])
    assert sorted((old[u], old[v]) for u, v in pairs(g)) == sorted(
        zip(edges["row"], edges["col"], strict=True)
    )
    assert g.ndata["val_mask"].tolist() == (stored["node_types"][old] == 2).tolist()

    (path / "reddit_data.npz").unlink()
    assert_same(described(data.RedditDataset()[0]), described(g))
    write(path, "dgl_graph.bin", b"damaged")
    with pytest.raises(
        FileError, match=rf"reddit_data.npz: is missing; unpack https://.*reddit.zip in {path}"
    ):
        data.RedditDataset()


def test_ids_in_raw_arrays_are_checked(home):
    path = raw_files.benchmark(home, "coauthor_cs")
    arrays = dict(np.load(path))
    arrays["adj_indices"][3] = 14
    np.savez(path, **arrays)
    with pytest.raises(FileError, match=r"coauthor_cs.npz: indices\[3\] is 14"):
        data.CoauthorCSDataset()


def test_qm9_joins_near_atoms(home):
    positions = raw_files.qm9(home)[3:8]
    g, label = data.QM9Dataset(["gap"], cutoff=1.5)[1]
    near = [
        (u, v) for u in range(5) for v in range(5) if 0 < np.linalg.norm(positions[u] - positions[v]) <= 1.5
    ]
    assert (pairs(g), label.shape) == (near, (1,))
    assert pairs(data.QM9EdgeDataset(["mu"])[1][0]) == [(4, 3), (1, 2), (0, 4)]
    with pytest.raises(FileError, match="has no array 'weight'; found N, R, Z, mu, gap"):
        data.QM9Dataset(["weight"])


def test_knowledge_graph_masks(home):
    triples = raw_files.knowledge(home, "wn18")
    dataset = data.WN18Dataset()
    g = dataset[0]
    found = np.column_stack([g.edges()[0], g.edata["etype"], g.edges()[1]])
    backwards = triples[25:, ::-1] + np.array([0, 4, 0])
    assert sorted(found[g.edata["test_edge_mask"]].tolist()) == sorted(triples[25:].tolist())
    assert sorted(found[g.edata["test_mask"]].tolist()) == sorted(
        [*triples[25:].tolist(), *backwards.tolist()]
    )
    assert (dataset.num_nodes, dataset.num_rels) == (9, 4)


def test_rdf_hides_the_relations_that_tell_the_label(home):
    raw_files.rdf(home, "aifb")
    dataset = data.AIFBDataset()
    g = dataset[0]
    names = {name.removeprefix("rev-") for name in g.etypes}
    assert names == {"ontology#author", "ontology#name", "22-rdf-syntax-ns#type"}
    people = g.nodes["Personen"].data
    assert (people["train_mask"].sum(), people["test_mask"].sum(), dataset.num_classes) == (3, 2, 3)
    assert ((people["label"] >= 0) == (people["train_mask"] | people["test_mask"])).all()
    assert data.AIFBDataset(insert_reverse=False)[0].num_edges() == g.num_edges() // 2


def test_generated_sets_need_no_folder(home):
    club = data.KarateClubDataset()[0]
    assert (club.num_nodes(), club.num_edges(), club.ndata["label"].sum()) == (34, 156, 17)
    graphs = data.MiniGCDataset(10, 8, 9)
    assert [int(label) for _, label in graphs] == [0, 1, 2, 3, 4, 5, 6, 7, 7, 7]
    assert [graphs[i][0].num_edges() - 8 for i in (0, 1, 2, 4, 6)] == [16, 14, 28, 24, 56]
    assert not home.exists()
    with pytest.raises(ArgumentError, match="min_num_v >= 6"):
        data.MiniGCDataset(8, 4, 5)


def test_split_dataset():
    parts = data.split_dataset("abcdefghijk", [0.5, 0.25, 0.25])
    assert ["".join(part) for part in parts] == ["abcde", "fg", "hijk"]
    shuffled = data.split_dataset(range(20), shuffle=True, random_state=3)
    assert [item for part in shuffled for item in part] == np.random.RandomState(3).permutation(20).tolist()
    with pytest.raises(ArgumentError, match="add up to 1"):
        data.split_dataset(range(5), [0.5, 0.6])


def test_a_random_node_split_is_kept():
    first, second = (data.AsNodePredDataset(data.KarateClubDataset(), [0.5, 0.25, 0.25]) for _ in range(2))
    parts = first.train_idx, first.val_idx, first.test_idx
    assert (list(map(len, parts)), sorted(np.concatenate(parts))) == ([17, 8, 9], list(range(34)))
    assert_same(described(list(second)), described(list(first)))
    with pytest.raises(ArgumentError, match=r"no 'train_mask'\. Pass split_ratio"):
        data.AsNodePredDataset(data.KarateClubDataset())


def test_an_ogb_set_gives_its_own_split():
    class Ogb(list):
        name = "ogb"

        def get_idx_split(self):
            return {"train": np.array([2]), "valid": np.array([0]), "test": np.array([1])}

    dataset = data.AsNodePredDataset(Ogb([(nv.graph.graph(([0], [2])), np.array([[4], [5], [4]]))]))
    assert (dataset.train_idx.tolist(), dataset[0].ndata["label"].tolist(), dataset.num_classes) == (
        [2],
        [4, 5, 4],
        2,
    )


CALLS = {
    "CoraGraphDataset": (),
    "TUDataset": ("FULL",),
    "GINDataset": ("TAGGED", True),
    "PPIDataset": ("valid",),
    "AmazonCoBuyPhotoDataset": (),
    "FraudYelpDataset": (),
    "QM9EdgeDataset": (),
    "FB15k237Dataset": (),
    "MUTAGDataset": (),
}


def test_every_framework_gives_the_same_items(home):
    torch = pytest.importorskip("torch")
    import nervure.compat.dgl as dgl

    raw_files.everything(home)
    for name, arguments in {**CALLS, "CSVDataset": (home / "shop",)}.items():
        bound = pickle.loads(pickle.dumps(getattr(dgl.data, name)(*arguments)))
        g = bound[0][0] if isinstance(bound[0], tuple) else bound[0]
        assert isinstance(bound, dgl.data.DGLDataset)
        assert type(g) is dgl.DGLGraph
        assert all(isinstance(x, torch.Tensor) for t in g.ntypes for x in g.nodes[t].data.values())
        for framework in ("numpy", "nervure"):
            item = getattr(data, name)(*arguments, framework=framework)[0]
            expected = eval(repr(described(g)).replace("torch.", ""), {"nan": np.nan})
            assert_same(described(item[0] if isinstance(item, tuple) else item), expected, name)


def test_dgls_small_helpers(tmp_path):
    pytest.importorskip("torch")
    from nervure.compat.dgl.data import utils

    utils.save_info(tmp_path / "a/info.pkl", {"classes": {1, 2}})
    utils.makedirs(tmp_path / "a")
    assert utils.load_info(tmp_path / "a/info.pkl") == {"classes": {1, 2}}
    assert utils.generate_mask_tensor(utils.idx2mask([2], 3)).tolist() == [False, False, True]
    assert utils._get_dgl_url("dataset/x.zip") == "https://data.dgl.ai/dataset/x.zip"


def test_data_sets_load_no_framework_and_no_downloader(home):
    raw_files.planetoid(home, "pubmed")
    code = (
        "import sys, nervure; nervure.data.PubmedGraphDataset(); print({'torch', 'pooch'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("set()\n")

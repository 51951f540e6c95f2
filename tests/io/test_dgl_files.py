"""DGL's .bin files."""

import gzip
import struct
import tracemalloc
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import nervure as nv
from nervure.errors import ArgumentError, DTypeError, FileError
from nervure.io import load_graphs, load_labels, read_graph, save_graphs
from tests.io.reading import refusal, write
from tests.real_dgl import assert_same, described, run_in_dgl

HEADER = 4096


def plain(src=(0, 2, 1, 2), dst=(1, 0, 1, 0), nodes=4, **ndata):
    g = nv.graph.graph((list(src), list(dst)), num_nodes=nodes)
    g.ndata.update({name: np.asarray(x) for name, x in ndata.items()})
    return g


def typed():
    edges = {("user", "rates", "item"): ([2, 0], [1, 1]), ("user", "knows", "user"): ([1, 0, 1], [2, 2, 0])}
    g = nv.graph.heterograph(edges, {"user": 3, "item": 2, "tag": 1}, idtype="int32")
    g.nodes["user"].data["label"] = np.array([1, 0, 1])
    g.nodes["item"].data["feat"] = np.array([[1.5], [2.5]], np.float32)
    g.edges["rates"].data["stars"] = np.array([4, 5], np.int8)
    return g


@pytest.fixture
def path(tmp_path):
    return tmp_path / "graphs.bin"


@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), max_size=12),
    arrays.arrays(
        st.sampled_from(["i1", "u1", "i2", "u4", "i8", "f2", "f4", "f8", "c8"]).map(np.dtype),
        st.lists(st.integers(0, 3), max_size=2).map(lambda rest: (10, *rest)),
    ),
    st.sets(st.sampled_from(["coo", "csr", "csc"])),
)
def test_what_is_saved_comes_back(tmp_path_factory, pairs, x, formats):
    path, g = tmp_path_factory.mktemp("bin") / "g.bin", nv.graph.graph(pairs, num_nodes=5)
    g.ndata["é"] = x[::-2]
    save_graphs(path, g, {"all": x.T, "one": np.array(2.5)}, sorted(formats))

    [back], labels = load_graphs(path)

    assert list(zip(*(end.tolist() for end in back.edges()), strict=True)) == pairs
    for got, given_ in ((back.ndata["é"], x[::-2]), (labels["all"], x.T), (labels["one"], np.array(2.5))):
        assert (got.dtype, got.shape, got.tobytes()) == (given_.dtype, given_.shape, given_.tobytes())
        assert got.flags.writeable
        assert got.flags.aligned


@pytest.mark.parametrize("framework", ["numpy", "nervure"])
def test_types_masks_and_choice_of_graphs(path, framework):
    save_graphs(path, [plain(mask=[True, False, True, True]), typed(), plain((), (), 0)], {"y": np.arange(3)})
    (empty, hetero, first, again), labels = load_graphs(path, [2, 1, 0, 0], framework=framework)

    assert (empty.num_nodes(), empty.num_edges()) == (0, 0)
    assert_same(described(hetero), described(typed()))
    assert described(first.ndata["mask"]) == {"dtype": "uint8", "shape": [4], "values": [1, 0, 1, 1]}
    assert again is not first
    assert labels["y"].tolist() == load_labels(path)["y"].tolist() == [0, 1, 2]
    assert isinstance(labels["y"], nv.Tensor if framework == "nervure" else np.ndarray)


def test_bfloat16_is_kept_in_torch_and_widened_elsewhere(path):
    torch = pytest.importorskip("torch")
    g, x = plain(), torch.tensor([1.5, -0.0, float("inf"), 3e38], dtype=torch.bfloat16, requires_grad=True)
    g.ndata["x"] = x
    save_graphs(path, g)
    assert torch.equal(load_graphs(path, framework="torch")[0][0].ndata["x"], x)
    assert load_graphs(path)[0][0].ndata["x"].tolist() == x.tolist()


def test_no_graphs_urls_and_compressed_files(path):
    save_graphs("memory://dgl/none.bin", [], {"y": np.ones(2)})
    assert load_graphs("memory://dgl/none.bin")[0] == []
    save_graphs(path, plain())
    packed = write(path.parent, "g.bin.gz", gzip.compress(path.read_bytes()))
    assert_same(described(load_graphs(packed)[0]), described([plain()]))


def test_the_header_is_padded_with_zeros_and_a_failed_write_changes_nothing(path):
    save_graphs(path, plain())
    before = path.read_bytes()
    assert before[32:HEADER] == bytes(HEADER - 32)
    with pytest.raises(DTypeError, match="'name' holds <U1, but the format stores only numbers"):
        save_graphs(path, [typed(), plain(name=list("abcd"))])
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda p: save_graphs(p, [1]), DTypeError, "g_list must be a graph"),
        (lambda p: save_graphs(p, plain(), {"y": [1]}), DTypeError, "'y': list"),
        (lambda p: save_graphs(p, plain(), np.ones(2)), DTypeError, "labels must be a dict"),
        (lambda p: save_graphs(p, plain(), formats="bsr"), ArgumentError, "formats must be among"),
        (lambda p: save_graphs(p, nv.graph.create_block(([0], [0]))), ArgumentError, "no blocks"),
        (lambda p: save_graphs(p.parent, plain()), FileError, "is a folder"),
        (lambda p: load_graphs(p, [1]), ArgumentError, r"idx_list\[0\] is 1, but there are 1 graphs"),
        (lambda p: load_graphs(p, [-1]), ArgumentError, r"idx_list\[0\] is -1"),
        (lambda p: load_graphs(p.with_name("other.bin")), FileError, "other.bin: no such file"),
        (lambda p: load_graphs(p.parent), FileError, "cannot be read"),
    ],
)
def test_bad_arguments(path, call, error, message):
    save_graphs(path, plain())
    with pytest.raises(error, match=message):
        call(path)


def changed(path, old, new):
    content = path.read_bytes()
    assert old in content
    path.write_bytes(content.replace(old, new, 1))
    return path


def test_other_versions_and_other_files_are_refused_by_name(path):
    save_graphs(path, plain())
    assert "format version 1, from DGL 0.4" in refusal(
        changed(path, struct.pack("<2Q", 2, 2), struct.pack("<2Q", 1, 2))
    )
    assert "is not a DGL graph file" in refusal(write(path.parent, "weights.bin", b"PK\3\4 and so on"))


@pytest.mark.parametrize(("formats", "number"), [("coo", 1), ("csr", 2), ("csc", 3)])
def test_early_files_number_their_one_format(path, formats, number):
    save_graphs(path, plain(), formats=formats)
    changed(path, struct.pack("<2Q", 2**32 + 2 ** (number - 1), 2**32 + 7), struct.pack("<2Q", number, 0))
    assert_same(described(load_graphs(path)[0]), described([plain()]))


@pytest.mark.parametrize(
    ("formats", "old", "new", "message"),
    [
        ("coo", (0, 2, 1, 2), (0, 4, 1, 2), "the id 4 where ids run from 0 to 3"),
        ("coo", (1, 0, 1, 0), (1, 0, -1, 0), "the id -1"),
        ("csr", (0, 1, 2, 4, 4), (0, 2, 1, 4, 4), "offsets"),
        ("csr", (0, 2, 1, 3), (0, 2, 2, 3), "each edge once"),
    ],
)
def test_ids_are_checked(path, formats, old, new, message):
    save_graphs(path, plain(), formats=formats)
    size = [8 * len(old)]
    changed(path, np.array([*size, *old]).tobytes(), np.array([*size, *new]).tobytes())
    assert message in refusal(path)


@pytest.fixture
def small(path):
    save_graphs(path, [typed(), typed()], {"labels": np.arange(2)}, ["csr"])
    first = path.read_bytes()
    save_graphs(path, [plain(x=np.ones((4, 2)))], formats=["coo", "csc"])
    return first, path.read_bytes()


def test_every_truncation_is_refused(small, path):
    for content in small:
        with path.open("wb") as stream:
            stream.write(content)
            for size in reversed(range(len(content))):
                stream.truncate(size)
                with pytest.raises(FileError, match=r"graphs.bin: is damaged or cut short"):
                    load_graphs(path)


def test_changed_bytes_give_a_refusal_or_a_sound_graph_in_little_memory(small, path):
    rng, refused = np.random.default_rng(0), 0
    for content in small:  # imports and compiles
        path.write_bytes(content)
        described(load_graphs(path))
    tracemalloc.start()
    try:
        for trial in range(600):
            content = bytearray(small[trial % 2])
            for at in rng.choice([*range(32), *range(HEADER, len(content))], 1 + trial % 3):
                content[at] ^= 1 << rng.integers(8) if trial % 4 < 2 else rng.integers(1, 256)
            path.write_bytes(content)
            try:
                for g in load_graphs(path)[0]:
                    for etype in g.canonical_etypes:
                        for ntype, ids in zip(etype[::2], g.edges(etype=etype), strict=True):
                            assert ((ids >= 0) & (ids < g.num_nodes(ntype))).all()
            except FileError as error:
                refused += "graphs.bin: " in str(error)
        assert tracemalloc.get_traced_memory()[1] < 5 << 20
    finally:
        tracemalloc.stop()
    assert refused > 450


def test_read_graph_batches_graphs_with_their_labels(path):
    graphs = [
        plain(attr=np.ones((4, 2))),
        plain([1], [0], 2, attr=np.zeros((2, 2))),
        plain((), (), 1, attr=[[2.0, 3.0]]),
    ]
    save_graphs(path, graphs, {"labels": np.array([[7], [-1], [7]])})
    g = read_graph(path)

    assert [end.tolist() for end in g.edges()] == [[0, 2, 1, 2, 5], [1, 0, 1, 0, 4]]
    assert (g.batch_num_nodes().tolist(), g.batch_num_edges().tolist()) == ([4, 2, 1], [4, 1, 0])
    assert g.ndata["feat"].dtype == np.float32
    assert g.ndata["feat"][:, 1].tolist() == [1, 1, 1, 1, 0, 0, 3]
    assert (g.metadata["graph_labels"].tolist(), g.metadata["class_names"]) == ([1, 0, 1], ["-1", "7"])

    save_graphs(path, graphs, {"energy": np.array([0.5, 1, 2])})
    assert read_graph(path).metadata["graph_attributes"].tolist() == [0.5, 1, 2]
    save_graphs(path, [plain(), typed()])
    assert "cannot be batched" in refusal(path)


def test_read_graph_numbers_types(path):
    save_graphs(path, typed())
    with warnings.catch_warnings(action="error"):
        g = read_graph(path)
    assert g.metadata["node_type_names"] == ["item", "tag", "user"]
    assert g.metadata["relation_names"] == ["knows", "rates"]
    assert [end.tolist() for end in g.edges()] == [[4, 3, 4, 5, 3], [5, 5, 3, 1, 1]]
    assert g.ndata["_TYPE"].tolist() == [0, 0, 1, 2, 2, 2]
    assert g.edata["_TYPE"].tolist() == [0, 0, 0, 1, 1]
    assert g.ndata["label"].tolist() == [-1, -1, -1, 1, 0, 1]
    assert g.ndata["feat"].ravel().tolist() == [1.5, 2.5, 0, 0, 0, 0]


def test_read_graph_restores_masks_and_relations(path):
    g = plain(train_mask=[True, False, False, True], labels=[2, 0, -1, 1])
    g.edata["etype"] = np.array([1, 0, 1, 1], np.int32)
    save_graphs(path, g)
    g = read_graph(path.parent)
    assert g.ndata["train_mask"].tolist() == [True, False, False, True]
    assert g.ndata["train_mask"].dtype == bool
    assert (g.ndata["label"].tolist(), g.edata["_TYPE"].tolist()) == ([2, 0, -1, 1], [1, 0, 1, 1])


GRAPHS = """
import torch
def filled(g):
    for ntype in g.ntypes:
        for name in "uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 bool".split():
            values = torch.arange(g.num_nodes(ntype) * 6).reshape(-1, 2, 3) % 5
            g.nodes[ntype].data[name] = values.to(getattr(torch, name))
    for etype in g.canonical_etypes:
        g.edges[etype].data["é"] = torch.arange(g.num_edges(etype)) / 2
    return g
edges = {("u", "r", "i"): ([2, 0], [1, 1]), ("u", "k", "u"): ([1, 0, 1], [2, 2, 0])}
edges["i", "r", "u"] = [], []
graphs = [
    filled(dgl.graph(([3, 0, 3, 1, 1], [1, 2, 1, 1, 0]), num_nodes=6)),
    filled(dgl.graph(([1, 0], [0, 2]), idtype=torch.int32)),
    filled(dgl.heterograph(edges, {"u": 3, "i": 2, "alone": 4})),
    filled(dgl.heterograph(edges, idtype=torch.int32)),
    filled(dgl.heterograph({("z", "to", "a"): ([0, 4], [1, 0])})),
    dgl.graph(([], []), num_nodes=0),
    dgl.graph(([], []), num_nodes=3),
]
labels = {"y": torch.arange(7), "many": torch.ones(2, 3, dtype=torch.float64)}
FORMATS = [None, "csr", "csc", ["coo", "csr", "csc"]]
for i, formats in enumerate(FORMATS):
    dgl.save_graphs(f"{writer}{i}.bin", graphs, labels, formats)
def loaded(writer):
    found = []
    for i in range(len(FORMATS)):
        graphs, labels = dgl.load_graphs(f"{writer}{i}.bin")
        picked = dgl.load_graphs(f"{writer}{i}.bin", [3, 0])[0]
        sums = [dgl.ops.copy_u_sum(g, g.ndata["float32"]) for g in graphs[:2]]
        found.append([graphs, labels, picked, sums, dgl.data.utils.load_labels(f"{writer}{i}.bin")])
    return found
"""


@pytest.mark.slow
def test_dgl_and_nervure_load_each_others_files(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    import nervure.compat.dgl as dgl

    monkeypatch.chdir(tmp_path)
    names = {"dgl": dgl, "writer": "ours"}
    exec(GRAPHS, names)
    from_ours, from_theirs = run_in_dgl(
        f"writer = 'theirs'\n{GRAPHS}\nout = loaded('ours'), loaded('theirs')", tmp_path
    )

    assert_same(from_ours, from_theirs)
    for writer in ("ours", "theirs"):
        assert_same(described(names["loaded"](writer)), from_theirs)


def test_read_graph_finds_classes_as_programs_save_them(path):
    beside = {"labels": np.array([1, 0, 0, 1], np.float32), "valid_mask": np.arange(4) == 2, "n": np.ones(1)}
    save_graphs(path, plain(), beside)
    g = read_graph(path)
    assert {name: (x.dtype, x.tolist()) for name, x in g.ndata.items() if name != "id"} == {
        "label": (np.int64, [1, 0, 0, 1]),
        "val_mask": (bool, [False, False, True, False]),
    }
    save_graphs(path, [plain(), plain()], {"y": np.array([[1.0], [0.0]])})
    found = read_graph(path).metadata
    assert (found["graph_labels"].tolist(), found["class_names"]) == ([1, 0], ["0", "1"])


def test_a_small_file_is_not_filled_out_to_a_huge_feature(path):
    g = nv.graph.heterograph({("few", "to", "many"): ([0], [0])}, {"few": 1, "many": 500_000})
    g.nodes["few"].data.update(feat=np.ones((1, 1000), np.float32), age=np.array([7]))
    save_graphs(path, g)
    with pytest.warns(UserWarning, match="skipped 'feat', which too few rows have"):
        assert set(read_graph(path).ndata) == {"id", "age", "_TYPE"}

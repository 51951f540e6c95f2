"""Features in .npy files, and `mmap=True`."""

import tracemalloc

import numpy as np
import pytest

import nervure as nv
from nervure.errors import ArgumentError
from nervure.io import read_graph
from tests.io.reading import edges_by_id, refusal, write


def npy_folder(folder, x):
    np.save(folder / "edge_index.npy", [[0, 2], [1, 0]])
    np.save(folder / "feat.npy", x)
    return folder


def table_folder(folder, x):
    write(folder, "edges.csv", "src,dst\n0,1\n2,0\n")
    np.save(folder / "features.npy", x)
    return folder


def npz(folder, x):
    np.savez(folder / "g.npz", src=[0, 2], x=x, dst=[1, 0])
    return folder / "g.npz"


def dgl_bin(folder, x):
    g = nv.graph.graph(([0, 2], [1, 0]), num_nodes=len(x))
    g.ndata["feat"] = x
    nv.io.save_graphs(folder / "g.bin", g)
    return folder / "g.bin"


STORES = pytest.mark.parametrize("store", [npy_folder, table_folder, npz, dgl_bin])


@STORES
@pytest.mark.parametrize("order", ["C", "F"])
def test_mapped_features_are_the_stored_ones_and_kernels_read_them(tmp_path, store, order):
    x = np.asarray(np.random.default_rng(0).random((4, 19), np.float32), order=order)
    path = store(tmp_path, x)
    whole, g = read_graph(path), read_graph(path, mmap=True)

    assert type(whole.ndata["feat"]) is np.ndarray
    assert isinstance(g.ndata["feat"], np.memmap)
    assert not g.ndata["feat"].flags.writeable
    assert edges_by_id(g) == edges_by_id(whole) == [(0, 1), (2, 0)]
    assert g.ndata["feat"].tolist() == whole.ndata["feat"].tolist() == x.tolist()
    assert nv.graph.ops.copy_u_sum(g, g.ndata["feat"])[:2].tolist() == x[[2, 0]].tolist()


@STORES
@pytest.mark.parametrize("framework", ["numpy", "nervure", "torch"])
def test_mapped_features_are_neither_copied_nor_checked(tmp_path, store, framework):
    if framework == "torch":
        pytest.importorskip("torch")
    path = store(tmp_path, np.full((8, 500_000), np.nan, np.float16))
    read_graph(path, mmap=True, framework=framework)  # imports and compiles
    tracemalloc.start()
    try:
        x = read_graph(path, mmap=True, framework=framework).ndata["feat"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (type(x), x.dtype, x.shape) == (np.memmap, np.float16, (8, 500_000))
    assert peak < 400_000  # less than one row
    assert "not a finite float32" in refusal(path)


@STORES
def test_a_short_file_is_refused_before_it_is_mapped(tmp_path, store):
    path = store(tmp_path, np.ones((4, 1000), np.float32))
    file = path if path.is_file() else next(path.glob("feat*"))
    file.write_bytes(file.read_bytes()[:-400])
    assert file.name in refusal(path, mmap=True)


def test_rows_follow_the_node_table(tmp_path):
    table_folder(tmp_path, np.arange(3))
    write(tmp_path, "nodes.csv", "id,label\n2,a\n0,b\n1,a\n")
    g = read_graph(tmp_path, mmap=True)
    assert (g.ndata["id"].tolist(), g.ndata["feat"].tolist()) == ([2, 0, 1], [[0], [1], [2]])
    write(tmp_path, "nodes.csv", "id,age\n2,1\n0,1\n1,1\n")
    assert "so does the column 'age'" in refusal(tmp_path)
    write(tmp_path, "nodes.csv", "id\n2\n0\n1\n7\n")
    assert "has 3 rows for 4 nodes" in refusal(tmp_path)


def test_without_a_node_table_ids_are_rows(tmp_path):
    table_folder(tmp_path, np.arange(6))
    write(tmp_path, "edges.csv", "5,2\n")
    write(tmp_path, "edges_labels.txt", "5 cat\n2 dog\n")
    g = read_graph(tmp_path)
    assert (edges_by_id(g), g.ndata["label"].tolist()) == ([(5, 2)], [-1, -1, 1, -1, -1, 0])
    write(tmp_path, "edges.csv", "5,2\n5,6\n")
    assert "has rows for the nodes 0 to 5" in refusal(tmp_path)


def test_what_cannot_be_mapped_says_why(tmp_path):
    np.savez_compressed(tmp_path / "g.npz", src=[0], dst=[1], x=np.ones((2, 2)))
    assert "x.npy is compressed" in refusal(tmp_path / "g.npz", mmap=True)
    edges = write(tmp_path, "tables/edges.csv", "0,1\n")
    assert "has no features.npy" in refusal(edges.parent, mmap=True)
    with pytest.raises(ArgumentError, match="mmap= does not apply"):
        read_graph(edges, mmap=True)
    assert "is compressed" in refusal(write(tmp_path, "g.bin.gz", ""), mmap=True)

"""Matrix Market, .npz and Planetoid."""

import contextlib
import io
import os
import pickle
import zipfile
from collections import defaultdict

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import nervure as nv
from nervure.io import read_graph
from tests.io.reading import edges_by_id, refusal, write

BANNER = "%%MatrixMarket matrix "


@pytest.mark.parametrize(
    ("text", "edges", "weight"),
    [
        ("coordinate pattern general\n% c\n\n3 3 2\n3 1\n\n1\t2", [(3, 1), (1, 2)], None),
        (
            "Coordinate Real Symmetric\r\n3 3 2\r\n2 1 .5\r\n3 3 2\r\n",
            [(2, 1), (3, 3), (1, 2)],
            [0.5, 2, 0.5],
        ),
        ("coordinate integer skew-symmetric\n3 3 1\n2 1 4\n", [(2, 1), (1, 2)], [4, -4]),
        ("array real general\n3 3\n" + "0\n7\n" + "0\n" * 7, [(2, 1)], [7]),
        ("coordinate pattern general\n3 3 0\n", [], None),
    ],
)
def test_matrix_market(tmp_path, text, edges, weight):
    g = read_graph(write(tmp_path, "m.mtx", BANNER + text))
    assert (g.num_nodes(), edges_by_id(g)) == (3, edges)
    assert (g.edata["weight"].tolist() if "weight" in g.edata else None) == weight


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("coordinate complex general\n1 1 0\n", "line 1"),
        ("coordinate real general\n2 3 0\n", "square"),
        ("coordinate real general\n2 2 99999999999\n1 1 1\n", "claims 99,999,999,999 entries"),
        ("array real general\n900000 900000\n1\n", "claims 810,000,000,000 entries"),
        ("coordinate real general\n2000000000 2000000000 1\n1 1 1\n", "2,000,000,000 nodes"),
        ("coordinate real general\n2 2 1\n1 2 1,5\n", "line 3"),
        ("coordinate real general\n2 2 1\n1 2 1e99\n", "finite"),
        ("coordinate pattern general\n2 2 1\n-1 2\n", "line 3"),
        ("coordinate pattern general\n2 2 1\n0 2\n", "out of bounds"),
        ("coordinate pattern general\n2 2 1\n1 3\n", "out of bounds"),
    ],
)
def test_bad_matrix_market(tmp_path, text, cause):
    assert cause in refusal(write(tmp_path, "m.mtx", BANNER + text))


def npz(tmp_path, **arrays):
    np.savez(tmp_path / "g.npz", **({"src": [2, 0], "dst": [0, 1]} | arrays))
    return tmp_path / "g.npz"


CSR = {"x_data": [1, 2], "x_indices": [1, 0], "x_indptr": [0, 1, 1, 2], "x_shape": [3, 2]}


@pytest.mark.parametrize("features", [CSR, {"x": [[0, 1], [0, 0], [2, 0]]}])
def test_npz(tmp_path, features):
    g = read_graph(npz(tmp_path, **features, label=[2, -1, 0], train_mask=[1, 0, 0], weight=[1, 2]))
    assert edges_by_id(g) == [(2, 0), (0, 1)]
    assert g.ndata["feat"].tolist() == [[0, 1], [0, 0], [2, 0]]
    assert (g.ndata["label"].tolist(), g.metadata["class_names"]) == ([2, -1, 0], ["0", "1", "2"])
    assert (g.ndata["train_mask"].dtype, g.edata["weight"].tolist()) == (bool, [1, 2])


def test_npz_with_names_and_unknown_arrays(tmp_path):
    with pytest.warns(UserWarning, match="'colour'"):
        g = read_graph(npz(tmp_path, id=["a", "b", "007"], y=["q", "", "p"], colour=[1]))
    assert edges_by_id(g) == [("007", "a"), ("a", "b")]
    assert g.ndata["label"].tolist() == [1, -1, 0]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"src": [0, -1]}, "src[1] is -1"),
        ({"src": [0.0, 1.0]}, "integers"),
        ({"src": [0]}, "dst has 2"),
        ({"src": [0, 2_000_000_000]}, "2,000,000,001 nodes"),
        ({"label": [0, 1]}, "src[0] is 2"),
        ({"label": [0, 1, 2**40]}, "label[2]"),
        ({"label": np.array([0, 1, None])}, "unpickled"),
        ({"x": [[1], [np.nan], [1]]}, "x[1, 0] is nan"),
        ({"x": np.ones((4, 1)), "label": [0, 0, 0]}, "disagree"),
        ({"id": [4, 5, 4]}, "more than once"),
        ({"train_mask": [0, 1, 2]}, "train_mask"),
        (CSR | {"x_indices": [1, 2]}, "x_indices[1] is 2"),
        (CSR | {"x_indptr": [0, 2, 1, 2]}, "x_indptr"),
        (CSR | {"x_shape": [3, 10**13]}, "GiB"),
    ],
)
def test_bad_npz(tmp_path, arrays, cause):
    assert cause in refusal(npz(tmp_path, **arrays))


def test_npz_that_claims_more_than_it_holds(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**12,)})
    path = npz(tmp_path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("x.npy", header.getvalue())
    assert "4,000,000,000,000 bytes" in refusal(path)
    assert "not a whole .npz" in refusal(write(tmp_path, "g.npz", path.read_bytes()[:-30]))


def planetoid(tmp_path, protocol=2):
    """Five nodes, of which the test nodes are 4 and 2, so 3 is a gap."""
    parts = {
        "allx": scipy.sparse.csr_matrix([[1.0, 0], [0, 2]]),
        "tx": scipy.sparse.csr_matrix([[4.0, 0], [0, 3]]),
        "y": np.array([[0, 1]]),
        "ally": np.array([[0, 1], [1, 0]]),
        "ty": np.asfortranarray([[0, 1], [0, 1]]),
        "graph": defaultdict(list, {0: [4, 4, 0], 1: [], 2: [np.int32(3)], 3: [2], 4: []}),
    }
    for name, part in parts.items():
        write(tmp_path, f"ind.toy.{name}", pickle.dumps(part, protocol))
    write(tmp_path, "ind.toy.test.index", "4\n2\n")
    return tmp_path


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_planetoid_with_a_gap(tmp_path, protocol):
    g = read_graph(planetoid(tmp_path, protocol))
    assert edges_by_id(g) == [(0, 4), (2, 3), (3, 2), (4, 0)]
    assert g.ndata["feat"].tolist() == [[1, 0], [0, 2], [0, 3], [0, 0], [4, 0]]
    assert g.ndata["label"].tolist() == [1, 0, 1, -1, 1]
    masks = [np.flatnonzero(g.ndata[f"{part}_mask"]).tolist() for part in ("train", "val", "test")]
    assert masks == [[0], [1], [2, 4]]


def test_planetoid_runs_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    write(planetoid(tmp_path), "ind.toy.graph", pickle.dumps(MakesAFolder()))
    assert "mkdir" in refusal(tmp_path)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("part", "content"),
    [
        ("graph", b"\x80\x02})" + b"\x85" * 200_000 + b"K\x00s."),
        ("graph", b"\x80\x02]r\xff\xff\xff\x7f."),
        ("graph", pickle.dumps({0: [5], 1: [], 2: [], 3: [], 4: []})),
        ("ally", pickle.dumps(np.array([[None]]))),
        ("ty", pickle.dumps(np.eye(3))),
        ("tx", b""),
        ("test.index", "4\n4\n"),
        ("test.index", "4\n99999999999\n"),
    ],
    ids=["deep key", "huge memo", "neighbour", "objects", "shape", "empty", "repeat", "range"],
)
def test_bad_planetoid(tmp_path, part, content):
    write(planetoid(tmp_path), f"ind.toy.{part}", content)
    assert "ind.toy." in refusal(tmp_path)


@given(st.sampled_from(["allx", "ty", "graph"]), st.integers(0, 1000), st.integers(0, 255))
def test_a_changed_byte_gives_a_graph_or_a_file_error(tmp_path, part, at, byte):
    path = planetoid(tmp_path) / f"ind.toy.{part}"
    content = bytearray(path.read_bytes())
    content[at % len(content)] = byte
    path.write_bytes(content)
    with contextlib.suppress(nv.errors.FileError):
        assert read_graph(tmp_path).num_nodes() == 5

import numpy as np
import pytest
import scipy.sparse

from nervure.io import read_graph
from tests.io.reading import edges_by_id


@pytest.mark.parametrize(
    ("name", "nodes", "edges", "classes"),
    [
        ("citeseer.npz", 3327, 9104, 6),
        ("pubmed.npz", 19717, 88648, 3),
        ("blogcatalog.npz", 10312, 667966, 39),
        ("slashdot.npz", 82168, 948464, 0),
        ("ca-GrQc.txt", 5242, 28980, 0),
        ("karate.mtx", 34, 156, 2),
    ],
)
def test_published_sizes(shared, name, nodes, edges, classes):
    g = read_graph(shared / "data/graphs" / name)
    assert (g.num_nodes(), g.num_edges(), len(g.metadata.get("class_names", ()))) == (nodes, edges, classes)


@pytest.mark.parametrize("name", ["cora.npz", "planetoid", "planetoid/ind.cora.x"])
def test_cora(shared, name):
    g = read_graph(shared / "data/graphs" / name)
    with np.load(shared / "data/graphs/cora.npz") as cora:
        x = scipy.sparse.csr_array((cora["x_data"], cora["x_indices"], cora["x_indptr"]), cora["x_shape"])
        assert np.array_equal(g.ndata["feat"], x.toarray())
        assert np.array_equal(g.edges(), [cora["src"], cora["dst"]])
        for field in ("label", "train_mask", "val_mask", "test_mask"):
            assert np.array_equal(g.ndata[field], cora[field])


def test_raw_cora(shared):
    folder = shared / "data/graphs/cora_raw"
    g = read_graph(folder)
    rows = [line.split() for line in (folder / "cora.content").read_text().splitlines()]
    assert g.ndata["id"].tolist() == [int(row[0]) for row in rows]
    assert np.array_equal(g.ndata["feat"], [[cell == "1" for cell in row[1:-1]] for row in rows])
    assert [g.metadata["class_names"][i] for i in g.ndata["label"]] == [row[-1] for row in rows]
    assert np.array_equal(edges_by_id(g), np.loadtxt(folder / "cora.cites"))

import fsspec
import numpy as np
import pytest

from nervure.data import CSVDataset
from nervure.errors import ArgumentError, FileError
from tests.data import raw_files
from tests.io.reading import write
from tests.real_dgl import assert_same, described

META = "dataset_name: toy\nnode_data:\n- file_name: nodes.csv\nedge_data:\n- file_name: edges.csv\n"
NODES = 'node_id,label,feat\n10,1,"0.5,1.5"\n9,0,"2.5,3.5"\n'
EDGES = "src_id,dst_id,w\n10,9,0.25\n9,9,1.0\n"


def toy(folder, meta=META, nodes=NODES, edges=EDGES, **options):
    for name, text in (("meta.yaml", meta), ("nodes.csv", nodes), ("edges.csv", edges)):
        write(folder, name, text)
    return CSVDataset(folder, **options)


def test_ids_are_sorted_and_edges_keep_their_order(tmp_path):
    [g] = toy(tmp_path)
    assert g.canonical_etypes == [("_V", "_E", "_V")]
    assert [end.tolist() for end in g.edges()] == [[1, 0], [0, 0]]
    assert (g.ndata["label"].tolist(), g.ndata["feat"].tolist()) == ([0, 1], [[2.5, 3.5], [0.5, 1.5]])
    assert toy(tmp_path, edges="src_id,dst_id\n")[0].num_edges() == 0  # no stale cache


def test_several_graphs_and_types(tmp_path):
    dataset = CSVDataset(raw_files.csv_graphs(tmp_path))
    (first, values), (second, _) = dataset
    assert {name: x.tolist() for name, x in values.items()} == {"label": [1], "size": [0.5, 2.5]}
    assert first.nodes["user"].data["age"].tolist() == [5, 31]
    assert [end.tolist() for end in second.edges(etype="buys")] == [[1, 0], [0, 1]]
    features = {**second.nodes["user"].data, **second.nodes["item"].data}
    assert {name: f"{x.dtype}{list(x.shape[1:])}" for name, x in features.items()} == {
        **{"age": "int64[]", "feat": "float32[2]", "train_mask": "bool[]", "w": "float32[]"},
        **{"code": "int64[2]", "price": "float32[]", "grid": "int64[2, 2]"},
    }
    assert np.isnan(features["price"]).tolist() == [True, False]
    assert dataset[np.array([1])][0][0] is second


def test_a_parser_gets_a_data_frame(tmp_path):
    nodes = "node_id,colour,n\n10,red,1\n9,blue,2\n"
    [g] = toy(tmp_path, nodes=nodes, ndata_parser=lambda df: {"red": df["colour"] == "red", "n": df["n"] / 2})
    assert (g.ndata["red"].tolist(), g.ndata["n"].tolist()) == ([False, True], [1, 0.5])
    with pytest.raises(ArgumentError, match=r"gave 'x' as float64 of shape \(3,\)"):
        toy(tmp_path, ndata_parser=lambda df: {"x": np.ones(3)})
    with pytest.raises(ArgumentError, match="gave NoneType"):
        toy(tmp_path, ndata_parser=lambda df: None)


def test_tables_at_a_url_make_no_local_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in (("meta.yaml", META), ("nodes.csv", NODES), ("edges.csv", EDGES)):
        fsspec.filesystem("memory").pipe(f"/toy-tables/{name}", text.encode())
    assert CSVDataset("memory://toy-tables")[0].num_edges() == 2
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "nodes",
    [
        "\ufeffNode ID;label;feat\r\n10;1;0.5,1.5\r\n;;\r\n9;0;2.5,3.5\r\n",
        "My nodes\n\n" + NODES.replace("\n", "\r"),
        ',node_id,label,feat\n0,10,1,"[0.5, 1.5]"\n1,9,0,"[2.5, 3.5]"\n',
        "node_id\tlabel\tfeat\t\n10\t1\t[.5 1.5]\t\n9\t0\t[2.5 3.5]\t\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, nodes):
    assert_same(described(toy(tmp_path, nodes=nodes)[0]), described(toy(tmp_path)[0]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"meta": "[1"}, "meta.yaml: is not valid YAML"),
        ({"meta": "dataset_name: toy\n"}, "needs node_data"),
        ({"meta": META + "  etype: [a, b]\n"}, "etype in edge_data must be a list of three names"),
        ({"meta": META + "  etype: [a, b, _V]\n"}, "names the node type 'a'"),
        ({"meta": META + "- file_name: more.csv\n"}, "to two files"),
        ({"meta": META + "separator: ab\n"}, "separator must be one character"),
        ({"meta": META.replace("edges.csv", "links.csv")}, "links.csv: no such file"),
        ({"nodes": "id,x\n9,1\n"}, "no column 'node_id'; found 'id', 'x'; .* set node_id_field"),
        ({"nodes": "node_id\n9\n10\n9\n"}, "line 4, column 'node_id': '9' repeats the id of line 2"),
        ({"nodes": "node_id,x,x\n9,1,1\n"}, "two columns named 'x'"),
        ({"nodes": "node_id,x\n9,red\n10,blue\n"}, "line 2, column 'x': 'red' is not a number; .* parser"),
        (
            {"nodes": 'node_id,x\n9,"1.0,2.0"\n10,"1.0,2.0,3.0"\n'},
            "line 3, .* has 3 values where the first row has 2",
        ),
        ({"nodes": "node_id,x\n9,1.5\n10,(2.5)\n"}, r"'\(2.5\)' is not a number"),
        ({"nodes": "node_id;x\n9;0,5\n10;1,5\n"}, "'0,5' is ambiguous"),
        ({"edges": EDGES + "9,11,1\n"}, "line 4, column 'dst_id': '11' is not a node in 'nodes.csv'"),
        ({"nodes": "node_id,graph_id\n9,0\n10,1\n"}, "edges.csv: needs a column of graph ids"),
        (
            {"nodes": "node_id,graph_id\n9,0\n10,1\n", "edges": "src_id,dst_id,graph_id\n9,10,0\n"},
            "'10' is not a node of this row's graph",
        ),
        ({"edges": "src_id,dst_id,graph_id\n9,10,4\n"}, "'4' is not a graph in 'nodes.csv'"),
    ],
)
def test_faults(tmp_path, changes, message):
    with pytest.raises(FileError, match=message):
        toy(tmp_path, **changes)

import sys

import numpy as np
import pytest

import nervure as nv
from nervure.io import read_graph
from tests.io.reading import edges_by_id, refusal, write

NODES = "id,a,b,label,split\n7,0.5,1,dog,train\n3,2,-3,cat,val\n5,0,4,,test\n"


def folder(tmp_path, nodes, edges="src,dst\n3,7\n7,5\n"):
    write(tmp_path, "Nodes.CSV", nodes)
    write(tmp_path, "edges.csv", edges)
    return tmp_path


def check(g):
    assert edges_by_id(g) == [(3, 7), (7, 5)]
    assert {name: (g.ndata[name].tolist(), g.ndata[name].dtype) for name in g.ndata} == {
        "id": ([7, 3, 5], np.int64),
        "feat": ([[0.5, 1], [2, -3], [0, 4]], np.float32),
        "label": ([1, 0, -1], np.int64),
        "train_mask": ([True, False, False], bool),
        "val_mask": ([False, True, False], bool),
        "test_mask": ([False, False, True], bool),
    }
    assert g.metadata["class_names"] == ["cat", "dog"]


@pytest.mark.parametrize(
    "nodes",
    [
        NODES,
        NODES.replace(",", "\t").replace("\n", "\r\n"),
        NODES.replace(",", "; ").replace("\n", ";\n") + ";;;\n",
        "Export,,,,\n\n" + NODES.replace("id,a,b,label,split", "Node ID ,a,b,CLASS,Split"),
        NODES.replace("id,", "paper,"),
        NODES.replace("id,", ","),
        ",id,a,b,label,split\n0,7,0.5,1,dog,Train\n1,3,2,-3,cat,validation\n2,5,0,4,,test\n",
        'split,label,feat,id\ntrain,dog,"0.5,1",7\nval,cat,"2,-3",3\ntest,,"0,4",5\n',
        "id,x,y,train_mask,val_mask,test_mask\n"
        "7,[0.5 1],dog,True,0,\n3,[2 -3],cat,False,1,\n5,[0 4],,False,0,1\n",
    ],
)
def test_ways_to_save_one_table(tmp_path, nodes):
    check(read_graph(folder(tmp_path, nodes)))


@pytest.mark.parametrize(
    ("cells", "options", "label", "names"),
    [
        ("1 -1 1", {}, [1, 0, 1], ["-1", "1"]),
        ("100 20 NaN", {}, [1, 0, -1], ["20", "100"]),
        ("2 0 -1", {}, [1, 0, -1], ["0", "2"]),
        ("1 0 -1", {"unlabelled": "-1"}, [1, 0, -1], ["0", "1"]),
        ("1 0 -1", {"unlabelled": ""}, [2, 1, 0], ["-1", "0", "1"]),
        ("1 1.0 2", {}, [0, 0, 1], ["1", "2"]),
        ("EU NA unknown", {"unlabelled": "unknown"}, [0, 1, -1], ["EU", "NA"]),
    ],
)
def test_labels(tmp_path, cells, options, label, names):
    g = read_graph(folder(tmp_path, "id,label\n3,{}\n5,{}\n7,{}\n".format(*cells.split())), **options)
    assert (g.ndata["label"].tolist(), g.metadata["class_names"]) == (label, names)


def test_chosen_columns_and_the_rest(tmp_path):
    path = folder(tmp_path, "id,label,age,zip,Club\n3,Ann,30,1011,x\n5,Bo,40,,y\n7,Cy,50,2022,x\n")
    g = read_graph(path, label="club", features=["age"])
    assert g.metadata == {"class_names": ["x", "y"], "feature_names": ["age"]}
    assert g.ndata["feat"].tolist() == [[30], [40], [50]]
    assert g.ndata["label_column"].tolist() == ["Ann", "Bo", "Cy"]
    assert g.ndata["zip"].tolist() == ["1011", "", "2022"]
    assert "'topic'" in refusal(path, label="topic")


def test_names_isolated_nodes_and_no_edges(tmp_path):
    assert edges_by_id(read_graph(folder(tmp_path, "id\n007\n7\n8\n", "7,8\n"))) == [("7", "8")]
    g = read_graph(folder(tmp_path, NODES, "src,dst\n"))
    assert (g.num_nodes(), g.num_edges()) == (3, 0)


def test_rows_number_the_nodes_without_an_id_column(tmp_path):
    g = read_graph(folder(tmp_path, "x,y\n0.5,1\n0.25,2\n", "1,0\n"))
    assert edges_by_id(g) == [(1, 0)]
    assert g.metadata == {"feature_names": ["x", "y"]}


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        (NODES + "3,1,1,cat,val\n", ["line 5", "'3'", "line 3"]),
        (NODES.replace("5,0,4", "6,0,4"), ["edges.csv", "line 3", "'5'", "not a node"]),
        (NODES.replace("-3", "inf"), ["line 3", "'b'", "finite"]),
        (NODES.replace("-3", ""), ["line 3", "empty cell"]),
        (NODES.replace("val", "holdout"), ["line 3", "'holdout'"]),
        (NODES.replace(",a,", ",class,"), ["label="]),
        (NODES.replace(",a,", ",b,"), ["two columns"]),
        (NODES + "Total,2.5,2,,\n", ["line 5", "'Total'"]),
        (NODES[:-9], ["line 4", "cell"]),
        (NODES.partition("\n")[2], ["not a header"]),
        ('id,feat\n3,"1,2"\n5,"1,2,3"\n7,"1,2"\n', ["line 3", "3 values"]),
        ("id;a\n3;1,500\n5;2,500\n7;3,500\n", ["line 2", "'1,500'", "ambiguous"]),
        ("id,label\n3,-1\n5,0\n7,1\n", ["line 2", "unlabelled="]),
        ("id,label\n3,0.25\n5,0\n7,1\n", ["line 2", "not a class"]),
    ],
)
def test_faults_name_the_place_and_the_cause(tmp_path, nodes, words):
    message = refusal(folder(tmp_path, nodes))
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    ("name", "cause"), [("edges.tsv", "holds both"), ("labels.csv", "would not be read")]
)
def test_no_table_is_passed_over(tmp_path, name, cause):
    write(folder(tmp_path, NODES), name, "3,7\n")
    assert cause in refusal(tmp_path)


def test_parquet(tmp_path):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    nodes = {
        "id": [7, 3, 5],
        "feat": [[0.5, 1], [2, -3], [0, 4]],
        "label": pa.array(["dog", "cat", None]).dictionary_encode(),
        "train_mask": [True, False, None],
        "val_mask": [False, True, False],
        "test_mask": [0, 0, 1],
    }
    pq.write_table(pa.table(nodes), tmp_path / "nodes.parquet")
    pq.write_table(pa.table({"src": pa.array([3, 7], pa.uint8()), "dst": [7, 5]}), tmp_path / "edges.parquet")
    check(read_graph(tmp_path))

    pq.write_table(pa.table(nodes | {"feat": [[1.0], None, [2.0]]}), tmp_path / "nodes.parquet")
    assert "row 2" in refusal(tmp_path)
    write(tmp_path, "nodes.parquet", (tmp_path / "nodes.parquet").read_bytes()[:-9])
    assert "nodes.parquet: is not a whole Parquet file" in refusal(tmp_path)


def test_parquet_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(nv.errors.MissingExtraError, match=r"nervure\[io\]"):
        read_graph(write(tmp_path, "edges.parquet", b""))


def test_linqs(tmp_path):
    content = write(tmp_path, "c.content", "31\t0\t1\tB\nsmith99\t1\t0\tA\n")
    assert "c.cites" in refusal(content)
    write(tmp_path, "c.cites", "smith99\t31\n")
    g = read_graph(tmp_path)
    assert edges_by_id(g) == [("smith99", "31")]
    assert (g.ndata["feat"].tolist(), g.ndata["label"].tolist()) == ([[0, 1], [1, 0]], [1, 0])


def test_a_folder_without_a_graph_lists_its_files_as_they_are_named(tmp_path):
    write(tmp_path, "Friends.CSV.gz", b"")
    assert refusal(tmp_path).endswith("found 'Friends.CSV.gz'")

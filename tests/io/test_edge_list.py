import gzip
import subprocess
import sys

import fsspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nervure as nv
from nervure.io import _files, read_graph
from tests.io.reading import edges_by_id, refusal, write

EDGES = [(10, 2), (2, 7), (7, 10)]


@pytest.mark.parametrize(
    "text",
    [
        *(f"10{s}2\n2{s}7\n7{s}10\n" for s in ("\t", " ", "   ", ",", ", ", ";", "|", " | ")),
        "\ufeff10,2\r\n2,7\r\n7,10",
        "10,2\r2,7\r7,10\r",
        "# a, b; c\n% d\n10 2\n\n  # e\n2\t7 # f\n   \n7 10\n",
        "10\t2\n2 7\n7\t10\n",
        "10,2,\n2,7\n,,\n7,10,,\n",
        '"10","2"\n"",""\n"2", "7"\n"7","10"\n',
        "Source;TARGET\n10;2\n2;7\n7;10\n",
        "dst,src\n2,10\n7,2\n10,7\n",
        "citing,cited\n10,2\n2,7\n7,10\n",
        "My graph, again\n\nfrom,to\n10,2\n2,7\n7,10\n",
        "Edges of my graph\n10 2\n2 7\n7 10\n",
        "sep=;\nu;v\n10;2\n2;7\n7;10\n",
        ",src,dst\n0,10,2\n1,2,7\n2,7,10\n",
        ",0,1\n0,10,2\n1,2,7\n2,7,10\n",
        "1.0e+01 2.0e+00\n2.0e+00 7.0e+00\n7.0e+00 1.0e+01\n",
        "10 2 {}\n2 7 {}\n7 10 {}\n",
    ],
)
def test_ways_to_save_one_graph(tmp_path, text):
    g = read_graph(write(tmp_path, "g.txt", text))
    assert edges_by_id(g) == EDGES
    assert g.ndata["id"].dtype == np.int64
    assert g.ndata["id"].tolist() == [2, 7, 10]
    assert list(g.ndata) == ["id"]
    assert not list(g.edata)


def test_a_space_for_a_tab_far_down(tmp_path):
    g = read_graph(write(tmp_path, "g.txt", "1\t2\n" * 200 + "3 4\n"))
    assert edges_by_id(g) == [(1, 2)] * 200 + [(3, 4)]


@pytest.mark.parametrize(
    ("text", "options", "edges"),
    [
        ("007 7\n7 8\n", {}, [("007", "7"), ("7", "8")]),
        ("1 2\n" * 99 + "1 02\n", {}, [("1", "2")] * 99 + [("1", "02")]),
        (f"1 {2**63 - 1}\n{-(2**63)} 1\n", {}, [(1, 2**63 - 1), (-(2**63), 1)]),
        (f"1 {2**70}\n", {}, [("1", str(2**70))]),
        ("New York,São Paulo\nSão Paulo,NA\n", {}, [("New York", "São Paulo"), ("São Paulo", "NA")]),
        ('"a, b","#c"\n"#c",d\n', {}, [("a, b", "#c"), ("#c", "d")]),
        ('a,"b\n# c"\na,d\n', {}, [("a", "b\n# c"), ("a", "d")]),
        ("1 2\n2 x\n", {"string_ids": True}, [("1", "2"), ("2", "x")]),
        ("who,whom\na,b\nb,c\n", {"header": True}, [("a", "b"), ("b", "c")]),
        ("x,y\na,b\nb,c\n", {"header": False}, [("x", "y"), ("a", "b"), ("b", "c")]),
        ("1 2 knows\n", {"weight": False}, [(1, 2)]),
        ("1,Up\n2,1984\n1,Jaws\n", {}, [("1", "Up"), ("2", "1984"), ("1", "Jaws")]),
    ],
)
def test_ids_come_back_as_written(tmp_path, text, options, edges):
    assert edges_by_id(read_graph(write(tmp_path, "g.txt", text), **options)) == edges


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("1 2 3\n2 1 0.5\n", {}),
        ("Weight,Source,Target\n3,1,2\n5e-01,2,1\n", {}),
        ("1 2 {'weight': 3}\n2 1 {'weight': 0.5}\n", {}),
        ("1 2 9 3\n2 1 9 0.5\n", {"weight": 3}),
        ("src,dst,cost\n1,2,3\n2,1,.5\n", {"weight": "cost"}),
        ("# dst src weight\n2 1 3\n1 2 0.5\n", {}),
    ],
)
def test_weights(tmp_path, text, options):
    g = read_graph(write(tmp_path, "g.txt", text), **options)
    assert edges_by_id(g) == [(1, 2), (2, 1)]
    assert g.edata["weight"].dtype == np.float32
    assert g.edata["weight"].tolist() == [3, 0.5]


def test_other_columns_are_kept(tmp_path):
    g = read_graph(write(tmp_path, "g.csv", "src,dst,time,kind\n1,2,1700000001,likes\n"))
    assert {name: g.edata[name].tolist() for name in g.edata} == {"time": [1700000001], "kind": ["likes"]}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", ["no data"]),
        ("src,dst\n", ["no edges"]),
        ("1\n2\n", ["line 1", "not an edge"]),
        ("# c\n1 2\n\n3\n", ["line 4", "'3'"]),
        ("1 2\n3 4 5\n", ["line 2", "3 cell"]),
        ("1,2\n3,\n", ["line 2", "empty cell"]),
        ("1 2\n3 4\nn/a 5\n", ["line 3", "'n/a'", "string_ids=True"]),
        ("1 2\n#DIV/0! 4\n", ["line 2", "#DIV/0!"]),
        ("1 2\n2 3\nfoo bar\n", ["line 3", "foo"]),
        ("1 2\n" * 99 + "1.5 2\n", ["line 100", "'1.5'"]),
        ("1 2 1\n2 3 nan\n", ["line 2", "finite"]),
        ("1 2 1e300\n", ["line 1", "finite"]),
        ("1;2;1,500\n", ["'1,500'", "ambiguous"]),
        ("1 2 0,5\n", ["'0,5'", "ambiguous"]),
        ("a,b,oops\nb,c,1\n", ["'b'", "header=True"]),
        ("1 2 1 99\n", ["weight=2"]),
        ("who,whom\na,b\nb,c\n", ["line 1", "'who'", "header=True"]),
        ("src,dst\na,b\nsrc,dst\n", ["line 3", "repeats the header"]),
        ("a,b\nsource,target\n", ["line 2", "header=False"]),
        ("a,b\n#tag,a\n", ["line 2", "#tag"]),
        ('a,b\nb,"c\nd,e\n', ["line 2", "quote"]),
        ("a,b\nb,é\n".encode("latin-1"), ["line 2", "save it as UTF-8"]),
        ("1 2\n".encode("utf-16-le"), ["save it as UTF-8"]),
    ],
)
def test_faults_name_the_place_and_the_cause(tmp_path, content, words):
    message = refusal(write(tmp_path, "g.txt", content))
    assert all(word in message for word in ["g.txt", *words]), message


@pytest.mark.parametrize(
    ("labels", "ids", "expected"),
    [
        ("Mr. Hi\nOfficer\nMr. Hi\n", [1, 2, 3], ["Mr. Hi", "Officer", "Mr. Hi"]),
        ("label\n10\n\n20\n\n", [1, 2, 3], ["10", None, "20"]),
        ("3 a\n1 b\n9 a\n", [1, 2, 3, 9], ["b", None, "a", "a"]),
        ("node,club\n2,x\n1,y\n", [1, 2, 3], ["y", "x", None]),
    ],
)
def test_labels_beside_the_edges(tmp_path, labels, ids, expected):
    write(tmp_path, "G_Labels.txt", labels)
    g = read_graph(write(tmp_path, "g.txt", "1 2\n2 3\n"))
    assert g.ndata["id"].tolist() == ids
    assert [[*g.metadata["class_names"], None][i] for i in g.ndata["label"]] == expected


@pytest.mark.parametrize(
    ("edges", "labels", "cause"),
    [
        ("1 2\n2 3\n", "a\nb\n", "2 labels for 3 nodes"),
        ("1 5\n", "a\nb\n", "without ids"),
        ("1 2\n2 3\n", "n/a x\n2 y\n3 x\n", "'n/a'"),
    ],
)
def test_labels_that_fit_no_node(tmp_path, edges, labels, cause):
    write(tmp_path, "g_labels.txt", labels)
    assert cause in refusal(write(tmp_path, "g.txt", edges))


def test_paths(tmp_path):
    packed = gzip.compress(b"10 2\n2 7\n7 10\n")
    write(tmp_path, "a b/g1.txt.GZ", gzip.compress(b"0 0\n"))
    assert edges_by_id(read_graph(write(tmp_path, "a b/g[1].txt.GZ", packed))) == EDGES
    assert "cut.gz: cannot be read" in refusal(write(tmp_path, "cut.gz", packed[:-6]))
    assert "no such file" in refusal(tmp_path / "absent\n.txt")
    assert ".xlsx" in refusal(write(tmp_path, "g.xlsx", b"PK"))
    fsspec.filesystem("memory").pipe("/read_graph/edges.txt.gz", packed)
    assert edges_by_id(read_graph("memory://read_graph")) == EDGES


def test_unpacking_stops_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(_files, "machine_memory", lambda: 1 << 20)
    assert "limit" in refusal(write(tmp_path, "g.gz", gzip.compress(b"1 2\n" * 100_000)))


@pytest.mark.parametrize(
    "options", [{"framework": "jax"}, {"label": "y"}, {"header": 0}, {"weight": True}, {"unlabelled": -1}]
)
def test_bad_options(tmp_path, options):
    with pytest.raises(nv.errors.NervureError, match=next(iter(options))):
        read_graph(write(tmp_path, "g.txt", "1 2\n"), **options)


def test_torch_graph_keeps_names_in_numpy(tmp_path):
    torch = pytest.importorskip("torch")
    g = read_graph(write(tmp_path, "g.txt", "a b 2\n"), framework="torch")
    assert torch.equal(g.edata["weight"], torch.tensor([2.0]))
    assert isinstance(g.ndata["id"], np.ndarray)


def test_import_is_light():
    code = "import sys, nervure.io; assert not {'scipy', 'pyarrow', 'torch'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@given(
    st.lists(st.tuples(*[st.integers(-5, 5) | st.integers(-(2**63), 2**63 - 1)] * 2), min_size=1),
    st.sampled_from("\t ,;|"),
)
def test_integer_edges_round_trip(tmp_path, edges, separator):
    text = "".join(f"{u}{separator}{v}\n" for u, v in edges)
    assert edges_by_id(read_graph(write(tmp_path, "g.txt", text))) == edges

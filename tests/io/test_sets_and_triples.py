"""TU folders and triples."""

import numpy as np
import pytest

import nervure as nv
from nervure.io import read_graph
from tests.io.reading import edges_by_id, refusal, write

TU = {
    "A": "2, 1\n5, 4\n1, 2\n3, 3\n",
    "graph_indicator": "1\n1\n3\n2\n2\n3\n",
    "graph_labels": "1\n-1\n0\n",
    "node_labels": "1\n3\n1\n1\n3\n3\n",
}
TRIPLES = "ann\tlikes\tbob lee\nbob lee\tknows\tcy\ncy\tlikes\tann\n"


def tu(folder, **changes):
    for part, text in (TU | changes).items():
        if text is not None:
            write(folder, f"SET_{part}.txt", text)
    return folder


def triples_of(g):
    names = [g.metadata["relation_names"][i] for i in g.edata["_TYPE"]]
    return [(head, name, tail) for (head, tail), name in zip(edges_by_id(g), names, strict=True)]


def test_tu_is_one_batch_grouped_by_graph(tmp_path):
    g = read_graph(tu(tmp_path, edge_labels="0\n1\n0\n1\n"))
    assert g.ndata["id"].tolist() == [1, 2, 4, 5, 3, 6]
    assert edges_by_id(g) == [(2, 1), (1, 2), (5, 4), (3, 3)]
    assert (g.batch_num_nodes().tolist(), g.batch_num_edges().tolist()) == ([2, 2, 2], [2, 1, 1])
    assert g.ndata["feat"].tolist() == [[1, 0, 0], [0, 0, 1]] * 3
    assert g.edata["edge_label"].tolist() == [0, 0, 1, 1]
    assert (g.metadata["graph_labels"].tolist(), g.metadata["class_names"]) == ([2, 0, 1], ["-1", "0", "1"])
    assert edges_by_id(read_graph(tmp_path / "SET_A.txt")) == edges_by_id(g)


def test_tu_attributes_are_the_features(tmp_path):
    attributes = "".join(f" {i}.5,  -{i}\n" for i in range(6))
    g = read_graph(
        tu(tmp_path, node_attributes=attributes, graph_labels=None, graph_attributes="1\n2.5\n3\n")
    )
    assert g.ndata["feat"][2].tolist() == [3.5, -3]
    assert g.ndata["node_label"].tolist() == [1, 3, 1, 3, 1, 3]
    assert g.metadata["graph_attributes"].tolist() == [[1], [2.5], [3]]


@pytest.mark.parametrize(
    "edges",
    [
        "\ufeff2;1\r\n5;4\r\n\r\n1;2\r\n3;3\r\n",
        "2\t1\r5\t4\r1\t2\r3\t3",
        "My edges\n\nfrom,to\n2,1\n5,4\n1,2\n3,3\n,\n",
        '"2.0","1.0"\n"5.0","4.0"\n"1.0","2.0"\n"3.0","3.0"\n',
    ],
)
def test_tu_as_people_save_it(tmp_path, edges):
    assert edges_by_id(read_graph(tu(tmp_path, A=edges))) == [(2, 1), (1, 2), (5, 4), (3, 3)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"A": None}, "needs SET_A.txt"),
        ({"A": "2, 1\n0, 1\n"}, "line 2, column 1: '0' is not a node"),
        ({"A": "2, 1\n1, 7\n"}, "has the nodes 1 to 6"),
        ({"A": "2, 1\n1, 3\n"}, "line 2, column 2: '3' and its source are in different graphs"),
        ({"A": "2, 1\n1, 1.5\n"}, "'1.5' is not a whole number"),
        ({"A": "2, 1, 1\n"}, "3 cell(s); expected 2"),
        ({"graph_indicator": "0\n0\n1\n1\n1\n1\n"}, "graphs count from 1"),
        ({"graph_indicator": "1\n1\n3\n3\n3\n3\n"}, "gives graph 2 no node"),
        ({"graph_indicator": "1\n1\n1\n1\n1\n99999999999\n"}, "line 6"),
        ({"graph_labels": "#REF!\n1\n0\n"}, "2 rows below the header '#REF!'"),
        ({"graph_labels": "1\n0\n"}, "has 2 rows for 3 graphs"),
        ({"node_labels": "0\n0\n0\n0\n0\n4000000\n"}, "line 6, column 1: '4000000' leaves 3,999,999 labels"),
    ],
)
def test_tu_faults(tmp_path, changes, message):
    assert message in refusal(tu(tmp_path, **changes))


def test_published_mutag_and_umls(shared):
    g = read_graph(shared / "data/graphs/MUTAG", framework="nervure")
    assert (g.batch_size, g.num_nodes(), g.num_edges(), g.ndata["feat"].shape[1]) == (188, 3371, 7442, 7)
    assert isinstance(g.metadata["graph_labels"], nv.Tensor)
    assert np.bincount(g.metadata["graph_labels"].tolist()).tolist() == [63, 125]

    g = read_graph(shared / "data/graphs/umls")
    found = np.array(triples_of(g))
    for name, mask in (("train", "train_mask"), ("valid", "val_mask"), ("test", "test_mask")):
        lines = (shared / f"data/graphs/umls/{name}.txt").read_text().splitlines()
        assert found[g.edata[mask]].tolist() == [line.split("\t") for line in lines]
    assert (g.num_nodes(), len(g.metadata["relation_names"])) == (135, 46)


@pytest.mark.parametrize(
    "text",
    [
        TRIPLES,
        "\ufeff" + TRIPLES.replace("\t", ";").replace("\n", "\r\n\r\n"),
        "My facts\n\nSubject,Predicate,Object\n" + TRIPLES.replace("\t", ","),
        "TAIL|Head|relation\nbob lee|ann|likes\ncy|bob lee|knows\nann|cy|likes\n",
    ],
)
def test_one_file_of_triples(tmp_path, text):
    g = read_graph(write(tmp_path, "facts.txt", text))
    assert triples_of(g) == [tuple(line.split("\t")) for line in TRIPLES.splitlines()]
    assert (g.metadata["relation_names"], set(g.edata)) == (["knows", "likes"], {"_TYPE"})


def test_what_may_be_an_edge_list_needs_the_option(tmp_path):
    path = write(tmp_path, "wn.txt", "1 is_a 2\n2 is_a 3\n3 has 1\n")
    assert "'is_a' is ambiguous; pass triples=True" in refusal(path)
    assert triples_of(read_graph(path, triples=True)) == [(1, "is_a", 2), (2, "is_a", 3), (3, "has", 1)]
    assert read_graph(path, triples=False).edata["weight"].tolist() == [2, 3, 1]
    assert "triples=True" in refusal(write(tmp_path, "one.txt", "ann likes bob\n"))
    numbers = write(tmp_path, "ids.txt", "5 10 6\n6 9 5\n")
    assert read_graph(numbers, triples=True).metadata["relation_names"] == ["9", "10"]


def test_a_folder_of_triples_with_its_own_numbers(tmp_path):
    write(tmp_path, "Train.txt", TRIPLES)
    write(tmp_path, "test.tsv", "cy\tknows\tdi\n")
    g = read_graph(tmp_path)
    assert triples_of(g)[-1] == ("cy", "knows", "di")
    assert (g.edata["train_mask"].tolist(), g.edata["test_mask"].sum()) == ([True, True, True, False], 1)

    write(tmp_path, "relations.dict", "1\tknows\n0\tlikes\n")
    write(tmp_path, "entities.dict", "0\tcy\n1\tbob lee\n2\tann\n")
    assert "test.tsv: line 1, column 3: 'di' is not in 'entities.dict'" in refusal(tmp_path)
    write(tmp_path, "entities.dict", "0\tcy\n1\tbob lee\n2\tann\n4\tdi\n3\talone\n")
    numbered = read_graph(tmp_path)
    assert triples_of(numbered) == triples_of(g)
    assert (numbered.edges()[1].tolist(), numbered.edata["_TYPE"].tolist()) == ([1, 0, 2, 4], [0, 1, 0, 1])

    write(tmp_path, "valid.txt", "ann\tbob\n")
    assert "valid.txt: line 1, column 1: 'ann' starts a line of 2 cell(s)" in refusal(tmp_path)


def test_relations_in_another_column_or_spelling(tmp_path):
    write(tmp_path, "train.txt", "ann bob likes\nbob cy knows\n")
    assert "column 2 holds entities, not relations; add a header" in refusal(tmp_path)
    write(tmp_path, "train.txt", "head tail relation\nann bob likes\nbob cy LIKES\n")
    with pytest.warns(UserWarning, match="read 'LIKES' as 'likes'"):
        assert triples_of(read_graph(tmp_path)) == [("ann", "likes", "bob"), ("bob", "likes", "cy")]
    assert read_graph(tmp_path, string_ids=True).metadata["relation_names"] == ["LIKES", "likes"]


def test_one_column_with_trailing_separators(tmp_path):
    assert read_graph(tu(tmp_path, graph_labels="1,\n-1,\n0,\n")).metadata["graph_labels"].tolist() == [
        2,
        0,
        1,
    ]


def test_every_file_of_a_folder_must_have_the_relation_in_the_middle(tmp_path):
    write(tmp_path, "train.txt", TRIPLES)
    write(tmp_path, "test.txt", "ann\tcy\tknows\n")
    assert "test.txt: column 2 holds entities" in refusal(tmp_path)
    write(tmp_path, "test.txt", "head\ttail\trelation\nann\tcy\tknows\n")
    assert triples_of(read_graph(tmp_path))[-1] == ("ann", "knows", "cy")


def test_a_folder_of_weighted_edges_is_not_taken_for_triples(tmp_path):
    write(tmp_path, "train.csv", "source,target,rating\nann,jam,5\nbob,tea,3\n")
    assert "has no column named relation" in refusal(tmp_path)
    write(tmp_path, "train.csv", "1,2,0.5\n2,3,0.25\n3,1,0.5\n")
    assert "column 2 holds entities" in refusal(tmp_path)
    write(tmp_path, "train.csv", "0,0,1\n1,1,2\n2,0,0\n")
    assert triples_of(read_graph(tmp_path)) == [(0, "0", 1), (1, "1", 2), (2, "0", 0)]


@pytest.mark.parametrize(
    "text",
    [
        "source,target,Split\n1,2,train\n2,3,TEST\n3,1,\n",
        "source,target,Train Mask,test_mask\n1,2,yes,0\n2,3,no,1\n3,1,no,0\n",
        "split,head,relation,tail\ntrain,a,is,b\ntest,b,has,c\n,c,is,a\n",
    ],
)
def test_a_table_of_edges_gives_its_split(tmp_path, text):
    edata = read_graph(write(tmp_path, "g.csv", text)).edata
    assert {name: x.tolist() for name, x in edata.items() if name != "_TYPE"} == {
        "train_mask": [True, False, False],
        "test_mask": [False, True, False],
    }


def test_an_edges_other_columns_are_no_split(tmp_path):
    g = read_graph(write(tmp_path, "g.csv", "from,to,train,split,netmask\n1,2,ICE 5,0.5,24\n"))
    assert list(g.edata) == ["train", "split", "netmask"]
    assert "'tset' is not train" in refusal(write(tmp_path, "g.csv", "from,to,split\n1,2,train\n2,3,tset\n"))

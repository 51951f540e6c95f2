"""One value written in several ways."""

import unicodedata

import pytest

from nervure.io import read_graph
from tests.io.reading import edges_by_id, refusal, write


def weighted(tmp_path, cells, separator):
    rows = [("src", "dst", "weight"), *(("1", "2", f'"{cell}"') for cell in cells)]
    return write(tmp_path, "edges.csv", "\n".join(map(separator.join, rows)))


@pytest.mark.parametrize(
    ("cells", "separator", "weights"),
    [
        (["0,5", "-1,25"], ";", [0.5, -1.25]),
        (["1,125", "0,5", "3"], ";", [1.125, 0.5, 3]),
        (["1.234,5", "2 000", "1.000", "2,5E-1"], ";", [1234.5, 2000, 1000, 0.25]),
        (["0,5", "2"], "\t", [0.5, 2]),
        (["0,5", "2,0625"], ",", [0.5, 2.0625]),
        (["−2.5", "1"], ",", [-2.5, 1]),
    ],
)
def test_numbers(tmp_path, cells, separator, weights):
    assert read_graph(weighted(tmp_path, cells, separator)).edata["weight"].tolist() == weights


@pytest.mark.parametrize(
    ("cells", "separator", "cause"),
    [
        (["1,234", "12"], ";", "'1,234' is ambiguous"),
        (["1,5", "2,5"], "\t", "'1,5' is ambiguous"),
        (["0,5", "1,5", "2.5"], ";", "line 4, column 'weight': '2.5' is not a number with a decimal comma"),
    ],
)
def test_ambiguous_commas(tmp_path, cells, separator, cause):
    assert cause in refusal(weighted(tmp_path, cells, separator))


def nodes(tmp_path, text, edges="src,dst\n1,2\n"):
    write(tmp_path, "edges.csv", edges)
    return write(tmp_path, "nodes.csv", text).parent


def test_decimal_commas_among_features(tmp_path):
    g = read_graph(nodes(tmp_path, "id;a;feat\n1;0,5;1,2\n2;3;4,5\n"))
    assert g.ndata["feat"].tolist() == [[0.5, 1, 2], [3, 4, 5]]
    assert "'1.200' is ambiguous" in refusal(nodes(tmp_path, "id;a;b\n1;0,5;1.200\n2;3;900\n"))


def test_an_accent_may_be_a_character_of_its_own(tmp_path):
    apart = unicodedata.normalize("NFD", "José")
    g = read_graph(write(tmp_path, "list.csv", f"src,dst\n{apart},Ann\nAnn,José\n"))
    assert edges_by_id(g) == [(apart, "Ann"), ("Ann", apart)]
    edges = "src,dst\nAnn,José\n"
    assert edges_by_id(read_graph(nodes(tmp_path, f"id,a\n{apart},1\nAnn,2\n", edges))) == [("Ann", apart)]
    assert "repeats the id" in refusal(nodes(tmp_path, f"id,a\n{apart},1\nAnn,2\nJosé,3\n", edges))


def test_a_class_in_another_letter_case(tmp_path):
    with pytest.warns(UserWarning, match="read 'CAT' as 'Cat', 'cat.' as 'Cat'"):
        g = read_graph(nodes(tmp_path, "id,label\n1,Cat\n2,CAT\n3,cat.\n4,a\n5,A\n"))
    assert [g.metadata["class_names"][k] for k in g.ndata["label"]] == ["Cat", "Cat", "Cat", "a", "A"]


def test_a_row_of_totals_is_not_a_node(tmp_path):
    assert "line 4: 'Total'" in refusal(nodes(tmp_path, "id,a\nx,1\ny,2\nTotal,3\n", "src,dst\nx,y\n"))


@pytest.mark.parametrize("blank", range(3))
def test_a_blank_class_in_linqs_is_no_label(tmp_path, blank):
    write(tmp_path, "p.cites", "0\t1\n")
    write(tmp_path, "p.content", "".join(f"{n}\t1\t0\t{'' if n == blank else 'AI'}\n" for n in range(3)))
    g = read_graph(tmp_path)
    assert g.ndata["label"].tolist() == [-(n == blank) for n in range(3)]
    assert g.ndata["feat"].tolist() == [[1, 0]] * 3


def test_linqs_without_any_class(tmp_path):
    write(tmp_path, "p.cites", "0\t1\n")
    assert "before an empty class" in refusal(write(tmp_path, "p.content", "0\t1\t0\t\n1\t0\t1\t\n"))


def test_an_edge_column_without_a_role_is_as_ambiguous(tmp_path):
    path = write(tmp_path, "edges.csv", "src;dst;weight;metres\n1;2;0,5;2.000\n2;3;1,5;900\n")
    assert "'2.000' is ambiguous" in refusal(path)

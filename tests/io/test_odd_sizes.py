"""Files that are long or wide where others are not, at sizes that a quadratic reader is slow on."""

import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nervure as nv
from nervure.io import read_graph, read_images, read_points
from nervure.io._table import normalised
from tests.io.reading import edges_by_id, refusal, write

WIDE, EDGE = 4000, "src,dst\n0,1\n"
ABOVE, BELOW = "\u0301" * 30_000, "\u0316" * 30_000


def wide(separator, *rows):
    """Each row is its first cells, and a function that gives each of the others."""
    return "\n".join(separator.join([*first, *map(cell, range(WIDE))]) for first, cell in rows)


@pytest.mark.parametrize("form", ["NFC", "NFKC"])
@given(st.text("aeéệ\u0301\u0316\u0323\u0344\u0f73\uff9eか\u1100\u1161\u11a8한ﬁ", min_size=257, max_size=300))
def test_long_text_has_unicodes_own_normal_form(form, text):
    assert normalised(text, form) == unicodedata.normalize(form, text)


def test_thousands_of_accents_in_two_orders(tmp_path):
    one, other = f"abc{ABOVE}{BELOW}", f"abc{BELOW}{ABOVE}"
    write(tmp_path, "nodes.csv", f"id,label,{one}\n{one},{one},1\nb,{other},2\n")
    write(tmp_path, "edges.csv", f"src,dst\n{other},b\nb,{one}\n")
    g = read_graph(tmp_path)
    assert edges_by_id(g) == [(one, "b"), ("b", one)]
    assert g.ndata["label"].tolist() == [0, 0]
    assert g.metadata["feature_names"] == [one]


def test_a_word_in_each_of_many_columns(tmp_path):
    text = wide(",", (["src", "dst"], "c{}".format), ("01", str), ("12", str), ("23", "x{}".format))
    g = read_graph(write(tmp_path, "list.csv", text))
    assert [g.edata[f"c{i}"].tolist() for i in range(WIDE)] == [
        [f"{i}", f"{i}", f"x{i}"] for i in range(WIDE)
    ]


def test_decimal_commas_and_points_in_many_columns(tmp_path):
    def table(last):
        def cell(i):
            return last if i == WIDE - 1 else f"{i},5" if i % 2 else f"{i}.1250"

        return wide(";", (["id"], "c{}".format), ("0", cell), ("1", lambda i: "0.125" if i == 0 else "1"))

    write(tmp_path, "edges.csv", EDGE)
    write(tmp_path, "nodes.csv", table("7"))
    expected = [i + (0.5 if i % 2 else 0.125) for i in range(WIDE - 1)]
    assert read_graph(tmp_path).ndata["feat"][0].tolist() == [*expected, 7]
    write(tmp_path, "nodes.csv", table("7.000"))
    assert f"line 2, column 'c{WIDE - 1}': '7.000' is ambiguous" in refusal(tmp_path)


def test_many_columns_of_integers_past_float64(tmp_path):
    text = wide(",", ("xyz", "c{}".format), ("123", lambda i: str(2**60 + i)))
    cloud = read_points(write(tmp_path, "cloud.csv", text))
    assert [x.item() for x in cloud.attributes.values()] == [2**60 + i for i in range(WIDE)]


def test_long_runs_of_spaces(tmp_path):
    spaces = " " * 100_000
    cloud = read_points(write(tmp_path, "cloud.csv", f"x (m),y [m],z,a{spaces}b\n1,2,3,4\n"))
    assert cloud.points.tolist() == [[1, 2, 3]]
    text = f"%%MatrixMarket matrix array pattern general\n1 1\n{spaces}x\n"
    assert "line 3" in refusal(write(tmp_path, "graph.mtx", text))


def test_many_empty_lines_below_the_labels(tmp_path):
    write(tmp_path, "list_labels.txt", "a\n\nb\n" + "\n" * 300_000)
    assert read_graph(write(tmp_path, "list.txt", "0 1\n1 2\n")).ndata["label"].tolist() == [0, -1, 1]


def test_many_batches_share_their_class_names(tmp_path):
    for i in range(300):
        write(tmp_path, f"data_batch_{i}.bin", bytes([i % 10]) * 3073)
    write(tmp_path, "batches.meta.txt", "\n".join("abcdefghij"))
    images = read_images(tmp_path)
    assert (images.labels.tolist(), images.class_names) == ([*range(10)] * 30, [*"abcdefghij"])


def test_the_limit_of_a_cell(tmp_path):
    name = "a" * 131_072
    assert edges_by_id(read_graph(write(tmp_path, "list.csv", f"src,dst\n{name},b\n"))) == [(name, "b")]
    message = refusal(write(tmp_path, "list.csv", f"src,dst\n{name}a,b\n"))
    assert "list.csv: line 2" in message
    assert "limit of 131,072 characters" in message


def test_the_limit_of_a_name_that_each_feature_repeats(tmp_path, monkeypatch):
    write(tmp_path, "edges.csv", EDGE)
    write(tmp_path, "nodes.csv", f"id,{'a' * 5000}\n0,[1 2]\n1,[3 4]\n")
    assert read_graph(tmp_path).ndata["feat"].tolist() == [[1, 2], [3, 4]]
    monkeypatch.setattr("nervure.io._files.machine_memory", lambda: 1 << 20)
    write(tmp_path, "nodes.csv", f"id,{'a' * 5000}\n0,[{'1 ' * 100}]\n1,[{'3 ' * 100}]\n")
    assert "naming the features of" in refusal(tmp_path)


def test_the_limit_of_values_in_a_pcd_point(tmp_path):
    text = "FIELDS x y z a\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 65534\nPOINTS 0\nDATA ascii\n"
    with pytest.raises(nv.errors.FileError, match="65,537 values for each point, but the limit is 65,536"):
        read_points(write(tmp_path, "cloud.pcd", text))


def test_the_limit_of_aliases_in_yaml(tmp_path):
    write(tmp_path, "nodes.csv", "node_id\n0\n1\n")
    write(tmp_path, "edges.csv", "src_id,dst_id\n0,1\n")
    meta = (
        "dataset_name: a\nnode_data: [file_name: nodes.csv]\nedge_data: [file_name: edges.csv]\nv0: &v0 1\n"
    )
    doubled = [f"v{i + 1}: &v{i + 1} [*v{i}, *v{i}]\n" for i in range(40)]
    write(tmp_path, "meta.yaml", meta + "".join(doubled[:3]))
    assert nv.data.CSVDataset(tmp_path, verbose=False)[0].num_edges() == 1
    write(tmp_path, "meta.yaml", meta + "".join(doubled) + "version: *v40\n")
    with pytest.raises(nv.errors.FileError, match=r"meta\.yaml: stands for .* the limit is 1,000,000"):
        nv.data.CSVDataset(tmp_path, verbose=False)

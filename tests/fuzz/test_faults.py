"""Files that once got past a parser, or cost it more than their size."""

import json
import pickle
import time

import numpy as np
import pytest

import nervure as nv
from nervure.errors import FileError
from tests.fuzz.caps import memory_capped
from tests.fuzz.targets import CUT, MEMORY, TARGETS, packed

PIXELS = np.zeros((1, 3072), np.uint8)


@pytest.mark.parametrize("suffix", [".bin", ".npz"])
def test_labels_without_rows_cannot_claim_any_number_of_classes(tmp_path, suffix):
    path, none, label = tmp_path / f"g{suffix}", np.zeros(0, int), np.zeros((0, 2**20 + 1), np.int8)
    if suffix == ".npz":
        np.savez(path, src=none, dst=none, label=label)
    else:
        g = nv.graph.graph((none, none), num_nodes=0)
        g.ndata["label"] = label
        nv.io.save_graphs(path, g)
    with pytest.raises(FileError, match="1,048,577 classes"):
        nv.io.read_graph(path)


class _LongScalar:
    def __reduce__(self):
        return np.uint8(0).__reduce__()[0], (np.dtype("u1"), bytes(100))


@pytest.mark.parametrize(
    ("labels", "names", "cause"),
    [
        ([0], ["n" * 1000] * 2_000_000, "2,000,000 names"),  # 4 MB that would be copied out to 2 GB
        ([0], ["n" * 2000] * 10, "over 1,024 characters"),
        ([_LongScalar()], ["n"] * 10, "several numbers"),
    ],
    ids=["many names", "long names", "long scalar"],
)
def test_a_pickle_cannot_have_one_long_string_copied_again_and_again(tmp_path, labels, names, cause):
    parts = {"data": PIXELS, "labels": labels}, {"label_names": names}
    with pytest.raises(FileError, match=cause), memory_capped(MEMORY):
        TARGETS["cifar"].strictly(tmp_path, packed(2, *map(pickle.dumps, parts)))


@pytest.mark.parametrize("row", ["\xa0,\xa0", '" "," "', "\f,"])
def test_a_row_of_unusual_blanks_is_no_edge(tmp_path, row):
    (tmp_path / "g.csv").write_text(f"a,b\nb,c\nc,a\n{row}\n", "utf-8")
    assert nv.io.read_graph(tmp_path / "g.csv").num_edges() == 3


@pytest.mark.parametrize("row", ['c,  "a"', ' "c",a'])
def test_spaces_before_a_quote_do_not_make_it_part_of_an_id(tmp_path, row):
    (tmp_path / "g.csv").write_text(f"a,b\nb,c\n{row}\n")
    assert nv.io.read_graph(tmp_path / "g.csv").ndata["id"].tolist() == ["a", "b", "c"]


@pytest.mark.parametrize(("cell", "rows"), [("true", 1), ("3", 50)])
def test_time_grows_in_step_with_the_columns(tmp_path, cell, rows):
    def seconds(width):
        header = ";".join(["src", "dst", "weight", *(f"c{i}" for i in range(width))])
        (tmp_path / "g.csv").write_text(header + f"\n1;2;0,5{f';{cell}' * width}" * rows)
        start = time.thread_time()
        assert len(nv.io.read_graph(tmp_path / "g.csv").edata) == width + 1
        return time.thread_time() - start

    # Twenty times the columns take about twenty times as long, or four hundred if each scans the others.
    assert min(seconds(2000) for _ in range(2)) < 90 * max(min(seconds(100) for _ in range(3)), 1e-3)


@pytest.fixture(scope="module")
def partition(tmp_path_factory):
    return next(TARGETS["partitions"].seeds(tmp_path_factory.mktemp("seeds")))[1:].split(CUT)


def _share_bytes(manifest, header):
    header["ndata.twin"] = header["ndata.feat"]


def _overflow(manifest, header):
    manifest["parts"] += [{**manifest["parts"][0], "nodes": 2**62}] * 4


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda manifest, header: manifest.pop("metadata"), "metadata"),
        (lambda manifest, header: manifest.update(metadata=[]), "metadata"),
        (lambda manifest, header: manifest.update(edges=2), "edges has values out of range"),
        (lambda manifest, header: header["edges"].update(dtype="F32"), "integers named edges"),
        (lambda manifest, header: header["edges"].update(dtype="U32"), "cannot hold -1"),
        (_share_bytes, "end to end"),
        (_overflow, "do not add up"),
    ],
)
def test_a_partition_with_good_checksums_is_still_checked(tmp_path, partition, change, cause):
    manifest, header = map(json.loads, partition[:2])
    change(manifest, header)
    with pytest.raises(FileError, match=cause):
        TARGETS["partitions"].strictly(
            tmp_path, packed(1, json.dumps(manifest), json.dumps(header), partition[2])
        )


def test_the_length_of_a_shards_header_is_not_believed(tmp_path, partition):
    with pytest.raises(FileError, match="claims a header of 1,099,511,627,776 bytes"):
        TARGETS["partitions"].strictly(tmp_path, packed(0, partition[0], (2**40).to_bytes(8, "little")))

"""Writing and checking partitions, which one process can do."""

import json

import numpy as np
import pytest
import safetensors.numpy

import nervure as nv
from nervure.distributed import NeighborLoader, ShardedArray, _format, load_partition, partition_graph
from nervure.errors import ArgumentError, DTypeError, FileError
from tests.cli.conftest import nervure, refused, towns  # noqa: F401
from tests.cli.samples import contents, in_a_process
from tests.distributed.graphs import NODES, forge, tangle, uneven

# ruff: noqa: F811

pytest.importorskip("pymetis")


def test_the_shards_are_the_graph(tmp_path):
    g, parts = tangle(), uneven(4)
    report = partition_graph(g, 4, tmp_path, node_part=parts)
    src, dst = g.edges()
    assert report["cut_edges"] == np.count_nonzero(parts[src] != parts[dst])
    assert report["imbalance"]["nodes"] == np.bincount(parts).max() / (NODES / 4)
    manifest = json.loads((tmp_path / "partitions.json").read_text())
    assert (manifest["version"], manifest["metadata"]) == (1, {"title": "tangle"})
    shards = [safetensors.numpy.load_file(tmp_path / entry["file"]) for entry in manifest["parts"]]
    original, seen = np.concatenate([shard["nodes"] for shard in shards]), []
    for part, (shard, said) in enumerate(zip(shards, report["parts"], strict=True)):
        nodes, edges, turned = shard["nodes"], shard["edges"], shard["kinds"] > 0
        np.testing.assert_array_equal(nodes, np.flatnonzero(parts == part))
        np.testing.assert_array_equal(shard["ndata.feat"], g.ndata["feat"][nodes])
        np.testing.assert_array_equal(shard["edata._TYPE"], g.edata["_TYPE"][edges])
        sources = np.concatenate([nodes, original[shard["halo"]]])[shard["sources"]]
        ends = np.where(turned, [dst[edges], src[edges]], [src[edges], dst[edges]])
        np.testing.assert_array_equal([sources, np.repeat(nodes, np.diff(shard["offsets"]))], ends)
        assert said["halo_nodes"] == len(set(sources) - set(nodes))
        assert said["training_nodes"] == np.count_nonzero(nodes < 70)
        seen += edges[~turned].tolist()
    assert sorted(seen) == list(range(g.num_edges()))


def test_metis_balances_nodes_edges_and_training_nodes(shared, tmp_path):
    g = nv.io.read_graph(shared / "data/graphs/cora.npz")
    g.ndata["train_mask"] = np.arange(g.num_nodes()) < 200
    report = partition_graph(g, 4, tmp_path)
    assert max(report["imbalance"].values()) < 1.06  # METIS aims at 1.03
    assert report["cut_edges"] < 0.15 * g.num_edges()  # a random cut has 0.75


@pytest.mark.parametrize("remote", [False, True])
def test_features_come_back_mapped_in_any_dtype(tmp_path, remote):
    g, path = tangle(), f"memory://{tmp_path.name}/parts" if remote else tmp_path
    g.ndata["odd"] = np.arange(NODES * 6, dtype=np.float16).reshape(NODES, 2, 3)[:, :, ::2]
    g.ndata["none"], g.ndata["bytes"] = np.zeros((NODES, 0)), np.arange(NODES, dtype=np.uint8)
    partition_graph(g, 1, path)
    part = load_partition(path)
    for name, array in g.ndata.items():
        assert part.ndata[name].tolist() == array.tolist()
    assert part.ndata["feat"].flags.aligned
    assert not part.ndata["feat"].flags.writeable
    partition_graph(nv.graph.graph([]), 1, path)
    assert load_partition(path, reverse="missing", self_loops=True).block.num_edges() == 0


@pytest.mark.parametrize("failing", [0, 1, 2])
def test_a_failure_leaves_the_old_partitions_and_nothing_else(tmp_path, monkeypatch, failing):
    partition_graph(tangle(), 1, tmp_path / "old")
    before, write = contents(tmp_path / "old"), _format.write_together

    def full(files):
        if next(calls) == failing:
            raise OSError("the disk is full")
        write(files)

    with monkeypatch.context() as patch:
        patch.setattr(_format, "write_together", full)
        for name in ("old", "new"):
            calls = iter(range(3))
            with pytest.raises(OSError, match="full"):
                partition_graph(tangle(), 2, tmp_path / name)
    assert contents(tmp_path / "old") == before
    assert not (tmp_path / "new").exists()
    (tmp_path / "old/part-7.0123abcd.safetensors").write_bytes(b"of a writer that was killed")
    partition_graph(tangle(), 2, tmp_path / "old")
    assert len(contents(tmp_path / "old")) == 3


def put(name, place, value):
    return lambda arrays: arrays[name].__setitem__(place, value)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (put("sources", 3, NODES), "sources has values out of range"),
        (put("sources", 3, -1), "sources has values out of range"),
        (put("offsets", 3, 900), "offsets is out of order"),
        (put("offsets", 0, 1), "offsets do not cover"),
        (put("nodes", 3, 0), "nodes is out of order"),
        (put("kinds", 0, 9), "kinds has values out of range"),
        (lambda arrays: arrays.update(halo=np.array([4])), "halo has its own nodes"),
        (lambda arrays: arrays.update(sources=arrays["sources"] / 1), "integers named sources"),
        (lambda arrays: arrays.pop("offsets"), "integers named offsets"),
        (lambda arrays: arrays.update({"ndata.feat": np.ones((7, 5))}), r"feat has the shape \(7, 5\)"),
    ],
)
def test_structure_is_checked_behind_a_good_checksum(tmp_path, change, cause):
    partition_graph(tangle(), 1, tmp_path)
    forge(tmp_path, 0, change)
    with pytest.raises(FileError, match=f"part-0.*{cause}"):
        load_partition(tmp_path)


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("part-0*", lambda data: data[:-1], "bytes, not"),
        ("part-0*", lambda data: b"", "has 0 bytes"),
        ("part-0*", lambda data: data[:-9] + b"\xff" + data[-8:], "checksum"),
        ("*.json", lambda data: data[:50], "is damaged"),
        ("*.json", lambda data: b"[]", "was not written by"),
        ("*.json", lambda data: data.replace(b"tangle", b"mangle"), "checksum"),
        ("*.json", lambda data: data.replace(b'"version": 1', b'"version": 2'), "version 2.*upgrade"),
    ],
)
def test_damaged_files(tmp_path, name, damage, cause):
    partition_graph(tangle(), 1, tmp_path)
    [file] = tmp_path.glob(name)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(FileError, match=f"{file.name}.*{cause}"):
        load_partition(tmp_path)


def test_bad_arguments(tmp_path):
    g = tangle()
    with pytest.raises(ArgumentError, match=r"node_part\[\d+\] is 3"):
        partition_graph(g, 3, tmp_path, node_part=uneven(4))
    partition_graph(g, 1, tmp_path)
    part = load_partition(tmp_path)
    x, y = part.ndata["feat"], part.ndata["label"]
    for call, message in [
        (lambda: load_partition(tmp_path, reverse=True), "reverse must be"),
        (lambda: part.with_halo(x[1:]), "120 nodes"),
        (lambda: ShardedArray(part, x)[[-1]], r"ids\[0\] is -1"),
        (lambda: part.lookup(x, [NODES]), r"ids\[0\] is 120"),
        (lambda: NeighborLoader(part, [NODES], [2], x, y), r"seeds\[0\] is 120"),
        (lambda: NeighborLoader(part, [0], [2], x, y, edata={"w": y}), r"edata\['w'\]"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            call()
    g.ndata["z"] = np.zeros(NODES, complex)
    with pytest.raises(DTypeError, match=r"ndata\['z'\]"):
        partition_graph(g, 1, tmp_path)


def test_the_command_reports_and_refuses(nervure, refused, towns, tmp_path):
    report = json.loads(nervure("partition towns --parts 3 --out parts --json").out)
    assert (report["nodes"], report["edges"], len(report["parts"])) == (90, 180, 3)
    assert sum(part["training_nodes"] for part in report["parts"]) == 54
    assert f"Cut {report['cut_edges']} of 180 edges" in nervure("partition towns --parts 3 --out parts").out
    assert "has 3 parts, one for each rank, but the job has 1 rank" in refused("train parts")
    assert "partitioned already" in refused("partition parts --parts 2 --out again")
    assert "holds 'edges.csv'" in refused("partition towns --parts 2 --out towns")
    assert "is a file" in refused("partition towns --parts 2 --out towns/edges.csv")
    nervure("partition towns --parts 1 --out parts")
    assert "--task node" in refused("train parts --task link")
    assert "--label does not apply" in refused("train parts --label a")
    nervure("partition towns/edges.csv --parts 1 --out parts")
    assert "no classes" in refused("train parts")


@pytest.mark.slow
def test_json_is_all_that_is_printed_and_pytorch_is_not_needed(towns, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = in_a_process("sys.modules['torch'] = None", "partition towns --parts 80 --out parts --json")
    assert len(json.loads(done.stdout)["parts"]) == 80

"""Ranks that hold a part of a graph each, against one process that holds it all.

One job of two ranks and one of four do all the work, and the tests read what they found.
"""

import contextlib
import io
import json
import sys
from collections import Counter
from functools import cache

import numpy as np
import pytest

import nervure as nv
from nervure._cli import _output, main
from nervure.errors import NervureError
from tests.cli.samples import rows_of
from tests.distributed.graphs import CLASSES, NODES, forge, tangle, uneven
from tests.distributed.ranks import on_ranks, torchrun

torch = pytest.importorskip("torch")
pytest.importorskip("pymetis")

# By the number of ranks: the models that train on the whole graph, and those that sample.
WHOLE = {
    2: ["gcn", "rgcn"],
    4: ["gcn", "sage", "gat", "gatv2", "gin", "rgcn", "gcn --directed", "rgcn --directed"],
}
SAMPLED = {2: ["gcn"], 4: ["gcn", "sage", "gat", "gin", "rgcn"]}
LEARNT = {2: ["--fanouts=3,3"], 4: ["--fanouts=3,3", "--model=gcn"]}
EXACT = "--dropout 0 --epochs 4 --lr 0.003 --json"


def command(line):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        return main(line.split()), out.getvalue(), err.getvalue()


def succeeded(line):
    status, out, err = command(line)
    assert status == 0, err
    return out


def trained_gcn(engine, batches, prepare=lambda model: None):
    nv.manual_seed(0), torch.manual_seed(0)
    models, optim = (nv.torch.models, torch.optim) if engine == "torch" else (nv.models, nv.optim)
    model = models.GCN(5, 8, CLASSES, num_layers=3, dropout=0).double()
    prepare(model)
    optimizer = optim.SGD(model.parameters(), 0.5)
    nv.fit(model, batches, loss=nv.dense.cross_entropy, optimizer=optimizer, epochs=5, progress=False)
    return {name: value.numpy() for name, value in model.state_dict().items()}


def through_the_library(folder):
    dist, found = nv.distributed, {}
    part = dist.load_partition(folder / "parts", self_loops=True)
    x, y, mask = (part.ndata[name] for name in ("feat", "label", "train_mask"))
    batches = part.full_batch(part.with_halo(x.astype(np.float64)), y, mask)
    for engine in ("nervure", "torch"):
        found[engine] = trained_gcn(engine, batches, lambda model: part.exchange_before(model.layers[1:]))

    part = dist.load_partition(folder / "parts", reverse="missing")
    original = dist.ShardedArray(part, part.original_ids, 0)
    found["original"], found["sent"] = original[np.arange(NODES)], []
    for rows in (0, 10, NODES):
        features, before = dist.ShardedArray(part, x, rows), dist.bytes_sent()
        found["features", rows] = features[part.block.srcdata["_ID"]], part.block.srcdata["_ID"]
        found["sent"].append(dist.bytes_sent() - before)
    edata = {"edge": part.edge_data("_ID"), "turned": part.reversed_edges()}
    for fanouts, prefetch in [((-1, -1), 2), ((2, 3, 2), 2), ((2, 3, 2), 0)]:
        loader = dist.NeighborLoader(
            part, mask, fanouts, x, y, 16, True, edata=edata, prefetch=prefetch, seed=1
        )
        next(iter(loader))  # an epoch that is abandoned must leave the ranks in step
        found[fanouts, prefetch] = [
            ([(b.srcdata["_ID"], b.dstdata["_ID"], b.edges(), dict(b.edata)) for b in blocks], inputs, target)
            for (blocks, inputs), target in loader
        ]

    table, ids = dist.ShardedEmbedding(part, 3), np.random.default_rng(dist.rank()).integers(NODES, size=200)
    vectors = table(ids)
    (vectors * vectors).sum().backward()
    found["embedding"] = (
        ids,
        vectors.detach().numpy(),
        table.weight.detach().numpy(),
        table.weight.grad.numpy(),
    )

    for name in ("truncated", "forged", "absent", "three", f"copy{dist.rank() % 2}"):
        try:
            dist.load_partition(folder / name)
        except NervureError as error:
            found[name.rstrip("01")] = str(error)
    return found


def work(folder):
    _output._GRACE = 0
    sys.modules["matplotlib"] = None  # a plot takes longer than these trainings
    found, count = through_the_library(folder), nv.distributed.world_size()
    for number, model in enumerate(WHOLE[count]):
        found[model] = succeeded(f"train {folder}/typed --model {model} {EXACT} --out {folder}/whole{number}")
        succeeded(f"predict {folder}/whole{number} {folder}/typed --out {folder}/whole{number}.csv")
    for model in SAMPLED[count]:
        flags = f"--model {model} --fanouts 3,3 --batch-size 24 --epochs 12 --json"
        found["sampled", model] = succeeded(f"train {folder}/typed {flags} --out {folder}/{model}")
    for name in LEARNT[count]:
        found[name] = succeeded(f"train {folder}/bare {name} --epochs 30 --out {folder}/{name} --json")
        succeeded(f"predict {folder}/{name} {folder}/bare --batch-size 7 --out {folder}/{name}.csv")
    flags = f"train {folder}/typed --model sage --fanouts 3,3 --batch-size 24 --epochs 2 --out {folder}"
    succeeded(f"{flags}/unbroken")
    for limit in ("--max-seconds 0", "--max-seconds 0", ""):
        succeeded(f"{flags}/resumed {limit}")
    found["refusal"] = command(f"train {folder}/truncated --out {folder}/never")
    return found


def write_tables(folder, g, features):
    folder.mkdir()
    names, split = g.ndata["name"], np.where(g.ndata["train_mask"], "train", ["val", "test"] * (NODES // 2))
    columns = [names, g.ndata["label"], split, *g.ndata["feat"].T[:features]]
    nodes = [["id", "label", "split", *"abcde"[:features]], *zip(*columns, strict=True)]
    edges = [["source", "target"], *zip(*names[np.stack(g.edges())], strict=True)]
    for name, rows in (("nodes.csv", nodes), ("edges.csv", edges)):
        (folder / name).write_text("".join(",".join(map(str, row)) + "\n" for row in rows), "utf-8")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A typed graph with features, and one that has names and nothing else."""
    folder, g = tmp_path_factory.mktemp("data"), tangle()
    write_tables(folder / "bare", g, 0)
    del g.ndata["name"]
    g.ndata["val_mask"], g.ndata["test_mask"] = (
        ~g.ndata["train_mask"] & (g.nodes() % 2 == i) for i in (0, 1)
    )
    g.metadata.clear()
    nv.io.save_graphs(folder / "typed.bin", [g])
    return folder


@pytest.fixture(scope="module")
def jobs(data, tmp_path_factory):
    return cache(lambda count: finished(count, data, tmp_path_factory.mktemp("job")))


@pytest.fixture
def job(jobs, count):
    """The job's folder, and what each rank found."""
    return jobs(count)


@pytest.fixture(params=[2, pytest.param(4, marks=pytest.mark.slow)])
def count(request):
    return request.param


def finished(count, data, folder):
    for name in ("parts", "truncated", "forged", "absent", "copy0", "copy1"):
        nv.distributed.partition_graph(tangle(), count, folder / name, node_part=uneven(count))
    nv.distributed.partition_graph(tangle(), 3, folder / "three")
    next((folder / "truncated").glob("part-1*")).write_bytes(b"cut short")
    next((folder / "absent").glob("part-0*")).unlink()
    forge(folder / "forged", 1, lambda arrays: arrays["sources"].fill(10**6))
    with pytest.MonkeyPatch.context() as patch:
        if count == 4:
            patch.setattr("nervure.graph._metis.cut", lambda *_: uneven(4))
        for source, name in (("typed.bin", "typed"), ("bare", "bare")):
            succeeded(f"partition {data}/{source} --parts {count} --out {folder}/{name}")
    return folder, on_ranks(count, work, folder)


@pytest.mark.parametrize("engine", ["nervure", "torch"])
def test_a_full_graph_gcn_has_the_weights_of_one_process(job, engine):
    g = tangle().remove_self_loop().add_self_loop()
    batch = (g, g.ndata["feat"].astype(np.float64)), g.ndata["label"], g.ndata["train_mask"]
    for name, expected in trained_gcn(engine, [batch]).items():
        for found in job[1]:  # sums of about a hundred float64 terms, in another order
            np.testing.assert_allclose(found[engine][name], expected, rtol=0, atol=1e-13)


def test_rows_come_from_their_owners_or_the_cache(job):
    for found in job[1]:
        assert sorted(found["original"]) == list(range(NODES))
        for rows in (0, 10, NODES):
            features, ids = found["features", rows]
            np.testing.assert_array_equal(features, tangle().ndata["feat"][found["original"][ids]])
    none, some, whole = np.sum([found["sent"] for found in job[1]], axis=0)
    count = len(job[1])
    assert none > some > whole == 8 * count * (count - 1)  # only the counts, which are all 0


@pytest.mark.parametrize("fanouts", [(-1, -1), (2, 3, 2)])
def test_blocks_hold_the_graph_s_edges_across_parts(job, fanouts):
    g, seeds = tangle(), []
    src, dst = g.edges()
    pairs = set(zip(src, dst, strict=True))
    degrees = Counter([*dst, *(u for u, v in zip(src, dst, strict=True) if (v, u) not in pairs)])
    assert len({len(found[fanouts, 2]) for found in job[1]}) == 1
    for found in job[1]:
        original = found["original"]
        for blocks, inputs, target in found[fanouts, 2]:
            reached = blocks[0][0]
            np.testing.assert_array_equal(inputs, g.ndata["feat"][original[reached]])
            for (sources, ends, (u, v), edata), fanout in zip(blocks, fanouts, strict=True):
                assert list(sources) == list(reached)
                assert len(set(sources)) == len(sources)
                assert list(ends) == list(sources[: len(ends)])
                edge, turned, reached = edata["edge"], edata["turned"], ends
                expected = np.where(turned, [dst[edge], src[edge]], [src[edge], dst[edge]])
                np.testing.assert_array_equal(original[[sources[u], ends[v]]], expected)
                assert len(set(zip(edge, turned, strict=True))) == len(edge)
                wanted = [min(degrees[node], fanout % 1000) for node in original[ends]]
                assert np.bincount(v, minlength=len(ends)).tolist() == wanted
            np.testing.assert_array_equal(target, g.ndata["label"][original[reached]])
            seeds += original[reached].tolist()
    assert sorted(seeds) == list(range(70))


def test_prefetching_changes_no_batch(job):
    for found in job[1]:
        np.testing.assert_equal(found[(2, 3, 2), 2], found[(2, 3, 2), 0])


def test_an_embedding_gets_the_gradients_of_every_rank(job):
    ids, vectors, table, gradient = map(np.concatenate, zip(*(f["embedding"] for f in job[1]), strict=True))
    assert len(np.unique(table, axis=0)) == NODES
    np.testing.assert_array_equal(vectors, table[ids])
    np.testing.assert_allclose(gradient, 2 * np.bincount(ids, minlength=NODES)[:, None] * table, rtol=1e-6)


def test_every_rank_refuses_with_the_cause(job):
    for found in job[1]:
        assert found["truncated"].startswith("rank 1: ")
        assert "is damaged: it has 9 bytes" in found["truncated"]
        assert "sources has values out of range" in found["forged"]
        assert "no such file" in found["absent"]
        assert f"has 3 parts, one for each rank, but the job has {len(job[1])} ranks" in found["three"]
        assert "other partitions on rank 1" in found["copy"]
        assert found["refusal"][0] == 1
    assert "it has 9 bytes" in job[1][0]["refusal"][2]
    assert not (job[0] / "never").exists()


def assert_same_predictions(mine, theirs):
    mine, theirs = rows_of(mine), rows_of(theirs)
    assert [row["id"] for row in mine] == [row["id"] for row in theirs]
    assert [row["prediction"] for row in mine] == [row["prediction"] for row in theirs]
    shares = ([float(row["confidence"]) for row in rows] for rows in (mine, theirs))
    np.testing.assert_allclose(*shares, rtol=0, atol=1e-5)  # float32, printed to six places


def cases(models):
    marks = {2: [], 4: [pytest.mark.slow]}
    found = [pytest.param(count, model, marks=marks[count]) for count in models for model in models[count]]
    return pytest.mark.parametrize(("count", "model"), found)


@cases(WHOLE)
def test_the_command_trains_and_predicts_as_one_process(job, data, tmp_path, model):
    run = job[0] / f"whole{WHOLE[len(job[1])].index(model)}"
    expected = json.loads(succeeded(f"train {data}/typed.bin --model {model} {EXACT} --out {tmp_path}"))
    assert [found[model] for found in job[1][1:]] == [""] * (len(job[1]) - 1)
    report = json.loads(job[1][0][model])
    assert report["split"] == expected["split"]
    assert report["test_loss"] == pytest.approx(expected["test_loss"], rel=1e-4)
    weights = [nv.io.load(folder / "model.safetensors")["weights"] for folder in (run, tmp_path)]
    assert list(weights[0]) == list(weights[1])
    for name in weights[0]:  # Adam divides by a gradient's size, which magnifies a small one's rounding
        np.testing.assert_allclose(weights[0][name], weights[1][name], rtol=1e-4, atol=3e-5, err_msg=name)
    succeeded(f"predict {run} {data}/typed.bin --out {tmp_path}/alone.csv")
    assert_same_predictions(f"{run}.csv", tmp_path / "alone.csv")


@cases(SAMPLED)
def test_sampled_training_learns_and_tests_on_all_neighbours(job, data, tmp_path, model):
    succeeded(f"predict {job[0]}/{model} {data}/typed.bin --out {tmp_path}/alone.csv")
    right = [
        int(row["prediction"]) == node % CLASSES for node, row in enumerate(rows_of(tmp_path / "alone.csv"))
    ]
    assert json.loads(job[1][0]["sampled", model])["test_accuracy"] == pytest.approx(np.mean(right[71::2]))
    assert np.mean(right) > 0.75


@cases(LEARNT)
def test_sharded_vectors_are_stored_under_their_nodes_names(job, data, tmp_path, model):
    succeeded(f"predict {job[0]}/{model} {data}/bare --out {tmp_path}/alone.csv")
    assert_same_predictions(job[0] / f"{model}.csv", tmp_path / "alone.csv")
    right = [
        int(row["prediction"]) == node % CLASSES for node, row in enumerate(rows_of(tmp_path / "alone.csv"))
    ]
    assert json.loads(job[1][0][model])["test_accuracy"] == pytest.approx(np.mean(right[71::2]))
    assert np.mean(right) > 0.75


def test_a_run_that_is_stopped_mid_epoch_goes_on_to_the_same_weights(job):
    unbroken, resumed = (nv.io.load(job[0] / name / "model.safetensors") for name in ("unbroken", "resumed"))
    np.testing.assert_equal(resumed["weights"], unbroken["weights"])


@pytest.mark.slow
def test_sampled_graphsage_on_partitioned_pubmed(shared, tmp_path):
    succeeded(f"partition {shared}/data/graphs/pubmed.npz --parts 2 --out {tmp_path}/parts")
    line = f"-m nervure train {tmp_path}/parts --model sage --fanouts 10,10 --out {tmp_path}/run --json"
    assert json.loads(torchrun(2, *line.split()).stdout)["test_accuracy"] >= 0.76

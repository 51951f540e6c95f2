"""`dgl.dataloading` as DGL's programs use it: with PyTorch's workers and process groups, and by old names."""

import json
import subprocess
import sys

import pytest
import torch
from torch.utils.data._utils.pin_memory import pin_memory

import nervure.compat.dgl as dgl
from nervure.compat.dgl import dataloading as dl


def ring(count):
    g = dgl.graph((torch.arange(count), (torch.arange(count) + 1) % count))
    g.ndata["x"], g.edata["y"] = torch.arange(count) * 1.0, torch.arange(count)
    return g


@pytest.mark.filterwarnings("ignore:.*(pin_memory|fork|worker processes)")
@pytest.mark.parametrize("start", [None, "fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_graph_batches_survive_workers_and_pinning(start):
    items = [(ring(n), {"y": n, "z": n / 2}) for n in range(1, 6)]
    options = {"num_workers": 2, "multiprocessing_context": start} if start else {}
    loader = dl.GraphDataLoader(items, batch_size=2, pin_memory=True, **options)
    batches = list(loader)
    assert isinstance(loader, torch.utils.data.DataLoader)
    assert [g.batch_num_nodes().tolist() for g, _ in batches] == [[1, 2], [3, 4], [5]]
    g, labels = batches[1]
    assert type(g) is dgl.DGLGraph
    assert dgl.sum_nodes(pin_memory(g), "x").tolist() == [3, 6]
    assert (labels["y"].tolist(), labels["z"].dtype) == ([3, 4], torch.float64)


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_forked_workers_draw_differently_and_send_only_their_blocks():
    g, sampler = dgl.rand_graph(300, 20000), dl.NeighborSampler([10])
    g.ndata["x"] = torch.arange(300)
    sampler.sample(g, [0])
    loader = torch.utils.data.DataLoader(
        [0, 0], collate_fn=lambda ids: sampler.sample(g, ids), num_workers=2, multiprocessing_context="fork"
    )
    batches = [*loader, *loader]
    assert len({tuple(inputs.tolist()) for inputs, _, _ in batches}) == 4
    for inputs, _, (block,) in batches:
        assert torch.equal(block.srcdata["x"], inputs)


def test_dgls_options_are_accepted_and_its_seed_repeats_an_epoch():
    g = dgl.rand_graph(50, 500)
    g.ndata["x"] = torch.arange(50)
    sampler = dl.MultiLayerNeighborSampler([2, 2], prefetch_node_feats=["x"], prefetch_labels=["x"])
    loader = dl.DataLoader(
        g, torch.arange(50), sampler, device=torch.device("cpu"), batch_size=20, shuffle=True, num_workers=4,
        use_uva=False, use_prefetch_thread=False, persistent_workers=True,
    )  # fmt: skip

    def epoch():
        dgl.seed(1)
        with loader.enable_cpu_affinity():
            return [blocks[0].to("cpu").srcdata["x"].tolist() for _, _, blocks in loader]

    assert epoch() == epoch() != [inputs.tolist() for inputs, _, _ in loader]
    with pytest.raises(dgl.DGLError, match="no option 'batchsize'"):
        dl.DataLoader(g, [0], sampler, batchsize=2)
    with pytest.raises(dgl.DGLError, match="use_ddp"):
        dl.GraphDataLoader([g]).set_epoch(1)


def test_a_programs_own_samplers():
    class Own(dl.BlockSampler):
        def sample_blocks(self, g, seed_nodes, exclude_eids=None):
            block = dgl.to_block(g.sample_neighbors(seed_nodes, 1, exclude_edges=exclude_eids), seed_nodes)
            dl.set_src_lazy_features(block, ["x"])
            dl.set_dst_lazy_features(block, {"_N": ["x"]})
            dl.set_edge_lazy_features(block, None)
            return block.srcdata[dgl.NID], seed_nodes, [block]

    class Loops(dl.negative_sampler._BaseNegativeSampler):
        def _generate(self, g, eids, canonical_etype):
            return (g.find_edges(eids, etype=canonical_etype)[0],) * 2

    sampler = dl.as_edge_prediction_sampler(Own(), exclude="self", negative_sampler=Loops())
    ((inputs, pairs, negative, blocks),) = dl.DataLoader(ring(9), [4], sampler)
    assert inputs.tolist() == blocks[0].srcdata["x"].tolist() == [4, 5, 3]
    assert (pairs.edata["y"].tolist(), torch.stack(negative.edges()).tolist()) == ([4], [[0], [0]])
    with pytest.raises(dgl.DGLError, match="no feature 'z'"):
        dl.set_node_lazy_features(pairs, ["z"])


def test_old_names():
    g, sampler = ring(9), dl.MultiLayerFullNeighborSampler(1)
    assert next(iter(dl.NodeDataLoader(g, [4], sampler, batch_size=1)))[0].tolist() == [4, 3]
    ((_, _, negative, (block,)),) = dl.EdgeDataLoader(
        g, [4], sampler, exclude="self", negative_sampler=dl.negative_sampler.Uniform(3)
    )
    assert (negative.num_edges(), 4 in block.edata[dgl.EID], 3 in block.edata[dgl.EID]) == (3, False, True)
    assert next(iter(dl.EdgeDataLoader(g, [4], sampler, g_sampling=dgl.reverse(g))))[0].tolist() == [4, 5, 6]
    assert dl.GraphCollator().collate([(g, 1), (g, 2)])[0].batch_size == 2


RANK = """
import json, sys, torch
import nervure.compat.dgl as dgl
from nervure.graph.dataloading import GraphDataLoader

torch.distributed.init_process_group("gloo", init_method=sys.argv[2], rank=int(sys.argv[1]), world_size=2)
g, dl, found = dgl.rand_graph(11, 30), dgl.dataloading, []
for drop_last in (False, True):
    options = dict(use_ddp=True, shuffle=True, batch_size=5, drop_last=drop_last)
    nodes = dl.DataLoader(g, range(11), dl.NeighborSampler([1]), **options)
    items = [(g, i) for i in range(11)]
    for loader in (nodes, GraphDataLoader(items, **options), dl.GraphDataLoader(items, **options)):
        epochs = [loader.set_epoch(n) or [batch[1].tolist() for batch in loader] for n in (0, 1, 0)]
        assert len(loader) == len(epochs[0])
        found.append([sum(epoch, []) for epoch in epochs])
torch.distributed.destroy_process_group()
print(json.dumps(found))
"""


@pytest.mark.slow
def test_processes_share_each_epoch(tmp_path):
    command, store = [sys.executable, "-c", RANK], (tmp_path / "store").as_uri()
    with (
        subprocess.Popen([*command, "0", store], stdout=subprocess.PIPE) as first,
        subprocess.Popen([*command, "1", store], stdout=subprocess.PIPE) as second,
    ):
        try:
            ranks = [json.loads(process.communicate(timeout=240)[0]) for process in (first, second)]
        finally:
            first.kill()
            second.kill()
    for case, (ours, theirs) in enumerate(zip(*ranks, strict=True)):
        assert ours[0] == ours[2] != ours[1]
        for a, b in zip(ours, theirs, strict=True):
            assert (len(a), len(b), len({*a, *b})) == ((6, 6, 11) if case < 3 else (5, 5, 10))

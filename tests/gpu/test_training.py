"""`fit`, `predict` and the loaders with a model on the device."""

import numpy as np
import pytest
import torch

import nervure as nv
import nervure.compat.dgl as dgl
import nervure.torch.models
from nervure.graph import dataloading as dl
from tests.conformance.engines import leaves
from tests.gpu.device import DEVICE, SIMULATED, assert_close, waits

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.standard_normal((24, 5), np.float32), np.arange(24) % 3


def ring():
    g = nv.graph.graph((np.arange(48) % 24, (np.arange(48) * 5 + 1) % 24)).add_self_loop()
    g.ndata["x"] = X
    return g


def made(engine, device, kind="MLP"):
    nv.manual_seed(0)
    torch.manual_seed(0)
    home, optim = (nv.torch.models, torch.optim) if engine == "torch" else (nv.models, nv.optim)
    model = getattr(home, kind)(5, 4, 3, dropout=0).to(device)
    return model, {"loss": nv.dense.cross_entropy, "optimizer": optim.Adam(model.parameters(), 0.05)}


@pytest.mark.parametrize("engine", ["nervure", "torch"])
@pytest.mark.parametrize("kind", ["MLP", "GCN"])
def test_batches_on_the_host_train_as_on_the_cpu(engine, kind):
    def run(device):
        model, options = made(engine, device, kind)
        batches = nv.data.DataLoader((X, Y), 10) if kind == "MLP" else [((ring(), X), Y, Y > 0)]
        watched = {"validation": batches, "metrics": [nv.dense.accuracy], "patience": 5, "clip_norm": 0.5}
        history = nv.fit(model, batches, epochs=2, **watched, **options)
        assert {str(x.device) for x in model.parameters()} == {device}
        return [*history.values(), nv.predict(model, batches)]

    for got, expected in zip(run(DEVICE), run("cpu"), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4)


@pytest.mark.parametrize("engine", ["nervure", "torch"])
@pytest.mark.parametrize("devices", [(DEVICE, DEVICE), (DEVICE, "cpu"), ("cpu", DEVICE)], ids="-".join)
def test_a_checkpoint_goes_on_anywhere(engine, devices, tmp_path):
    def run(device, steps, checkpoint):
        model, options = made(engine, device)
        batches = nv.data.DataLoader((X, Y), 10, shuffle=True, device=device)
        nv.fit(model, batches, max_steps=steps, checkpoint=checkpoint, **options)
        return nv.predict(model, X)

    run(devices[0], 2, tmp_path / "run")
    np.testing.assert_allclose(run(devices[1], 4, tmp_path / "run"), run("cpu", 4, None), atol=1e-4)


def test_float16_scales_the_loss():
    model, options = made("nervure", DEVICE)
    history = nv.fit(model, [(X, Y)], epochs=8, precision="float16", **options)
    assert history.skipped < 8
    assert history["loss"][-1] < history["loss"][0]


@pytest.mark.parametrize("transform", [None, lambda batch: (-batch[0], batch[1])], ids=["plain", "transform"])
def test_large_batches_are_copied_on_another_stream_with_no_wait(transform):
    x = RANDOM.standard_normal((6, 1 << 17), np.float32)
    stream = torch.get_device_module(DEVICE).current_stream(DEVICE)
    before = len(stream.awaited) if SIMULATED else 0
    with waits() as found:
        batches = list(nv.data.DataLoader((x, Y[:6]), 3, transform=transform, device=DEVICE))
    assert not found
    assert not SIMULATED or len(stream.awaited) == before + 2
    assert {str(each.device) for each in leaves(batches)} == {DEVICE}
    np.testing.assert_array_equal(torch.cat([each.cpu() for each, _ in batches]), -x if transform else x)


@pytest.mark.parametrize(("home", "goal"), [("cpu", DEVICE), (DEVICE, None), (DEVICE, "cpu")])
def test_sampled_blocks_arrive_with_their_features(home, goal):
    loader = dl.DataLoader(ring().to(home), np.arange(24), dl.NeighborSampler([2]), goal, batch_size=12)
    assert str(loader.device) == (goal or home)
    for inputs, seeds, [block] in loader:
        rows = block.srcdata["x"]
        assert {str(x.device) for x in (inputs, seeds, block, rows)} == {goal or home}
        np.testing.assert_array_equal(rows.cpu(), X[inputs.cpu()])


def test_a_dgl_program_that_samples_from_pinned_memory():
    g = dgl.rand_graph(24, 100).pin_memory_()
    g.ndata["x"] = torch.from_numpy(X)
    sampler = dgl.dataloading.NeighborSampler([2], prefetch_node_feats=["x"])
    seeds = torch.arange(5).to(DEVICE)
    loader = dgl.dataloading.DataLoader(g, seeds, sampler, device=DEVICE, use_uva=True, batch_size=5)
    [(inputs, _, [block])] = loader
    assert torch.equal(block.srcdata["x"].cpu(), g.ndata["x"][inputs.cpu()])


def test_subgraphs_and_small_graphs():
    g = ring()
    samplers = (
        dl.ShaDowKHopSampler([2], output_device=DEVICE),
        dl.SAINTSampler("node", 5, output_device=DEVICE),
        dl.as_edge_prediction_sampler(dl.NeighborSampler([2], output_device=DEVICE)),
    )
    batches = [sampler.sample(g, [0, 1]) for sampler in samplers]
    batches += dl.GraphDataLoader([(g, 0), (g, 1)], batch_size=2, device=DEVICE)
    assert {str(x.device) for x in leaves(batches)} == {DEVICE}


def test_a_compiled_model():
    model, g = made("torch", DEVICE, "GCN")[0], ring().to(DEVICE)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    got, expected = (
        torch.autograd.grad(f(g, g.ndata["x"]).sum(), [*model.parameters()]) for f in (compiled, model)
    )
    assert_close(got, [x.cpu() for x in expected])


def test_under_a_default_device(tmp_path):
    x = torch.from_numpy(X)
    with torch.device(DEVICE):
        assert nv.dense.dropout(x, 0.5).is_cpu
        for epochs in (1, 2):
            model, options = made("torch", DEVICE)
            history = nv.fit(model, [(X, Y)], epochs=epochs, checkpoint=tmp_path / "run", **options)
    assert history.steps == 2


def test_a_late_error_ends_the_training_or_prediction_of_a_pytorch_model():
    with pytest.raises(nv.errors.ArgumentError, match="99"):
        nv.predict(nv.torch.nn.Embedding(4, 2).to(DEVICE), np.array([0, 99]))
    model, options = made("torch", DEVICE)
    with pytest.raises(nv.errors.ArgumentError, match="7"):
        nv.fit(model, [(X, Y)], validation=[(X, Y + 7)], **options)


def test_no_room_for_a_graph(monkeypatch):
    def full(*arguments, **options):
        raise torch.OutOfMemoryError("Tried to allocate 80 GiB.")

    monkeypatch.setattr(torch.Tensor, "to", full)
    with pytest.raises(nv.errors.TooLargeError, match=r"out of memory.*80 GiB"):
        ring().to(DEVICE)

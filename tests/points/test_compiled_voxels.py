"""Sparse voxels under `torch.compile` and `torch.export`, where the data decides most sizes."""

import copy
import functools

import numpy as np
import pytest
import torch
import torch._dynamo

import nervure as nv
import nervure.torch
import nervure.torch.nn as layers
from nervure.errors import ArgumentError
from nervure.points import Voxelization, VoxelSet, VoxelTensor, _sparse_neighbours
from tests.versions import newer_compiler

slow = pytest.mark.slow
once = functools.partial(torch._dynamo.config.patch, error_on_recompile=True)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)
    old = torch.__version__ < "2.13"  # where `fullgraph=True` does not imply it
    with torch._dynamo.config.patch({"capture_dynamic_output_shape_ops": True} if old else {}):
        yield


def cloud(count, side=12):
    """Coordinates, features and row splits of two items."""
    rng = np.random.default_rng(count)
    cells = np.stack(np.unravel_index(rng.permutation(side**3)[:count], (side,) * 3), 1)
    return (
        torch.tensor(cells),
        torch.tensor(rng.normal(size=(count, 5))),
        torch.tensor([0, count // 3, count]),
    )


def one_coarse_voxel():
    return *cloud(7, side=2)[:2], torch.tensor([0, 0, 7])


def unet(widths=(8, 8)):
    return nv.torch.models.SparseUNet(5, 6, widths).double()


def assert_trains_alike(model, twin, run, batches, voxels=lambda cells, splits: (cells, splits)):
    """`run` is `twin` compiled. Losses, parameters and running statistics follow those of `model`."""
    optimizers = [torch.optim.SGD(each.parameters(), 0.05) for each in (model, twin)]
    for cells, x, splits in batches:
        losses = []
        for function, optimizer in zip((model, run), optimizers, strict=True):
            optimizer.zero_grad()
            where, ends = voxels(cells, splits)
            losses.append(torch.nn.functional.cross_entropy(function(where, x, ends), cells[:, 0] % 6))
            losses[-1].backward()
            optimizer.step()
        torch.testing.assert_close(*losses, rtol=1e-9, atol=1e-9)
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=1e-8, atol=1e-8)


def compiled(model, backend="aot_eager"):
    twin = copy.deepcopy(model)
    return twin, torch.compile(twin, fullgraph=True, dynamic=True, backend=backend)


@pytest.mark.parametrize(
    ("backend", "widths"),
    [("aot_eager", (8, 8)), pytest.param("inductor", (8, 16, 8), marks=[slow, newer_compiler])],
    ids=str,
)
def test_a_unet_trains_on_new_clouds_in_one_graph(backend, widths):
    model = unet(widths)
    twin, run = compiled(model, backend)
    with once():
        assert_trains_alike(model, twin, run, [cloud(200), cloud(1100), one_coarse_voxel(), cloud(31)])

    cells, x, splits = cloud(40)
    cells[9] = cells[2]
    with pytest.raises(ArgumentError, match=r"coordinates\[2\] and coordinates\[9\]"):
        run(cells, x, splits)


@slow
@newer_compiler
def test_a_unet_trains_on_sets_built_outside():
    model = unet()
    twin, run = compiled(model)
    batches = [cloud(200), cloud(1100), one_coarse_voxel()]
    with once():
        assert_trains_alike(model, twin, run, batches, lambda cells, splits: (VoxelSet(cells, splits), None))

    cells, x, splits = cloud(90)
    voxels = VoxelSet(cells, splits)
    first = run(voxels, x)
    with nv.profile() as profile:  # the set has kept what the graph built
        again = [run(voxels, x), twin(voxels, x)]
    assert not {"window_pairs", "reversed_pairs"} & {row.name for row in profile.rows}
    torch.testing.assert_close(again, [first, first])


@slow
@newer_compiler
def test_a_unet_trains_without_fullgraph():
    model = unet()
    twin = copy.deepcopy(model)
    assert_trains_alike(model, twin, torch.compile(twin, backend="aot_eager"), [cloud(200), cloud(90)])


@slow
@newer_compiler
@pytest.mark.parametrize("training", [False, True])
def test_an_exported_unet_takes_other_clouds(training):
    model, rows = unet().train(training), {0: torch.export.Dim("voxels", max=1 << 20)}
    program = torch.export.export(copy.deepcopy(model), cloud(200), dynamic_shapes=(rows, rows, None))
    run = program.module()
    assert_trains_alike(model, run, run, [cloud(1100), one_coarse_voxel()])


@slow
@newer_compiler
def test_export_leaves_a_set_built_outside_usable():
    model, (cells, x, splits) = unet().eval(), cloud(200)
    voxels = VoxelSet(cells, splits)

    class OnSet(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, x):
            return self.model(voxels, x)

    run, want = torch.export.export(OnSet(), (x,)).module(), model(cells, x, splits)
    torch.testing.assert_close([run(x), model(voxels, x)], [want, want])


@slow
@newer_compiler
def test_from_points_through_plain_layers_and_back():
    net = layers.SparseSequential(
        layers.SparseConv3d(5, 8, 3, 2, 1), layers.BatchNorm1d(8), layers.ReLU(), layers.Linear(8, 8),
        layers.SparseInstanceNorm(8), layers.SparseMaxPool3d(2, 1), layers.SparseAvgPool3d(2),
    ).double()  # fmt: skip
    up = layers.SparseConvTranspose3d(8, 5, 3, 4).double()

    def network(points, x, splits):
        grid = Voxelization(points, 0.7, splits)
        fine = grid.to_voxels(x)
        return grid.to_points(up(net(fine), onto=fine) + fine)

    run = once()(torch.compile(network, fullgraph=True, dynamic=True, backend="aot_eager"))
    for cells, x, splits in (cloud(300), cloud(70)):
        results = [f(cells * 0.4, x.requires_grad_(), splits) for f in (network, run)]
        torch.testing.assert_close(*[(y, *torch.autograd.grad(y.square().sum(), x)) for y in results])
    with pytest.raises(ArgumentError, match="more than one value per channel"):
        run(cells * 0.0, x, torch.tensor([0, 0, 70]))


@slow
@newer_compiler
def test_a_graph_checks_that_two_sets_are_the_same():
    def total(x, first, second):
        one, other = (nv.points.sparse_avg_pool3d(VoxelTensor(x, cells), 2) for cells in (first, second))
        return (one + other).features

    run, (cells, x, _) = torch.compile(total, fullgraph=True, backend="aot_eager"), cloud(50)
    torch.testing.assert_close(run(x, cells, cells.clone()), total(x, cells, cells))
    with pytest.raises(ArgumentError, match="same voxels"):
        run(x, cells, cells + 2)


@slow
@newer_compiler
def test_open3d_layers_share_their_map_in_one_graph(monkeypatch):
    built, merge = [], _sparse_neighbours._by_merge
    monkeypatch.setattr(_sparse_neighbours, "_by_merge", lambda *given: built.append(1) or merge(*given))
    first = layers.SparseConv(5, 6, [3, 3, 3], normalize=True).double()
    second = layers.SparseConvTranspose(6, 5, [3, 3, 3]).double()

    def network(x, centres):
        return second(first(x, centres, centres, 0.5).tanh(), centres, centres, 0.5)

    run = once()(torch.compile(network, fullgraph=True, dynamic=True))
    for cells, x, _ in (cloud(301), cloud(71)):
        leaves, results = (x.requires_grad_(), *first.parameters(), *second.parameters()), []
        for function in (network, run):
            built.clear()
            y = function(x, cells * 0.5)
            results.append((y, *torch.autograd.grad(y.square().sum(), leaves)))
        assert len(built) == 1
        torch.testing.assert_close(*results)

import numpy as np
import pytest
import torch

import nervure as nv
import nervure.torch
from nervure.errors import ArgumentError
from nervure.points import Voxelization, VoxelSet, VoxelTensor
from nervure.points._sparse_maps import KernelMap


def scene():
    """A floor with poles on it. Only its neighbours tell which of the two a voxel belongs to."""
    rng = np.random.default_rng(0)
    floor = rng.uniform([0, 0, 0], [24, 24, 1], (1500, 3))
    poles = np.repeat(rng.uniform([0, 0, 1], [24, 24, 1], (30, 3)), 20, 0) + rng.uniform(
        0, [0, 0, 9], (600, 3)
    )
    voxels = Voxelization(np.concatenate([floor, poles]), 1).voxels
    return voxels, np.ones((len(voxels), 1), np.float32), (voxels.coordinates[:, 2] > 0).astype(np.int64)


def test_learns_shape_from_coordinates_alone():
    voxels, x, labels = scene()
    model = nv.models.SparseUNet(1, 2, (16, 16))
    optimizer = nv.optim.Adam(model.parameters(), 0.02)
    nv.fit(model, [((voxels, x), labels)], loss=nv.dense.cross_entropy, optimizer=optimizer, epochs=40)
    assert (model.eval()(voxels.coordinates, x).detach().numpy().argmax(1) == labels).mean() > 0.99


def test_engines_agree_and_each_map_is_built_once(monkeypatch):
    voxels, _, _ = scene()
    x, built, between = np.random.default_rng(0).normal(size=(len(voxels), 3)), [], KernelMap.between
    monkeypatch.setattr(KernelMap, "between", lambda *given, own: built.append(1) or between(*given, own=own))
    models = [kit.SparseUNet(3, 4, (8, 8, 16), 2).double() for kit in (nv.models, nv.torch.models)]
    models[1].load_state_dict(models[0].state_dict())
    results = []
    for model in models:
        scores = model(voxels, x)
        (scores**2).sum().backward()
        results.append([each.detach().numpy() for each in (scores, *(p.grad for p in model.parameters()))])
    assert len(built) == 3 + 2
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("count", [0, 1, 2])
def test_trains_on_a_cloud_that_shrinks_to_one_voxel_or_none(count):
    model = nv.models.SparseUNet(3, 4, (8, 8)).double()
    scores = model(np.eye(3, dtype=int)[:count], np.ones((count, 3)))
    scores.sum().backward()
    assert scores.shape == (count, 4)
    assert all(np.isfinite(parameter.grad.numpy()).all() for parameter in model.parameters())


@pytest.mark.parametrize("kit", [nv.nn, nv.torch.nn])
def test_sparse_sequential_gives_plain_layers_the_features(kit):
    voxels = VoxelSet(scene()[0].coordinates, [0, 100, len(scene()[0])])
    x = VoxelTensor(np.random.default_rng(0).normal(size=(len(voxels), 5)), voxels)
    model = kit.SparseSequential(
        kit.SparseConv3d(5, 8, 3, 2, 1), kit.SparseInstanceNorm(8), kit.ReLU(), kit.SparseAvgPool3d(2),
        kit.SparseMaxPool3d(3, 1), kit.SparseGlobalMaxPool(), kit.Linear(8, 3),
    ).double()  # fmt: skip
    state = {name: torch.tensor(value.numpy()) for name, value in model.state_dict().items()}

    y = x.replace_feature(torch.tensor(x.features))
    y = nv.points.sparse_instance_norm(nv.points.sparse_conv3d(y, state["0.weight"], state["0.bias"], 2, 1))
    y = nv.points.sparse_max_pool3d(
        nv.points.sparse_avg_pool3d(y.replace_feature(y.features.relu()), 2), 3, 1
    )
    want = nv.points.sparse_global_pool(y, "max") @ state["6.weight"].T + state["6.bias"]
    np.testing.assert_allclose(model(x).detach().numpy(), want, rtol=1e-10)


def test_bad_widths_are_named():
    with pytest.raises(ArgumentError, match=r"widths\[1\]"):
        nv.models.SparseUNet(3, 4, (16, 0))

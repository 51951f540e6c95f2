"""PointNet++ against a plain PyTorch version, which concatenates and searches by brute force."""

import numpy as np
import pytest

import nervure as nv
from nervure.errors import ArgumentError

torch = pytest.importorskip("torch")
SIZES = {"in_channels": 2, "num_classes": 3, "widths": (4, 6), "radius": 0.4, "neighbours": 5}


def farthest(points, count):
    chosen = [0]
    while len(chosen) < count:
        chosen.append(int(torch.cdist(points, points[chosen]).min(1).values.argmax()))
    return points[chosen]


def ball(points, centre, radius):
    inside = torch.nonzero((points - centre).norm(dim=1) < radius)[:5, 0].tolist()
    return inside + inside[:1] * (5 - len(inside))


def reference(weights, points, features):
    def unit(name, x, matrix=None):
        x = x @ (weights[f"{name}.linear.weight"] if matrix is None else matrix).T
        rows = x.flatten(0, -2)
        x = (x - rows.mean(0)) / (rows.var(0, unbiased=False) + 1e-5).sqrt()
        return (x * weights[f"{name}.norm.weight"] + weights[f"{name}.norm.bias"]).relu()

    def joining(name, first, second):
        matrix = torch.cat([weights[f"{name}.first.weight"], weights[f"{name}.second.linear.weight"]], 1)
        return unit(f"{name}.last", unit(f"{name}.second", torch.cat([first, second], -1), matrix))

    x, items, skips = unit("stem", features), torch.arange(len(points))[:, None, None], []
    for level, radius in enumerate([0.4, 0.8]):
        coarse = torch.stack([farthest(item, -(-len(item) // 4)) for item in points])
        index = torch.tensor([[ball(p, c, radius) for c in cs] for p, cs in zip(points, coarse, strict=True)])
        skips.append((points, x))
        offsets = (points[items, index] - coarse[:, :, None]) / radius
        x, points = joining(f"down.{level}", x[items, index], offsets).amax(2), coarse
    for level, radius in [(1, 0.8), (0, 0.4)]:
        fine, skip = skips[level]
        distance, index = (fine[:, :, None] - points[:, None]).norm(dim=3).topk(3, largest=False)
        share = torch.nn.functional.normalize(1 / (distance / radius + 1e-6), p=1, dim=2)
        x, points = joining(f"up.{level}", (x[items, index] * share[..., None]).sum(2), skip), fine
    return x @ weights["head.weight"].T + weights["head.bias"]


@pytest.mark.parametrize("engine", ["built-in", "torch"])
def test_scores_and_gradients(engine):
    rng = np.random.default_rng(0)
    points, features, mix = (rng.random((2, 45, width), np.float32) for width in (3, 2, 3))
    models, tensor = (nv.torch.models, torch.from_numpy) if engine == "torch" else (nv.models, nv.tensor)
    model = models.PointNet2(**SIZES)
    scores = model(points, features)
    (scores * tensor(mix)).sum().backward()

    weights = {
        name: torch.tensor(value.detach().numpy(), dtype=torch.float64, requires_grad=True)
        for name, value in model.named_parameters()
    }
    expected = reference(weights, torch.tensor(points).double(), torch.tensor(features).double())
    (expected * torch.tensor(mix)).sum().backward()
    # float32 against float64, through nine batch norms.
    np.testing.assert_allclose(scores.detach().numpy(), expected.detach(), atol=1e-4)
    for name, value in model.named_parameters():
        np.testing.assert_allclose(value.grad.numpy(), weights[name].grad, rtol=1e-3, atol=1e-3, err_msg=name)


@pytest.mark.parametrize("count", [1, 2, 9])
def test_few_points_in_one_place(count):
    scores = nv.models.PointNet2(**SIZES)(
        np.zeros((1, count, 3), np.float32), np.ones((1, count, 2), np.float32)
    )
    assert scores.shape == (1, count, 3)
    assert np.isfinite(scores.detach().numpy()).all()


def test_survey_coordinates_act_through_their_differences():
    rng, model = np.random.default_rng(0), nv.models.PointNet2(**SIZES).eval()
    points, features = rng.random((1, 45, 3)), rng.random((1, 45, 2), np.float32)
    with nv.no_grad():
        np.testing.assert_allclose(
            model(points + 6e6, features).numpy(), model(points, features).numpy(), atol=1e-5
        )


def test_bad_arguments():
    for change in ({"widths": ()}, {"radius": 0}, {"neighbours": 0}):
        with pytest.raises(ArgumentError, match=next(iter(change))):
            nv.models.PointNet2(**{**SIZES, **change})
    for points, features, cause in [
        ((5, 3), (5, 2), "points"),
        ((1, 5, 3), (1, 4, 2), "features"),
        ((1, 0, 3), (1, 0, 2), "one point"),
    ]:
        with pytest.raises(ArgumentError, match=cause):
            nv.models.PointNet2(**SIZES)(np.zeros(points, np.float32), np.zeros(features, np.float32))

"""Searches, voxels, boxes and continuous convolution on a LiDAR sweep. Every call builds its own index."""

import os
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.graph_libraries import tensors
from benchmarks.workload import OURS, Arrays, Case, Source, Workload, generator, normal

K, RADIUS, CELL, SAMPLES, PER_VOXEL = 16, 0.3, 0.1, 4096, 32
OPEN3D_API = {OURS: "nervure.compat.open3d.ml", "open3d": "open3d.ml"}


def sweep(source: Source, copies: int = 1) -> Arrays:
    """The points of a sweep, laid side by side `copies` times, and the range that holds them."""
    records = np.fromfile(source.path("points/kitti_sweep.bin"), np.float32).reshape(-1, 4)
    records = records[: source.size(len(records))]
    records = np.concatenate([records + np.float32([200 * copy, 0, 0, 0]) for copy in range(copies)])
    xyz = records[:, :3].copy()
    return {
        "xyz": xyz,
        "intensity": records[:, 3:].copy(),
        "low": np.floor(xyz.min(0)) - 1,
        "high": np.ceil(xyz.max(0)) + 1,
    }


def degenerate(kind: str, count: int, source: Source) -> Arrays:
    """A plane or a line at a fixed density, or places that are each repeated fifty times."""
    count, random = source.size(count), generator(kind)
    if kind == "repeated":
        xyz = random.uniform(0, count ** (1 / 3), (count // 50 + 1, 3))[np.arange(count) // 50]
    else:
        xyz = random.rand(count, 3) * ([count**0.5 / 10] * 2 + [0] if kind == "flat" else [count / 100, 0, 0])
    xyz = random.permutation(xyz).astype(np.float32)
    return {"xyz": xyz, "intensity": xyz[:, :1].copy(), "low": xyz.min(0) - 1, "high": xyz.max(0) + 1}


def proposals(source: Source, cars: int = 200) -> Arrays:
    """Twenty noisy boxes on each car, as a detector gives them."""
    random, side = generator("boxes"), 50 * (cars / 200) ** 0.5
    count = 20 * source.size(cars)
    poses = np.repeat(random.uniform([-side, -side, -3], [side, side, 3], (count // 20, 3)), 20, 0)
    poses += random.normal(0, 0.25, poses.shape)
    half = random.uniform(0.9, 1.1, (count, 2)) * [1.95, 0.8]
    boxes = np.c_[poses[:, :2] - half, poses[:, :2] + half, poses[:, 2]]
    return {"boxes": boxes.astype(np.float32), "scores": random.randn(count).astype(np.float32)}


def _threads() -> int:
    return int(os.environ["OMP_NUM_THREADS"])


def _row_sizes(sizes: Any) -> Arrays:
    return {"neighbours of each point": np.asarray(sizes, np.float64)}  # a peer's rounding moves a few pairs


def _moments(result: Any) -> Arrays:
    """What does not depend on the order of the pooled points."""
    rows = np.hstack([np.asarray(x, np.float64) for x in result])
    return {"count": np.array(float(len(rows))), "moments": rows.T @ rows, "features": rows[:, -1].sum()}


def _coverage(xyz: np.ndarray, chosen: Any) -> Arrays:
    from scipy.spatial import cKDTree

    return {"mean distance from a sample": cKDTree(xyz[np.asarray(chosen).ravel()]).query(xyz)[0].mean()}


def _open3d_style(name: str, module: str, arrays: Arrays) -> Case:
    import torch

    ops, layers, contrib = (
        import_module(f"{module}.{part}") for part in ("torch.ops", "torch.layers", "contrib")
    )
    given = tensors(arrays)
    if name == "nms":
        return Case(lambda: ops.nms(given["boxes"], given["scores"], 0.3))
    xyz, grid = given["xyz"], (torch.full((3,), CELL), given["low"], given["high"])
    whole = torch.tensor([0, len(xyz)])
    voxelize = partial(ops.voxelize, xyz, whole, *grid, PER_VOXEL)
    sample = partial(ops.furthest_point_sampling, xyz[None], SAMPLES)
    return {
        "knn": Case(lambda: ops.knn_search(xyz, xyz, K, whole, whole, return_distances=True)[2]),
        "fixed_radius": Case(
            lambda: layers.FixedRadiusSearch()(xyz, xyz, RADIUS), lambda found: _row_sizes(found[1].diff())
        ),
        "voxelize": Case(voxelize, lambda voxels: voxels._asdict()),
        "voxel_count": Case(lambda: float(len(voxelize()[0]))),
        "voxel_pooling": Case(lambda: ops.voxel_pooling(xyz, given["intensity"], CELL), _moments),
        "subsample": Case(
            lambda: contrib.subsample(arrays["xyz"], arrays["intensity"], sampleDl=CELL), _moments
        ),
        "farthest": Case(sample),
        "farthest_coverage": Case(sample, partial(_coverage, arrays["xyz"])),
    }[name]


def subset(source: Source) -> Arrays:
    xyz = sweep(source)["xyz"]
    xyz = xyz[np.sort(generator("subset").permutation(len(xyz))[:20_000])]
    return {
        "xyz": xyz,
        "features": normal("features", len(xyz), 32),
        "kernel": normal("kernel", 4, 4, 4, 32, 32) / 16,
    }


def _continuous_step(module: str, arrays: Arrays) -> Case:
    given = tensors(arrays)
    layer = import_module(f"{module}.torch.layers").ContinuousConv(32, 32, [4, 4, 4], use_bias=False)
    layer.kernel.data.copy_(given["kernel"])

    def step() -> Arrays:
        layer.zero_grad()
        x, positions = given["features"].detach().requires_grad_(), given["xyz"].clone()
        y = layer(x, positions, positions, 1.0)
        y.square().mean().backward()
        return {"output": y, "features": x.grad, "kernel": layer.kernel.grad}

    return Case(step, dict)


def _scipy(name: str, arrays: Arrays) -> Case:
    from scipy.spatial import cKDTree

    xyz = arrays["xyz"]
    if name == "knn":
        return Case(lambda: cKDTree(xyz).query(xyz, K, workers=_threads())[0], lambda d: {"output": d**2})
    return Case(
        lambda: cKDTree(xyz).query_ball_point(xyz, RADIUS, workers=_threads(), return_sorted=False),
        lambda rows: _row_sizes([*map(len, rows)]),
    )


def _pykdtree(name: str, arrays: Arrays) -> Case:
    from pykdtree.kdtree import KDTree

    return Case(lambda: KDTree(arrays["xyz"]).query(arrays["xyz"], K, sqr_dists=True)[0])


def _napf(name: str, arrays: Arrays) -> Case:
    from napf import KDT

    xyz, threads = arrays["xyz"], _threads()
    if name == "knn":
        return Case(lambda: KDT(xyz, nthread=threads).knn_search(xyz, K, threads)[0])
    return Case(
        lambda: KDT(xyz, nthread=threads).radius_search(xyz, RADIUS**2, False, threads)[0],
        lambda rows: _row_sizes([*map(len, rows)]),
    )


def _fpsample(name: str, arrays: Arrays) -> Case:
    from fpsample import bucket_fps_kdline_sampling as sample

    return Case(lambda: sample(arrays["xyz"], SAMPLES, h=7, start_idx=0), partial(_coverage, arrays["xyz"]))


def _spconv(name: str, arrays: Arrays) -> Case:
    from spconv.pytorch.utils import PointToVoxel

    xyz, bounds = tensors(arrays)["xyz"], [*arrays["low"].tolist(), *arrays["high"].tolist()]
    table = PointToVoxel([CELL] * 3, bounds, 3, len(xyz), PER_VOXEL)  # dense, and kept between sweeps
    return Case(lambda: float(len(table(xyz)[1])))


def _workload(name: str, *peers: Callable[..., Case], inputs: Any = sweep, **targets: Any) -> Workload:
    builders = {library: partial(_open3d_style, name, module) for library, module in OPEN3D_API.items()}
    builders |= {peer.__name__.strip("_"): partial(peer, name) for peer in peers}
    return Workload(f"points_{name}", inputs, builders, **targets)


def _growth(name: str, kind: str, small: Any, large: Any) -> Workload:
    builders = {OURS: partial(_open3d_style, name, OPEN3D_API[OURS])}
    # Ten times the input, and a half again for data that no longer fits in cache.
    return Workload(f"points_{name}_growth_{kind}", large, builders, smaller=small, growth=15)


WORKLOADS = [
    _workload("knn", _scipy, _napf, _pykdtree, speedup=1.5),
    _workload("fixed_radius", _napf, _scipy, speedup=3, tolerance=1e-3),
    _workload("voxelize", speedup=1.5),
    _workload("voxel_count", _spconv, speedup=1.5, tolerance=1e-3),  # spconv rounds borders another way
    _workload("voxel_pooling", speedup=5),
    _workload("subsample", speedup=5),
    _workload("farthest", speedup=1.5),
    _workload("farthest_coverage", _fpsample, speedup=1.5, tolerance=2e-2),  # it starts from another point
    _workload("nms", inputs=proposals, speedup=30),
    Workload(
        "points_continuous_conv_step",
        subset,
        {library: partial(_continuous_step, module) for library, module in OPEN3D_API.items()},
        speedup=2,
        memory=1,
    ),
    *(
        _growth(name, "sweeps", sweep, partial(sweep, copies=10))
        for name in ("knn", "fixed_radius", "voxelize", "voxel_pooling", "farthest")
    ),
    *(
        _growth(name, kind, partial(degenerate, kind, 100_000), partial(degenerate, kind, 1_000_000))
        for kind in ("flat", "collinear", "repeated")
        for name in ("knn", "fixed_radius")
    ),
    _growth("nms", "boxes", proposals, partial(proposals, cars=2000)),
]

"""Sparse convolution on a LiDAR sweep: four 3 × 3 × 3 layers of 32 channels, index building included."""

from copy import copy
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.workload import OURS, Arrays, Case, Source, Workload, normal

CELL, CHANNELS, LAYERS = 0.1, 32, 4
OPEN3D_API = {OURS: "nervure.torch.nn", "open3d": "open3d.ml.torch.layers"}


def _with_features(positions: np.ndarray) -> Arrays:
    return {
        "positions": positions.astype(np.float32),
        "features": normal("sparse features", len(positions), CHANNELS),
        "kernels": normal("sparse kernels", LAYERS, 3, 3, 3, CHANNELS, CHANNELS) / 16,
    }


def _sweep_in_voxels(source: Source) -> np.ndarray:
    xyz = np.fromfile(source.path("points/kitti_sweep.bin"), np.float32).reshape(-1, 4)[:, :3]
    return (xyz[: source.size(len(xyz))] - (np.floor(xyz.min(0)) - 1)) / CELL


def sweeps(copies: int, source: Source) -> Arrays:
    """The centres of a sweep's voxels, laid side by side `copies` times."""
    cells = np.unique(np.floor(_sweep_in_voxels(source)), axis=0)
    step = np.array([cells[:, 0].max() + 2, 0, 0])
    return _with_features(np.concatenate([cells + 0.5 + i * step for i in range(copies)]))


def raw_sweep(source: Source) -> Arrays:
    """The points themselves, which lie on no lattice. Smaller kernels make up for the fuller windows."""
    arrays = _with_features(_sweep_in_voxels(source))
    return {**arrays, "kernels": arrays["kernels"] / 8}


def degenerate(kind: str, count: int, source: Source) -> Arrays:
    """A shuffled plane or line of voxels, or a hundred places off the lattice that are repeated."""
    count, rng = source.size(count), np.random.default_rng(0)
    if kind == "repeated":
        arrays = _with_features(rng.uniform(0, 8, (100, 3))[rng.integers(100, size=count)])
        return {**arrays, "kernels": arrays["kernels"] / count}
    x, y = np.divmod(rng.permutation(count), round(count**0.5) if kind == "flat" else 1)
    return _with_features(np.stack([x, y, 0 * x], axis=1))


def open3d_style(module: str, mode: str, arrays: Arrays) -> Case:
    """In the mode "alone" the output's gradient is given, so the memory of a loss is not counted."""
    import torch

    given = {name: torch.from_numpy(array) for name, array in arrays.items()}
    kind, backward = import_module(module).SparseConv, mode != "forward"
    layers = [kind(CHANNELS, CHANNELS, [3, 3, 3], use_bias=False) for _ in range(LAYERS)]
    for layer, kernel in zip(layers, given["kernels"], strict=True):
        layer.kernel.data.copy_(kernel)

    @torch.set_grad_enabled(backward)
    def run() -> dict[str, Any]:
        positions = given["positions"].clone()  # no map carries over from the call before
        x = first = given["features"].detach().requires_grad_(backward)
        for layer in layers:
            layer.zero_grad()
            # Open3D's layers keep their last arrays, which would hide those from the rise in memory.
            x = copy(layer)(x, positions, positions, 1.0)
        if mode == "alone":
            x.backward(given["features"])
        elif mode == "step":
            x.square().mean().backward()
        else:
            x.square().mean()
            return {"output": x}
        return {"output": x, "features": first.grad, "kernel": layers[0].kernel.grad}

    return Case(run, dict)


def spconv(arrays: Arrays) -> Case:
    import spconv.pytorch as library
    import torch

    cells, features = arrays["positions"].astype(np.int32), torch.from_numpy(arrays["features"])
    indices = torch.from_numpy(np.ascontiguousarray(np.pad(cells[:, ::-1], ((0, 0), (1, 0)))))
    shape = (cells.max(0)[::-1] + 1).tolist()
    layers = [library.SubMConv3d(CHANNELS, CHANNELS, 3, bias=False, indice_key="one") for _ in range(LAYERS)]
    for layer, kernel in zip(layers, torch.from_numpy(arrays["kernels"]), strict=True):
        layer.weight.data.copy_(kernel.permute(4, 0, 1, 2, 3))
    network = library.SparseSequential(*layers).eval()

    @torch.no_grad()
    def run() -> dict[str, Any]:
        x = network(library.SparseConvTensor(features, indices.clone(), shape, 1)).features
        x.square().mean()
        return {"output": x}

    def check() -> dict[str, Any]:
        # On several threads, spconv's CPU result is off by a few per cent, and differently each time.
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        result = run()
        torch.set_num_threads(threads)
        return result

    return Case(run, dict, check)


FORWARD, STEP, ALONE = (
    {name: partial(open3d_style, module, mode) for name, module in OPEN3D_API.items()}
    for mode in ("forward", "step", "alone")
)
# Ten times the input, and a half again for data that no longer fits in cache.
GROWTH = 15

WORKLOADS = [
    Workload("sparse_conv forward", partial(sweeps, 1), {"spconv": spconv, **FORWARD}, speedup=2),
    Workload("sparse_conv forward and backward", partial(sweeps, 1), STEP, speedup=10, memory=1),
    Workload("sparse_conv layers alone, forward and backward", partial(sweeps, 1), ALONE, memory=1),
    # Open3D's search loses 90 of this cloud's 2.5 million pairs, hence the tolerance.
    Workload("sparse_conv layers alone, off the lattice", raw_sweep, ALONE, memory=1, tolerance=1e-2),
    Workload(
        "sparse_conv growth, sweeps", partial(sweeps, 10), {OURS: STEP[OURS]},
        smaller=partial(sweeps, 1), growth=GROWTH,
    ),
    *(
        Workload(
            f"sparse_conv growth, {kind}", partial(degenerate, kind, 700_000), {OURS: STEP[OURS]},
            smaller=partial(degenerate, kind, 70_000), growth=GROWTH,
        )
        for kind in ("flat", "collinear", "repeated")
    ),
]  # fmt: skip

"""Train a sparse U-Net to tell ground, trees and buildings apart, and write a labelled LAZ file.

    python examples/segment_lidar.py labelled.laz

The towns are made up, so nothing is downloaded. Writing the file needs `nervure[io]`.
"""

import argparse

import numpy as np

import nervure as nv

CODES = np.array([2, 5, 6], np.uint8)  # ground, high vegetation and building, as LAS numbers them
ORIGIN = np.array([652_000.0, 6_862_000.0, 35.0])
VOXEL = 1.0


def town(seed: int, count: int = 6000) -> nv.io.PointCloud:
    """A scan of 40 by 40 m: sloping ground, two flat roofs, and crowns that let some pulses through."""
    rng = np.random.default_rng(seed)
    places, height, kind = rng.random((count, 2)) * 40, rng.normal(0, 0.03, count), np.zeros(count, int)
    for centre in rng.random((6, 2)) * 40:
        hit = (np.hypot(*(places - centre).T) < 4) & (rng.random(count) < 0.8)
        height[hit], kind[hit] = rng.uniform(3, 10, hit.sum()), 1
    for centre in rng.uniform(5, 35, (2, 2)):
        hit = (abs(places - centre) < rng.uniform(4, 7, 2)).all(axis=1)
        height[hit], kind[hit] = rng.uniform(4, 9), 2
    points = ORIGIN + np.column_stack([places, height + 0.03 * places[:, 0]])
    intensity = rng.normal(1000 - 100 * (kind == 1), 150).astype(np.uint16)
    return nv.io.PointCloud(points, {"intensity": intensity, "classification": CODES[kind]})


def voxels(cloud: nv.io.PointCloud) -> tuple[nv.points.Voxelization, np.ndarray]:
    """The grid, and each voxel's mean height and intensity."""
    points = cloud.points - cloud.points.min(axis=0)  # in float64: float32 would round to half a metre
    features = np.column_stack([points[:, 2] / 5, cloud.attributes["intensity"] / 1000]).astype(np.float32)
    grid = nv.points.Voxelization(points, VOXEL)
    return grid, grid.to_voxels(features).features


class Segmenter(nv.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.unet = nv.models.SparseUNet(2, len(CODES), widths=(16, 32, 48))

    def forward(self, grid: nv.points.Voxelization, features: nv.Tensor) -> nv.Tensor:
        return grid.to_points(self.unet(grid.voxels, features))


def main(arguments: list[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description="Label a made-up town with a sparse U-Net.")
    parser.add_argument("out", help="the LAS or LAZ file to write")
    out = parser.parse_args(arguments).out

    nv.manual_seed(0)
    towns, new = [town(seed) for seed in range(8)], town(8)
    # Each grid keeps its kernel maps, so they are built in the first epoch alone.
    batches = [(voxels(cloud), np.searchsorted(CODES, cloud.attributes["classification"])) for cloud in towns]
    model = Segmenter()
    nv.fit(
        model,
        batches,
        loss=nv.dense.cross_entropy,
        optimizer=nv.optim.Adam(model.parameters(), 3e-3),
        epochs=8,
    )

    found = CODES[nv.predict(model, [(voxels(new),)]).argmax(axis=1)]
    accuracy = float(np.mean(found == new.attributes["classification"]))
    new.attributes["classification"] = found
    nv.io.write_points(new, out)
    print(f"Wrote {len(new):,} points to {out}; {accuracy:.1%} have the right class.")
    return accuracy


if __name__ == "__main__":
    main()

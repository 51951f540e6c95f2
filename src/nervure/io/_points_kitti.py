"""KITTI's sweeps, of four float32 for each point, and SemanticKITTI's labels, of two uint16."""

import re

import numpy as np

from nervure.io._files import File, quoted
from nervure.io._points import PointCloud, check_numbers, misfit, named

_HALVES = ("label", "instance")
_TOLERANCE = 1e-3


def _label_files(file: File) -> list[File]:
    """Beside the sweep, or where SemanticKITTI has it."""
    name = re.sub(r"(?i)\.bin(\.\w+)?$", ".label", file.base_name)
    places = [file.folder]
    if file.folder.name == "velodyne":
        places.append(file.folder.folder.child("labels"))
    return [place.child(name) for place in places]


def read(file: File) -> PointCloud:
    data = file.read_bytes()
    if file.name.endswith(".pcd.bin"):
        raise file.error(
            "is named as a nuScenes sweep, which has five numbers for a point and not KITTI's four"
        )
    if len(data) % 16:
        raise file.error(f"is cut short, or not a KITTI sweep: {len(data):,} bytes are not 16 for each point")
    values = np.frombuffer(data, "<f4").reshape(-1, 4)
    if not (finite := np.isfinite(values).all(axis=1)).all():
        raise file.error(f"is damaged, or not a KITTI sweep: point {finite.argmin()} is not finite")
    attributes: dict[str, np.ndarray] = {"intensity": values[:, 3].astype(np.float32)}
    if (labels := next(filter(File.exists, _label_files(file)), None)) is not None:
        if len(data := labels.read_bytes()) != 4 * len(values):
            raise labels.error(
                f"has {len(data):,} bytes, not 4 for each of the sweep's {len(values):,} points"
            )
        attributes.update(
            zip(
                _HALVES, np.frombuffer(data, "<u2").reshape(-1, 2).T.astype(np.uint16, order="C"), strict=True
            )
        )
    return PointCloud(values[:, :3].astype(np.float32), attributes)


def encode(file: File, cloud: PointCloud) -> dict[File, bytes]:
    names = [named(cloud.attributes, [name]) for name in ("intensity", *_HALVES)]
    for name, values in cloud.attributes.items():
        if name not in names or values.ndim > 1:
            raise file.error(
                f"KITTI holds one intensity, label and instance; drop {quoted(name)}, or write .laz"
            )
        check_numbers(file, name, values)
    intensity, *halves = (np.zeros(len(cloud)) if name is None else cloud.attributes[name] for name in names)
    with np.errstate(all="ignore"):
        sweep = np.column_stack([cloud.points, intensity]).astype("<f4")
        kept = (abs(sweep[:, :3] - cloud.points) <= _TOLERANCE).all(axis=1) & np.isfinite(sweep[:, 3])
    if not kept.all():
        raise file.error(
            f"point {kept.argmin()} is not finite, or would move by over {_TOLERANCE} in float32; "
            "subtract an origin, or write .laz"
        )
    labels = _label_files(file)[0]
    if not any(names[1:]):
        if labels.exists():
            raise labels.error("would be read as the labels of the new sweep; remove it first")
        return {file: sweep.tobytes()}
    for name, values in zip(_HALVES, halves, strict=True):
        if (row := misfit(values, 0, 2**16 - 1)) is not None:
            raise file.error(f"the {name} of point {row} is {values[row]}, but KITTI holds 0 to 65535")
    return {file: sweep.tobytes(), labels: np.column_stack(halves).astype("<u2").tobytes()}

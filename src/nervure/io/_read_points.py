"""`read_points` and `write_points`: the choice of a format, and the checks of a cloud."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from nervure.errors import ArgumentError, DTypeError
from nervure.io import _points_kitti, _points_las, _points_pcd, _points_ply, _points_text
from nervure.io._checkpoint import to_host, write_together
from nervure.io._files import File
from nervure.io._points import PointCloud

# Each has `read(file)`, and `encode(file, cloud)`, which gives the content of every file to write.
FORMATS: dict[str, Any] = {
    ".las": _points_las,
    ".laz": _points_las,
    ".ply": _points_ply,
    ".pcd": _points_pcd,
    ".bin": _points_kitti,
    **dict.fromkeys((".xyz", ".pts", ".csv", ".txt"), _points_text),
}


def format_of(file: File) -> Any:
    if file.suffix not in FORMATS:
        raise file.error(f"is not named as a point cloud, which ends in one of {', '.join(FORMATS)}")
    return FORMATS[file.suffix]


def read_points(path: str | os.PathLike[str]) -> PointCloud:
    """Read a LAS, LAZ, PLY, PCD, KITTI `.bin`, XYZ, PTS or CSV file, at a path or an fsspec URL.

    Every point is kept, in the file's order, even one that is NaN. A mesh gives its vertices.
    """
    file = File.at(path)
    if file.is_folder():
        raise file.error("is a folder; give one of its files")
    return format_of(file).read(file)


def write_points(cloud: PointCloud | np.ndarray, path: str | os.PathLike[str]) -> None:
    """Write a cloud, or bare points [N, 3], in the format that the suffix of `path` names.

    An attribute that the format cannot hold is an error. An earlier file stays whole until the new one is.
    """
    write_together(encoded(File.at(path), _checked(cloud)))


def encoded(file: File, cloud: PointCloud) -> dict[File, bytes]:
    if file.name != file.base_name.lower():
        raise file.error(f"cannot be written compressed; end the name with {file.suffix}, or write .laz")
    with file.reading("cannot be written"):
        return format_of(file).encode(file, cloud)


def _array(value: Any) -> np.ndarray:
    array = np.asarray(value) if isinstance(value, list | tuple | np.ndarray) else to_host(value)
    wider = {"b1": "u1", "f2": "f4"}.get(array.dtype.str[1:])
    return (
        array.astype(wider or array.dtype.newbyteorder("="), copy=False)
        if array.dtype.kind in "bfiu"
        else array
    )


def _checked(cloud: Any) -> PointCloud:
    if isinstance(cloud, str | os.PathLike):
        raise DTypeError("write_points: the cloud comes first, and the path second.")
    cloud = cloud if isinstance(cloud, PointCloud) else PointCloud(cloud)
    points = _array(cloud.points)
    if points.shape[1:] != (3,) or points.dtype.kind not in "fiu":
        raise ArgumentError(
            f"write_points: points must be numbers [N, 3], got {points.dtype} {points.shape}."
        )
    if not isinstance(cloud.attributes, Mapping):
        raise DTypeError(f"write_points: attributes must be a dict, got {type(cloud.attributes).__name__}.")
    attributes = {name: _array(values) for name, values in cloud.attributes.items()}
    for name, values in attributes.items():
        if not isinstance(name, str) or name.strip().lower() in ("", "x", "y", "z"):
            raise ArgumentError(f"write_points: {name!r} cannot name an attribute. Rename it.")
        if values.ndim not in (1, 2) or len(values) != len(points) or values.shape[1:] == (0,):
            raise ArgumentError(
                f"write_points: {name!r} must have a row for each of the {len(points)} points, "
                f"got shape {values.shape}."
            )
    real = np.float32 if points.dtype == np.float32 else np.float64
    return PointCloud(points.astype(real, copy=False), attributes, cloud.header)

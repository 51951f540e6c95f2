"""The files of point clouds that the command reads, with their labels and attributes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nervure._cli import _points_geometry as geometry
from nervure._cli._points_blocks import NONE
from nervure.errors import ArgumentError, FileError
from nervure.io._files import File, quoted
from nervure.io._points import PointCloud, misfit, named
from nervure.io._read_points import FORMATS, format_of

LABELS = ("classification", "label", "class", "labels", "scalar_classification", "scalar_label")
ATTRIBUTES = ("intensity", "return_number", "number_of_returns", "red", "green", "blue", "nir")
_ZERO_IS_NONE = (".las", ".laz", ".bin")
_WIDEST = 2**30  # voxels
_NAME_IT = "name the attribute that holds the classes with --label"


@dataclass
class Tile:
    file: File
    cloud: PointCloud

    @cached_property
    def rows(self) -> np.ndarray:
        """The points that have a place. All that follows is for these alone."""
        rows = np.flatnonzero(np.isfinite(self.cloud.points).all(axis=1))
        if not len(rows):
            raise self.file.error("holds no points" + (" that are finite" if len(self.cloud) else ""))
        return rows

    def points(self, unit: float = 1.0) -> np.ndarray:
        """float64 [N, 3], from the lowest corner."""
        points = self.cloud.points[self.rows].astype(np.float64)
        with np.errstate(over="ignore"):
            points = (points - points.min(axis=0)) / unit
        if not points.max() <= _WIDEST:
            raise self.file.error(
                f"spans {points.max() * unit:.3g}, which is over 2**30 times {unit:g}; "
                "drop its stray points, or check --voxel-size"
            )
        return points

    def _missing(self, what: str, advice: str) -> FileError:
        found = ", ".join(map(quoted, list(self.cloud.attributes)[:24])) or "only coordinates"
        return self.file.error(f"has no {what}; {advice}. It has {found}")

    def attribute(self, name: str, advice: str) -> np.ndarray:
        if (found := named(self.cloud.attributes, [name])) is None:
            raise self._missing(quoted(name), advice)
        values = self.cloud.attributes[found][self.rows]
        if values.ndim > 1 or values.dtype.kind not in "fiu":
            raise self.file.error(f"{quoted(found)} is not one number for each point; {advice}")
        return values

    def features(self, names: list[str], points: np.ndarray, advice: str) -> np.ndarray:
        """float32 [N, F]: the geometry's, then the attributes `names`."""
        with np.errstate(over="ignore"):
            columns = [self.attribute(name, advice).astype(np.float32) for name in names]
        for name, column in zip(names, columns, strict=True):
            if not (finite := np.isfinite(column)).all():
                raise self.file.error(
                    f"{quoted(name)} of point {self.rows[finite.argmin()]} is not finite; {advice}"
                )
        return np.column_stack([geometry.features(points), *columns])

    def label_name(self, options: dict[str, Any]) -> str:
        name = options.get("label") or named(self.cloud.attributes, LABELS)
        if name is None:
            raise self._missing("labels", "add a .label file" if self.file.suffix == ".bin" else _NAME_IT)
        return name

    def labels(self, options: dict[str, Any]) -> np.ndarray:
        """int64 [N]: the codes of the file, and NONE for no label."""
        name = self.label_name(options)
        values = self.attribute(name, _NAME_IT)
        blank = (values < 0) | np.isnan(values) | np.isin(values, _unlabelled(options, self.file))
        if (row := misfit(np.where(blank, 0, values), 0, 2**31 - 1)) is not None:
            raise self.file.error(
                f"{quoted(name)} of point {self.rows[row]} is {values[row]}, not a class; {_NAME_IT}"
            )
        return np.where(blank, NONE, np.where(blank, 0, values).astype(np.int64))


def _unlabelled(options: dict[str, Any], file: File) -> list[int]:
    text = options.get("unlabelled", "0" if file.suffix in _ZERO_IS_NONE else "none")
    codes = [] if text.lower() == "none" else [code.strip() for code in text.split(",")]
    if not all(code.isdecimal() for code in codes):
        raise ArgumentError(f"--unlabelled takes class numbers, as in 0,7, or none; got {text!r}")
    return list(map(int, codes))


def read_tiles(path: str) -> list[Tile]:
    """A file, or the clouds in a folder. Tables may be notes, so they count only if there is nothing else."""
    place = File.at(path)
    files = [place]
    if place.is_folder():
        files = [file for file in place.children() if file.suffix in FORMATS]
        files = [file for file in files if file.suffix not in (".csv", ".txt")] or files
        if not files:
            raise place.error(f"holds no point cloud, whose name ends in one of {', '.join(FORMATS)}")
    tiles: list[Tile] = []
    for file in files:
        tiles.append(Tile(file, format_of(file).read(file)))
        count = sum(len(tile.cloud) for tile in tiles)
        place.check_fits(f"working on {count:,} points", 400 * count, share=1)
    return tiles

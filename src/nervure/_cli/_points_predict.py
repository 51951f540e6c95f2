"""`nervure predict` for a point cloud."""

import os
import posixpath
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from nervure._cli import _points_geometry as geometry
from nervure._cli._output import check_flags, result, say
from nervure._cli._points import scene_of
from nervure._cli._points_blocks import Scene, votes
from nervure._cli._points_plot import top_view
from nervure._cli._points_tiles import LABELS, Tile, read_tiles
from nervure.errors import ArgumentError
from nervure.io._checkpoint import write_together
from nervure.io._files import File, quoted
from nervure.io._points import PointCloud, named
from nervure.io._read_points import encoded, format_of

_LAS = (".las", ".laz")
_OTHER_SPACING, _OTHER_MEAN = 2.0, 2.5  # a ratio, and a number of spreads


def label_file(model: Any, recipe: dict[str, Any], path: str, options: dict[str, Any], out: str) -> None:
    check_flags(options, ["label"], "point clouds")
    file = _destination(File.at(path), out)
    (tile,) = read_tiles(path)
    name = _label_name(tile, file, options.get("label"), recipe["reading"].get("label"))
    classes = np.array(recipe["classes"])
    largest = _largest_code(tile.cloud, file, name)
    fits = classes <= largest
    elsewhere = f"{quoted(name)} holds classes up to {largest} here; --label NAME writes to a new attribute"
    if not fits.any():
        raise file.error(f"has room for none of the model's classes: {elsewhere}")
    _rehearse(tile, file, name, classes[fits].max())
    scene = scene_of(tile, recipe)
    _compare(tile, scene, recipe)
    shares = votes(model, scene, recipe["block"], len(classes), track=_tracked)
    if not np.isfinite(shares).all():
        raise tile.file.error("the model's scores overflow; are the values in the units it was trained on?")
    if moved := np.count_nonzero(~fits[shares.argmax(axis=1)]):
        say(f"Gave {moved:,} points their next likeliest class, because {elsewhere}.")
    codes = classes[fits][shares[:, fits].argmax(axis=1)]
    if skipped := len(tile.cloud) - len(codes):
        say(f"{skipped:,} points are not finite, and got no class.")
    contents = encoded(file, _labelled(tile.cloud, name, tile.rows, codes, classes[fits].max()))
    picture = file.folder.child(posixpath.basename(file.path) + ".png")
    las = tile.file.suffix in _LAS and name == "classification"
    if plot := top_view(tile.cloud.points[tile.rows], codes, classes, las=las):
        contents[picture] = plot
    write_together(contents)
    result(f"Wrote {len(tile.cloud):,} points to {out}, with the classes in {quoted(name)}.")
    if plot:
        result(f"Drew the top view in {picture.shown}.")


def _destination(source: File, out: str) -> File:
    if source.is_folder():
        raise source.error("is a folder; predict takes one point cloud at a time")
    if not out:
        raise ArgumentError("--out is empty; give a name such as labelled.laz")
    file = File.at(out)
    format_of(file)
    both = source.is_local and file.is_local and os.path.exists(source.path) and os.path.exists(file.path)
    if source.path == file.path or (both and os.path.samefile(source.path, file.path)):
        raise file.error("is the input, whose labels would be lost; choose another --out")
    if file.is_folder():
        raise file.error("is a folder; --out takes a file")
    return file


def _label_name(tile: Tile, file: File, given: str | None, trained: str | None) -> str:
    """The attribute that gets the classes: as asked, or as in training, or the format's own."""
    attributes = tile.cloud.attributes
    if wanted := given or (trained if file.suffix != ".bin" else "label"):
        if wanted.strip().lower() in ("", "x", "y", "z"):
            raise ArgumentError(f"--label cannot be {wanted!r}; choose another name")
        return named(attributes, [wanted]) or wanted
    if file.suffix in _LAS:
        return named(attributes, ["classification"]) or "classification"
    return named(attributes, LABELS) or "label"


def _largest_code(cloud: PointCloud, file: File, name: str) -> int:
    if file.suffix in _LAS and cloud.header is not None and name in cloud.attributes:
        return int(cloud.header.point_format.dimension_by_name(name).max)
    return 255 if file.suffix in _LAS and name == "classification" else 2**31 - 1


def _labelled(cloud: PointCloud, name: str, rows: np.ndarray, codes: Any, largest: int) -> PointCloud:
    """A copy with `codes` in `rows`. Other rows keep their value, which for a new attribute is 0."""
    old = cloud.attributes.get(name)
    if old is None or old.ndim > 1 or old.dtype.kind not in "fiu":
        old = np.zeros(len(cloud), np.uint8)
    values = old.astype(np.promote_types(old.dtype, np.min_scalar_type(largest)))
    values[rows] = codes
    return PointCloud(cloud.points, {**cloud.attributes, name: values}, cloud.header)


def _rehearse(tile: Tile, file: File, name: str, largest: int) -> None:
    """Fail now, and not after the work, if the format cannot hold this kind of point."""
    cloud, rows = tile.cloud, tile.rows[:1]
    one = PointCloud(cloud.points[rows], {key: v[rows] for key, v in cloud.attributes.items()}, cloud.header)
    encoded(file, _labelled(one, name, np.array([0]), largest, largest))
    if cloud.header is not None and file.suffix not in _LAS:
        say(f"warning: {file.suffix} holds no coordinate system; .laz would keep it.")


def _compare(tile: Tile, scene: Scene, recipe: dict[str, Any]) -> None:
    """Other units, or another scanner, give poor classes and no other sign."""
    spacing, trained = geometry.spacing([tile.points()]), recipe["spacing"]
    if spacing and not trained / _OTHER_SPACING <= spacing <= trained * _OTHER_SPACING:
        say(f"warning: the points are spaced {spacing:g}, and were {trained:g} in training; check the units.")
    for name, column in zip(recipe["attributes"][::-1], scene.features.T[::-1], strict=False):
        if abs(column.mean()) > _OTHER_MEAN:
            say(f"warning: {quoted(name)} is far from its values in training; --features trains without it.")


def _tracked(blocks: list[np.ndarray]) -> Iterable[np.ndarray]:
    from rich import console, progress

    hidden = not sys.stderr.isatty()
    return blocks if hidden else progress.track(blocks, "labelling", console=console.Console(stderr=True))

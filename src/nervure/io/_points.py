"""A point cloud in memory, and what its formats share."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np

from nervure.errors import MissingExtraError
from nervure.io._files import File, quoted
from nervure.io._table import key


@dataclass(eq=False, repr=False)
class PointCloud:
    """Points with their attributes.

    Attributes:
        points: x, y and z, [N, 3]. float32 if the file holds float32, and otherwise float64.
        attributes: Arrays [N] or [N, K], under the names and in the order that the file has.
        header: From LAS or LAZ, the `laspy.LasHeader`, with the scales and the coordinate system.
    """

    points: np.ndarray
    attributes: dict[str, np.ndarray] = field(default_factory=dict)
    header: Any = None

    def __len__(self) -> int:
        return len(self.points)

    def __repr__(self) -> str:
        return f"PointCloud(points={len(self)}, attributes={list(self.attributes)})"


def library(file: File, name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise MissingExtraError(
            f"{file}: {file.suffix} files need {name}: pip install 'nervure[io]'"
        ) from error


def named(attributes: Mapping[str, Any], names: Collection[str]) -> str | None:
    """The attribute that has the earliest of `names`, whatever its letter case and punctuation."""
    loose = {key(name): name for name in attributes}
    found = (name if name in attributes else loose.get(key(name)) for name in names)
    return next((name for name in found if name is not None), None)


def from_columns(file: File, columns: Mapping[str, np.ndarray]) -> PointCloud:
    """The cloud whose coordinates are the columns x, y and z."""
    axes = [str(named(columns, [axis]) or "") for axis in "xyz"]
    if not all(axes) or any(columns[axis].ndim > 1 or columns[axis].dtype.kind not in "fiu" for axis in axes):
        raise file.error(
            f"needs the numbers x, y and z, but has {', '.join(map(quoted, list(columns)[:12]))}"
        )
    single = all(columns[axis].dtype.str[1:] == "f4" for axis in axes)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        points = np.stack(
            [columns[axis] for axis in axes], axis=1, dtype=np.float32 if single else np.float64
        )
    others = {name: values for name, values in columns.items() if name not in axes}
    return PointCloud(
        points,
        {
            name: v.astype(v.dtype if v.dtype.isnative else v.dtype.newbyteorder())
            for name, v in others.items()
        },
    )


def to_columns(file: File, cloud: PointCloud, *, words: bool = True) -> dict[str, np.ndarray]:
    """Columns [N]: `name_0`, `name_1`... for a vector. With `words`: numbers, in one-word ASCII names."""
    columns = dict(zip("xyz", cloud.points.T, strict=True))
    for name, values in cloud.attributes.items():
        if words:
            check_numbers(file, name, values)
            if not (name.isascii() and name.isprintable()):
                raise file.error(f"{file.suffix} holds only ASCII names; rename {quoted(name)}")
            name = name.replace(" ", "_")
        parts = {name: values} if values.ndim == 1 else {f"{name}_{i}": v for i, v in enumerate(values.T)}
        for clash in parts.keys() & columns.keys():
            raise file.error(f"two attributes would be written as {quoted(clash)}; rename one")
        columns.update(parts)
    return columns


def check_numbers(file: File, name: str, values: np.ndarray) -> None:
    if values.dtype.kind not in "fiu":
        raise file.error(
            f"{file.suffix} holds only numbers, and {quoted(name)} is not; drop it, or write .csv"
        )


def misfit(values: np.ndarray, low: float, high: float) -> int | None:
    """The first row that is not whole numbers from `low` to `high`."""
    fits = (values >= low) & (values <= high)
    if values.dtype.kind == "f":
        fits &= values == np.rint(values)
    return None if fits.all() else int(np.argwhere(~fits)[0, 0])

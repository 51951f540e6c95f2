"""LAS and LAZ, through laspy."""

import copy
import io
from typing import Any

import numpy as np

from nervure.io._files import File, quoted
from nervure.io._points import PointCloud, check_numbers, library, misfit, named
from nervure.io._points_las_checks import check_points, check_records

_STEP = 1 << 18  # points decoded at a time, so that a false count costs no memory
_FINEST_SCALE, _LARGEST_STEP = 1e-9, 2**31 - 1
_LONGEST_NAME = 32


def _backend(file: File, compressed: bool) -> Any:
    """The serial codec. The parallel one sizes its buffers from the file, and aborts if they are huge."""
    if compressed:
        library(file, "lazrs")
    return library(file, "laspy").LazBackend.Lazrs


def read(file: File) -> PointCloud:
    laspy, data = library(file, "laspy"), file.read_bytes()
    with file.reading("is damaged"):
        check_records(file, data)
        header = laspy.LasHeader.read_from(io.BytesIO(data))
        backend = _backend(file, header.are_points_compressed)
        check_points(file, data, header)
        with laspy.open(io.BytesIO(data), laz_backend=backend) as reader:
            header, parts = reader.header, [part.array for part in reader.chunk_iterator(_STEP)]
        array = np.concatenate([np.empty(0, header.point_format.dtype()), *parts])
        del parts, data
        record = laspy.ScaleAwarePointRecord(array, header.point_format, header.scales, header.offsets)
        names = list(header.point_format.dimension_names)[3:]
        points = np.stack([np.asarray(record[axis]) for axis in "xyz"], axis=1)
        return PointCloud(points, {name: np.array(record[name]) for name in names}, header)


def _new_header(laspy: Any, cloud: PointCloud) -> Any:
    """LAS 1.4, with the finest power of ten as its scale at which the points fit."""
    has = [named(cloud.attributes, [name]) is not None for name in ("nir", "red")]
    header = laspy.LasHeader(version="1.4", point_format=8 if has[0] else 7 if has[1] else 6)
    header.global_encoding.wkt = True  # these point formats require it
    header.generating_software = "nervure"
    if len(cloud):
        low, high = (bound(cloud.points, axis=0).astype(np.float64) for bound in (np.min, np.max))
        header.offsets = np.rint(low / 2 + high / 2)
        reach = np.maximum(high - header.offsets, header.offsets - low).max()
        header.scales = np.full(3, 10 ** np.ceil(np.log10(max(reach / _LARGEST_STEP, _FINEST_SCALE))))
    return header


def _first_misfit(dimension: Any, values: np.ndarray) -> int | None:
    if dimension.scales is not None:
        values = np.rint((values - dimension.offsets) / dimension.scales)
    if dimension.dtype is None:  # a few bits
        return misfit(values, 0, dimension.max)
    dtype = dimension.dtype.base
    return None if dtype.kind == "f" else misfit(values, np.iinfo(dtype).min, np.iinfo(dtype).max)


def _fields(file: File, laspy: Any, header: Any, cloud: PointCloud) -> dict[str, np.ndarray]:
    """The attributes under the names of their dimensions. The header gains and loses extra ones to match."""
    known = {dimension.name: dimension for dimension in list(header.point_format.dimensions)[3:]}
    fields: dict[str, np.ndarray] = {}
    added = []
    for given, values in cloud.attributes.items():
        check_numbers(file, given, values)
        name = named(known, [given]) or given
        if name in fields or (name != given and name in cloud.attributes):
            name = given
        width = values.shape[1] if values.ndim > 1 else 1
        values = values[:, 0] if values.shape[1:] == (1,) else values
        if (dimension := known.get(name)) is not None:
            row = _first_misfit(dimension, values) if dimension.num_elements == width else 0
            if row is not None and cloud.header is not None:
                raise file.error(
                    f"{quoted(given)} of point {row} is {values[row : row + 1].tolist()}, "
                    f"which does not fit point format {header.point_format.id}; change it, or rename it"
                )
            name = name if row is None else f"source_{name}"
        if name not in known:
            if len(name.encode()) > _LONGEST_NAME or width > 3:
                raise file.error(
                    f"LAS holds up to 3 numbers under a name of up to {_LONGEST_NAME} bytes; "
                    f"split or rename {quoted(name)}"
                )
            added.append(laspy.ExtraBytesParams(name, f"{width if width > 1 else ''}{values.dtype.str[1:]}"))
        fields[name] = values
    if dropped := [name for name in header.point_format.extra_dimension_names if name not in fields]:
        header.remove_extra_dims(dropped)
    if added:
        header.add_extra_dims(added)
    return fields


def encode(file: File, cloud: PointCloud) -> dict[File, bytes]:
    laspy, compressed = library(file, "laspy"), file.suffix == ".laz"
    if not (finite := np.isfinite(cloud.points).all(axis=1)).all():
        raise file.error(
            f"LAS holds only finite coordinates, and point {finite.argmin()} is not; drop such points"
        )
    header = _new_header(laspy, cloud) if cloud.header is None else copy.deepcopy(cloud.header)
    for records in (header.vlrs, header.evlrs or []):  # a COPC index points into the old file
        records[:] = [record for record in records if record.user_id != "copc"]
    steps = np.rint((cloud.points - header.offsets) / header.scales)
    if (row := misfit(steps, -_LARGEST_STEP - 1, _LARGEST_STEP)) is not None:
        raise file.error(
            f"point {row}, {cloud.points[row].tolist()}, is too far from the header's offsets; "
            "change header.offsets or header.scales"
        )
    fields = _fields(file, laspy, header, cloud)
    record = laspy.ScaleAwarePointRecord.zeros(len(cloud), header=header)
    if cloud.header is None:
        record["return_number"] = record["number_of_returns"] = np.ones(len(cloud), np.uint8)
    for name, values in {**dict(zip("XYZ", steps.T, strict=True)), **fields}.items():
        bits = header.point_format.dimension_by_name(name).dtype is None
        record[name] = values.astype(np.uint8) if bits else values
    stream = io.BytesIO()
    laspy.LasData(header, record).write(stream, compressed, _backend(file, compressed))
    return {file: stream.getvalue()}

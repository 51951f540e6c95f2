"""PCL's PCD, through pypcd4."""

import io
import re
import struct
from typing import Any

import numpy as np

from nervure.io._files import File
from nervure.io._points import PointCloud, from_columns, library, to_columns
from nervure.io._points_records import LONGEST_HEADER, check_count, filled_lines, from_lines, joined

_MOST_VALUES = 1 << 16
# Where lines end with a lone CR, a line feed after the header is the first byte of the data.
_END = re.compile(rb"(?m)^DATA[ \t]+\w+[ \t]*\r?\n|\rDATA[ \t]+\w+[ \t]*\r")
_PADDING = "_"
_BEST_COMPRESSION = 88  # LZF spends at least 3 bytes on 264


def _header(file: File, pypcd4: Any, text: bytes) -> tuple[list[str], Any]:
    """The fields' names, and metadata that numbers them: pypcd4 knows no old versions and no odd names."""
    lines = {
        words[0].upper(): words[1:]
        for words in map(str.split, text.decode("utf-8-sig", "replace").splitlines())
        if words
    }
    for needed in ("FIELDS", "SIZE", "TYPE"):
        if needed not in lines:
            raise file.error(f"is damaged: its header has no {needed}")
    names = lines["FIELDS"]
    sizes, types, counts = lines["SIZE"], lines["TYPE"], lines.get("COUNT", ["1"] * len(names))
    if not len(names) == len(sizes) == len(types) == len(counts):
        raise file.error(f"is damaged: SIZE, TYPE and COUNT do not describe its {len(names)} FIELDS")
    if (values := sum(map(int, counts))) > _MOST_VALUES:
        raise file.error(
            f"has {values:,} values for each point, but the limit is {_MOST_VALUES:,}; correct its COUNT"
        )
    if len(real := [name for name in names if name != _PADDING]) != len(set(real)):
        raise file.error("is damaged: two of its FIELDS have the same name")
    grid = int(lines["WIDTH"][0]) * int(lines.get("HEIGHT", "1")[0]) if "WIDTH" in lines else None
    points = int(lines["POINTS"][0]) if "POINTS" in lines else grid
    if points is None or grid not in (None, points):
        raise file.error(f"is damaged: its header has POINTS {points}, but WIDTH times HEIGHT is {grid}")
    fields = [f"f{i}" for i in range(len(names))]
    return names, pypcd4.MetaData(
        fields=fields,
        size=sizes,
        type=types,
        count=counts,
        points=points,
        width=points,
        data=lines["DATA"][0].lower(),
    )


def read(file: File) -> PointCloud:
    pypcd4, data = library(file, "pypcd4"), file.read_bytes()
    if not (end := _END.search(data, 0, LONGEST_HEADER)):
        raise file.error("is not PCD, or is cut short: its header has no DATA line in the first MiB")
    with file.reading("is damaged"):
        names, meta = _header(file, pypcd4, data[: end.end()])
        body, dtype, packed = data[end.end() :], meta.build_dtype(), meta.data not in ("ascii", "binary")
        if meta.data == "ascii":
            check_count(file, meta.points, len(lines := filled_lines(body)))
            records = from_lines(lines, dtype)
        else:
            _check_size(file, body, meta.points, dtype.itemsize, packed)
            records = pypcd4.PointCloud.from_fileobj(
                io.BytesIO(meta.compose_header().encode() + body)
            ).pc_data
        flat, columns = iter(dtype.names), {}
        for name, count in zip(names, meta.count, strict=True):
            parts = [records[next(flat)] for _ in range(count)]
            # A compressed field keeps each point's values together, but pypcd4 cuts it into equal runs.
            values = np.concatenate(parts).reshape(-1, count) if packed else np.stack(parts, axis=1)
            columns[name] = values[:, 0] if count == 1 else values
        columns.pop(_PADDING, None)
        return from_columns(file, columns)


def _check_size(file: File, body: bytes, points: int, size: int, packed: bool) -> None:
    if not packed:
        zeros = not body[points * size :].strip(b"\0\r\n")  # PCL fills the file's last page
        check_count(file, points, min(points, len(body) // size) if zeros else len(body) // size)
    elif points:
        stored, unpacked = struct.unpack_from("<II", body)
        if stored > len(body) - 8 or unpacked > _BEST_COMPRESSION * stored:
            raise file.error(
                f"is cut short or damaged: {len(body) - 8:,} bytes follow where it counts {stored:,}"
            )
        check_count(file, points, unpacked // size)
        file.check_fits("its unpacked data", unpacked, share=8)


def encode(file: File, cloud: PointCloud) -> dict[File, bytes]:
    pypcd4, columns = library(file, "pypcd4"), to_columns(file, cloud)
    meta = pypcd4.MetaData(
        fields=list(columns),
        size=[values.itemsize for values in columns.values()],
        type=[values.dtype.kind.upper() for values in columns.values()],
        count=[1] * len(columns),
        points=len(cloud),
        width=len(cloud),
        data="binary",
    )
    return {file: meta.compose_header().encode() + joined(columns).tobytes()}

"""PLY, through plyfile. It parses a value at a time, so NumPy reads the vertices wherever they are plain."""

import io
import re
from typing import Any

import numpy as np

from nervure.io._files import File, quoted
from nervure.io._points import PointCloud, from_columns, library, misfit, to_columns
from nervure.io._points_records import LONGEST_HEADER, check_count, filled_lines, from_lines, joined

_END = re.compile(rb"(?<=[\r\n])end_header[ \t]*(?:\r\n|\r|\n)")
_COUNT = re.compile(rb"(?m)^(element\s+\S+\s+)(\d+)$")


def _lists(element: Any) -> bool:
    return bool(element.dtype().hasobject)


def _least_bytes(element: Any) -> int:
    """Of one binary record, all of whose lists are empty."""
    return sum(np.dtype(getattr(p, "len_dtype", p.val_dtype)).itemsize for p in element.properties)


def _header(file: File, data: bytes) -> tuple[bytes, bytes]:
    """The header, without the comments, which are in any encoding, and the body."""
    if data.removeprefix(b"\xef\xbb\xbf")[:3].lower() != b"ply":
        raise file.error("is not PLY: it does not start with 'ply'")
    if not (end := _END.search(data, 0, LONGEST_HEADER)):
        raise file.error("is cut short or damaged: its header has no end_header in the first MiB")
    # A binary body may start with a line feed, which belongs to the header only if its other lines end so.
    stop = end.end() - (end[0].endswith(b"\r\n") and data[end.start() - 1] == ord("\r"))
    lines = [line.strip() for line in filled_lines(data[:stop])[1:]]
    kept = [line for line in lines if not line.startswith((b"comment", b"obj_info"))]
    return b"\n".join([b"ply", *kept, b""]), data[stop:]


def read(file: File) -> PointCloud:
    plyfile = library(file, "plyfile")
    header, body = _header(file, file.read_bytes())
    with file.reading("is damaged"):
        ply = plyfile.PlyData.read(io.BytesIO(_COUNT.sub(rb"\g<1>0", header)))
        counts = [int(count) for _, count in _COUNT.findall(header)]
        names = [element.name.lower() for element in ply]
        if "vertex" not in names:
            raise file.error("has no element 'vertex'")
        at = names.index("vertex")
        rows: Any = filled_lines(body) if ply.text else body
        sizes = [n * (1 if ply.text else _least_bytes(e) or 1) for n, e in zip(counts, ply, strict=True)]
        exact = ply.text or not any(n and _lists(e) for n, e in zip(counts, ply, strict=True))
        spare = len(rows) - sum(sizes)
        if spare < 0 or (exact and spare > (0 if ply.text else 2)):  # some writers end with a line break
            unit = "lines" if ply.text else "bytes"
            raise file.error(
                f"is cut short or damaged: its header counts {counts[at]:,} points and needs "
                f"{sum(sizes):,} {unit}, but {len(rows):,} follow it"
            )
        vertex, start = ply.elements[at], sum(sizes[:at])
        if _lists(vertex) or (not ply.text and any(map(_lists, ply.elements[:at]))):
            records = plyfile.PlyData.read(io.BytesIO(header + body))[vertex.name].data
        elif ply.text:
            records = from_lines(rows[start : start + sizes[at]], vertex.dtype())
        else:
            records = np.frombuffer(body, vertex.dtype(ply.byte_order), counts[at], start)
        check_count(file, counts[at], len(records))
        return from_columns(file, {p.name: _column(file, p.name, records[p.name]) for p in vertex.properties})


def _column(file: File, name: str, values: np.ndarray) -> np.ndarray:
    if values.dtype != object:
        return values
    if len(set(map(len, values))) > 1:
        raise file.error(f"its vertices have lists {quoted(name)} of differing lengths, which are not read")
    return np.array(values.tolist())


def _narrowed(file: File, name: str, values: np.ndarray) -> np.ndarray:
    """PLY has no integers of 64 bits."""
    if values.dtype.kind == "f" or values.itemsize < 8:
        return values
    for dtype in (np.uint8, np.int32, np.uint32):
        if misfit(values, np.iinfo(dtype).min, np.iinfo(dtype).max) is None:
            return values.astype(dtype)
    if misfit(values, -(2**53), 2**53) is not None:
        raise file.error(f"PLY cannot hold the integers of {quoted(name)}, beyond 2**53; write .laz or .pcd")
    return values.astype(np.float64)


def encode(file: File, cloud: PointCloud) -> dict[File, bytes]:
    plyfile, stream = library(file, "plyfile"), io.BytesIO()
    columns = {name: _narrowed(file, name, values) for name, values in to_columns(file, cloud).items()}
    plyfile.PlyData([plyfile.PlyElement.describe(joined(columns), "vertex")], byte_order="<").write(stream)
    return {file: stream.getvalue()}

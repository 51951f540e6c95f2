"""The counts and offsets of a LAS file, held against its size before a decoder loops or allocates by them."""

import struct
from typing import Any

import numpy as np

from nervure.io._files import File

_SHORTEST_HEADER, _RECORD, _EXTENDED_RECORD = 227, 54, 60
_CUT = "is cut short or damaged"
_VARIABLE_CHUNKS = 2**32 - 1
_LAYERS = {10: 9, 11: 1, 12: 2, 13: 1}  # by the kind of item; extra bytes have one each


def check_records(file: File, data: bytes) -> None:
    if not data.startswith(b"LASF"):
        raise file.error("is not LAS or LAZ: it does not start with LASF")
    if len(data) < _SHORTEST_HEADER:
        raise file.error(f"{_CUT}: it ends inside its header")
    size, start, records = struct.unpack_from("<HII", data, 94)
    if not size + records * _RECORD <= start <= len(data):
        raise file.error(
            f"{_CUT}: its header puts {records:,} records before points at byte {start:,}, of {len(data):,}"
        )
    place, extended = struct.unpack_from("<QI", data, 235) if data[25] >= 4 else (0, 0)
    for _ in range(extended):
        place += _EXTENDED_RECORD + int.from_bytes(data[place + 20 : place + 28], "little")
        if not start < place <= len(data):
            raise file.error(f"{_CUT}: its {extended:,} extended records do not lie within it")


def check_points(file: File, data: bytes, header: Any) -> None:
    count, size, start = header.point_count, header.point_format.size, header.offset_to_point_data
    with np.errstate(all="ignore"):
        usable = np.isfinite(abs(header.scales) * 2**31 + abs(header.offsets)).all() and header.scales.all()
    if not usable:
        raise file.error(f"is damaged: its scales are {header.scales} and its offsets {header.offsets}")
    if not header.are_points_compressed:
        end = header.start_of_first_evlr if header.number_of_evlrs else len(data)
        held, spare = divmod(end - start, size)
        if held < count or (held > count and not spare and not header.start_of_waveform_data_packet_record):
            raise file.error(f"{_CUT}: its header counts {count:,} points, but it holds {held:,}")
    elif count or len(data) - start >= 8:
        _check_chunks(file, data, header)
    file.check_fits(f"its header's count of {count:,} points", count * (2 * size + 24))


def _check_chunks(file: File, data: bytes, header: Any) -> None:
    count, start = header.point_count, header.offset_to_point_data
    if not (records := header.vlrs.get("LasZipVlr")):
        raise file.error("is damaged: its points are compressed, but no record says how")
    codec = records[0].record_data
    compressor, chunk, items = struct.unpack_from("<H10xI16xH", codec)
    kinds = list(struct.iter_unpack("<HH2x", codec[34 : 34 + 6 * items]))
    if sum(size for _, size in kinds) != header.point_format.size:
        raise file.error("is damaged: its header and its compression disagree on the size of a point")
    if compressor == 1:  # the oldest form has no chunks
        return
    (table,) = struct.unpack_from("<q", data, start)
    if table == -1:  # a writer that could not seek puts the place last
        (table,) = struct.unpack_from("<q", data, len(data) - 8)
    if not start < table <= len(data) - 8:
        raise file.error(f"{_CUT}: its table of chunks is at byte {table:,}, of {len(data):,}")
    if not count and table - start < 8 + header.point_format.size:
        return
    (chunks,) = struct.unpack_from("<I", data, table + 4)
    if (
        not count
        or chunks > table - start
        or not (chunk == _VARIABLE_CHUNKS or (chunks - 1) * chunk <= count <= chunks * chunk)
    ):
        raise file.error(f"is damaged: its header counts {count:,} points, in {chunks:,} chunks of {chunk:,}")
    if any(kind in _LAYERS for kind, _ in kinds):
        _check_layers(file, data, header, table, sum(_LAYERS.get(kind, size) for kind, size in kinds))


def _check_layers(file: File, data: bytes, header: Any, end: int, layers: int) -> None:
    """From point format 6 on, a chunk has a raw point, its count, the size of each layer, and the layers."""
    head = struct.Struct(f"<{header.point_format.size}x{1 + layers}I")
    place, held = header.offset_to_point_data + 8, 0
    while held < header.point_count and place + head.size <= end:
        count, *sizes = head.unpack_from(data, place)
        place, held = place + head.size + sum(sizes), held + count
    if place > end:
        raise file.error("is damaged: a chunk of its points runs past their end")
    if held != header.point_count:
        raise file.error(f"{_CUT}: its header counts {header.point_count:,} points, but its chunks {held:,}")

"""NumPy's `.npy` arrays, alone or inside an `.npz` archive: read without unpickling, or memory-mapped."""

import io
import math
import os
import struct
import zipfile
from collections.abc import Collection
from typing import IO, Any

import numpy as np

from nervure.io._files import File

_ZIP_ENTRY = struct.Struct("<4s22xHH")  # a member's mark, and the lengths of two fields before its bytes


def _header(file: File, name: str, stream: IO[bytes], size: int) -> tuple[tuple[int, ...], bool, np.dtype]:
    npy = np.lib.format
    read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read(stream)
    if dtype.kind not in "biufUS":
        raise file.error(f"{name} holds {dtype}, and nothing is unpickled; save numbers or strings")
    # An empty axis or item must not hide the length of the others.
    claimed, held = math.prod(shape) * max(dtype.itemsize, 1), size - stream.tell()
    if claimed != held or max(shape, default=0) > (held or 10_000_000):
        raise file.error(f"{name} claims shape {shape}, {claimed:,} bytes, but holds {held:,}")
    return shape, fortran, dtype


def _array(file: File, name: str, stream: IO[bytes], size: int, mapped: tuple[Any, int] | None) -> np.ndarray:
    """The array in the `size` bytes of `stream`. To map it, give the open file and where they start in it."""
    shape, fortran, dtype = _header(file, name, stream, size)
    if mapped is not None and all(shape):
        if not dtype.isnative:
            raise file.error(f"{name} has the byte order of another machine, so it cannot be mapped")
        whole, start = mapped
        return np.memmap(whole, dtype, "r", start + stream.tell(), shape, "F" if fortran else "C")
    file.check_fits(name, size)
    stream.seek(0)
    return np.lib.format.read_array(stream, allow_pickle=False)


def _opened(file: File, mmap: bool) -> IO[bytes]:
    if mmap:
        file.check_mappable()
    return file.on_disk() if mmap or file.is_plain else io.BytesIO(file.read_bytes())


def _seekable(file: File) -> IO[bytes]:
    """For reading a small part, of a file that may not fit in memory."""
    if file.compression:
        return io.BytesIO(file.read_bytes())
    return file.on_disk() if file.is_web else file.fs.open(file.path, "rb")


def read_npy(file: File, *, mmap: bool = False) -> np.ndarray:
    with file.reading("is not a whole .npy file"), _opened(file, mmap) as stream:
        size = stream.seek(0, os.SEEK_END)
        stream.seek(0)
        return _array(file, "the array", stream, size, (stream, 0) if mmap else None)


def list_npz(file: File) -> list[str]:
    """The names of an archive's arrays."""
    with file.reading("is not a whole .npz archive"), _seekable(file) as stream:
        return [name.removesuffix(".npy") for name in zipfile.ZipFile(stream).namelist()]


def read_members(file: File, names: Collection[str], mapped: Collection[str] = ()) -> dict[str, np.ndarray]:
    """These arrays of an archive. Those that are also in `mapped` stay in the file."""
    with file.reading("is not a whole .npz archive"), _opened(file, bool(mapped)) as whole:
        archive = zipfile.ZipFile(whole)
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        if missing := [name for name in names if name not in members]:
            raise file.error(
                f"has no array {missing[0]!r}; found {', '.join(list(members)[:24]) or 'nothing'}"
            )
        file.check_fits("its unpacked content", sum(members[n].file_size for n in names if n not in mapped))
        arrays = {}
        for name in names:
            member = members[name]
            start = (whole, _start(file, whole, member)) if name in mapped else None
            with archive.open(member) as stream:
                arrays[name] = _array(file, member.filename, stream, member.file_size, start)
        return arrays


def _start(file: File, whole: IO[bytes], member: zipfile.ZipInfo) -> int:
    if member.compress_type != zipfile.ZIP_STORED:
        raise file.error(
            f"{member.filename} is compressed, so mmap=True cannot map it; save it with numpy.savez, "
            "not savez_compressed"
        )
    whole.seek(member.header_offset)
    _, name, extra = _ZIP_ENTRY.unpack(whole.read(_ZIP_ENTRY.size))
    return member.header_offset + _ZIP_ENTRY.size + name + extra

"""The values in DGL's `.bin` files: words, strings and arrays, little-endian and unaligned."""

import math
import struct
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from nervure.errors import FileError
from nervure.io._files import File, quoted

BFLOAT16 = np.dtype([("bfloat16", "<u2")])  # NumPy has no such number, so these are its bits

_ARRAY_MARK = 0xDD5E40F096B4A13F
_WORD, _ARRAY = struct.Struct("<Q"), struct.Struct("<QQiiiBBH")
_MOST_AXES = 32
_DTYPES = {
    **{(code, 8 * n): np.dtype(f"<{kind}{n}") for code, kind in enumerate("iu") for n in (1, 2, 4, 8)},
    **{(2, 8 * n): np.dtype(f"<f{n}") for n in (2, 4, 8)},
    (4, 16): BFLOAT16,
    **{(5, 8 * n): np.dtype(f"<c{n}") for n in (8, 16)},
}
CODES = {dtype: code for code, dtype in _DTYPES.items()}
_SIZES = [struct.Struct(f"<{axes + 1}Q") for axes in range(_MOST_AXES + 1)]  # a shape, then a byte count


class Reader:
    """A place in a file's bytes. Nothing is read past `end`, and no count is believed beyond it."""

    def __init__(self, file: File, data: np.ndarray) -> None:
        self.file, self.data, self.bytes = file, data, data.data
        self.at, self.end = 0, len(data)

    def damaged(self, cause: str) -> FileError:
        return self.file.error(
            f"is damaged or cut short: {cause} (near byte {self.at:,}); save or fetch it again"
        )

    def skip(self, size: int) -> int:
        """Pass over `size` bytes, and give their start."""
        start = self.at
        if size > self.end - start:
            raise self.damaged(f"{size:,} bytes are needed where {self.end - start:,} are left")
        self.at += size
        return start

    def unpack(self, layout: struct.Struct) -> tuple[Any, ...]:
        return layout.unpack_from(self.bytes, self.skip(layout.size))

    def word(self) -> int:
        return int(_WORD.unpack_from(self.bytes, self.skip(8))[0])

    def expect(self, word: int, what: str) -> None:
        if self.word() != word:
            raise self.damaged(f"{what} is wrong")

    def words(self) -> list[int]:
        count = self.word()
        return list(struct.unpack_from(f"<{count}Q", self.bytes, self.skip(8 * count)))

    def string(self) -> str:
        try:
            return str(self.bytes[self.skip(self.word()) : self.at], "utf-8")
        except UnicodeDecodeError:
            raise self.damaged("a name is not UTF-8") from None

    def array(self) -> np.ndarray:
        """A read-only view of the file."""
        mark, _, _, _, axes, code, bits, lanes = self.unpack(_ARRAY)
        if mark != _ARRAY_MARK or not 0 <= axes <= _MOST_AXES:
            raise self.damaged("an array's header is wrong")
        if (dtype := _DTYPES.get((code, bits))) is None or lanes != 1:
            raise self.damaged(f"an array has the unknown type {code} of {bits} bits")
        *shape, size = self.unpack(_SIZES[axes])
        # An empty axis must not hide the length of the others.
        if size != math.prod(shape) * dtype.itemsize or (not size and math.prod(filter(None, shape)) > 2**48):
            raise self.damaged(f"an array of shape {tuple(shape)} claims {size:,} bytes")
        return np.ndarray(shape, dtype, self.bytes, self.skip(size))

    def named(self, rows: int | None = None) -> dict[str, np.ndarray]:
        """Arrays by name, each of `rows` rows if that is given."""
        arrays = {}
        for _ in range(self.word()):
            name, array = self.string(), self.array()
            if name in arrays:
                raise self.damaged(f"two arrays are named {quoted(name)}")
            if rows is not None and array.shape[:1] != (rows,):
                raise self.damaged(f"{quoted(name)} has shape {array.shape} where {rows:,} rows are needed")
            arrays[name] = array
        return arrays

    def mapped(self, array: np.ndarray) -> np.ndarray:
        """One of the views that `array` gave, as a `numpy.memmap` if the file is mapped."""
        start = array.ctypes.data - self.data.ctypes.data
        return self.data[start : start + array.nbytes].view(array.dtype).reshape(array.shape)


def widened(values: np.ndarray) -> np.ndarray:
    """bfloat16 as the float32 whose upper half it is. Anything else is returned as it is."""
    return (
        (values.view("<u2").astype(np.uint32) << 16).view(np.float32) if values.dtype == BFLOAT16 else values
    )


def words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}Q", *values)


def string(text: str) -> bytes:
    encoded = text.encode()
    return words(len(encoded)) + encoded


def array(values: np.ndarray) -> Iterator[Any]:
    """The header and the bytes of an array whose dtype is in `CODES`."""
    header = _ARRAY.pack(_ARRAY_MARK, 0, 1, 0, values.ndim, *CODES[values.dtype], 1)
    yield header + words(*values.shape, values.nbytes)
    yield np.ascontiguousarray(values).reshape(-1).view(np.uint8)


def named(arrays: Mapping[str, np.ndarray]) -> Iterator[Any]:
    yield words(len(arrays))
    for name, values in arrays.items():
        yield string(name)
        yield from array(values)

"""The body of a PLY or PCD file: records of one dtype, as bytes or as lines."""

import io

import numpy as np

from nervure.io._files import File

LONGEST_HEADER = 1 << 20


def check_count(file: File, counted: int, held: int) -> None:
    if held != counted:
        raise file.error(
            f"is cut short or damaged: its header counts {counted:,} points, but it holds {held:,}"
        )


def filled_lines(body: bytes) -> list[bytes]:
    return list(filter(bytes.strip, body.splitlines()))


def from_lines(lines: list[bytes], dtype: np.dtype) -> np.ndarray:
    return np.loadtxt(io.BytesIO(b"\n".join(lines)), dtype, None, ndmin=1) if lines else np.empty(0, dtype)


def joined(columns: dict[str, np.ndarray]) -> np.ndarray:
    return np.rec.fromarrays(list(columns.values()), [(name, v.dtype) for name, v in columns.items()])

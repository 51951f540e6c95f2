"""The half-precision dtypes. They are formats of storage only: all arithmetic on them is in float32."""

import ml_dtypes
import numpy as np

FLOAT16, BFLOAT16 = np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)
HALVES = frozenset((FLOAT16, BFLOAT16))
_FLOAT32 = np.dtype(np.float32)


def wide(dtype: np.dtype) -> np.dtype:
    """The dtype in which arrays of `dtype` are computed with: that of tiles, scratch and partial sums."""
    return _FLOAT32 if dtype in HALVES else dtype


def is_float(dtype: np.dtype) -> bool:
    """NumPy does not count bfloat16 among its floats: its kind is "V"."""
    return dtype.kind == "f" or dtype == BFLOAT16

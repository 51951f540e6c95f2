"""The array API namespace of `Tensor`, which `x.__array_namespace__()` returns."""

# ruff: noqa: F401
import types as _types
import typing as _typing
from math import e, inf, nan, pi

import ml_dtypes as _ml_dtypes
import numpy as _np

from nervure._autograd import _linalg, _reductions
from nervure._autograd._creation import (
    arange,
    asarray,
    empty,
    empty_like,
    eye,
    from_dlpack,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from nervure._autograd._elementwise import (
    abs,
    acos,
    add,
    asin,
    atan,
    atan2,
    bitwise_and,
    bitwise_invert,
    bitwise_or,
    bitwise_xor,
    ceil,
    clip,
    cos,
    cosh,
    divide,
    equal,
    exp,
    expm1,
    floor,
    floor_divide,
    greater,
    greater_equal,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    multiply,
    negative,
    not_equal,
    positive,
    pow,
    reciprocal,
    remainder,
    round,
    sigmoid,
    sign,
    sin,
    sinh,
    sqrt,
    square,
    subtract,
    tan,
    tanh,
    trunc,
    where,
)
from nervure._autograd._indexing import argsort, nonzero, repeat, sort, take, take_along_axis
from nervure._autograd._operands import astype, result_type
from nervure._autograd._products import matmul, vecdot
from nervure._autograd._reductions import (
    all,
    any,
    argmax,
    argmin,
    count_nonzero,
    cumulative_sum,
    logsumexp,
    max,
    mean,
    min,
    prod,
    std,
    sum,
    var,
)
from nervure._autograd._shapes import (
    broadcast_arrays,
    broadcast_to,
    concat,
    expand_dims,
    flip,
    matrix_transpose,
    moveaxis,
    permute_dims,
    reshape,
    roll,
    squeeze,
    stack,
    tile,
    tril,
    triu,
    unstack,
)
from nervure._runtime.precision import BFLOAT16 as bfloat16

__array_api_version__ = "2024.12"

newaxis = None
linalg = _types.SimpleNamespace(
    cholesky=_linalg.cholesky,
    inv=_linalg.inv,
    solve=_linalg.solve,
    matmul=matmul,
    matrix_transpose=matrix_transpose,
    vecdot=vecdot,
    vector_norm=_reductions.vector_norm,
)

bool = _np.dtype("bool")
int8, int16, int32, int64 = map(_np.dtype, ("int8", "int16", "int32", "int64"))
uint8, uint16, uint32, uint64 = map(_np.dtype, ("uint8", "uint16", "uint32", "uint64"))
float16, float32, float64 = map(_np.dtype, ("float16", "float32", "float64"))


def isdtype(dtype: _typing.Any, kind: _typing.Any) -> _typing.Any:
    """Whether `dtype` is of `kind`: a dtype, a name such as "real floating", or a tuple of those."""
    if isinstance(kind, tuple):
        return True in [isdtype(dtype, one) for one in kind]
    if isinstance(kind, str):  # NumPy knows no bfloat16, which is of the same kinds as float16
        return _np.isdtype(float16 if bfloat16 == dtype else dtype, kind)
    if bfloat16 in (dtype, kind):
        return bfloat16 == dtype and bfloat16 == kind
    return _np.isdtype(dtype, kind)


def finfo(type: _typing.Any, /) -> _typing.Any:
    """The limits of a floating dtype, or of a tensor's."""
    dtype = result_type(type)
    return (_ml_dtypes if dtype == bfloat16 else _np).finfo(dtype)


def iinfo(type: _typing.Any, /) -> _typing.Any:
    """The limits of an integer dtype, or of a tensor's."""
    return _np.iinfo(result_type(type))

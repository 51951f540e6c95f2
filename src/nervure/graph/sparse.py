"""Sparse matrices with the names of `dgl.sparse`. Products run on the graph kernels, with gradients."""

from __future__ import annotations

from numbers import Number
from typing import Any

import numpy as np

from nervure._device import resolve
from nervure._frameworks import bridge_of, named, owner
from nervure._frameworks.casts import is_half, rounded, widened
from nervure._frameworks.eager import eager
from nervure._frameworks.placement import beside, gpu_of, namespace_of, onto
from nervure._op import Array
from nervure._primitives.checks import check_choice
from nervure.errors import ArgumentError, DTypeError
from nervure.graph import _ids
from nervure.graph._arguments import check_room, whole
from nervure.graph._forms import relations_from
from nervure.graph._frame import check_columns
from nervure.graph._generalised import send
from nervure.graph._precision import reduced
from nervure.graph._relation import Relation, index_type
from nervure.graph._rows import join, put, take
from nervure.graph._softmax import normalise
from nervure.graph._types import PLAIN
from nervure.graph.transforms import _parts
from nervure.graph.transforms._cpu.rows import pack, spans
from nervure.graph.transforms._edges import Repeats

__all__ = [
    "SparseMatrix",
    "diag",
    "from_coo",
    "from_csc",
    "from_csr",
    "identity",
    "sddmm",
    "softmax",
    "spmatrix",
    "spmm",
    "val_like",
]


class SparseMatrix:
    """A list of entries, whose values `val` are (nnz, ...). Build one with `spmatrix` or `Graph.adj`."""

    __array_ufunc__ = None  # so that a NumPy number on the left leaves the product to us

    def __init__(self, entries: Relation, val: Array) -> None:
        check_columns({"val": val}, entries.num_edges, "entries")
        self._entries, self._val = entries.to(gpu_of(val)), val
        self._bridge = bridge_of("SparseMatrix", val=val)

    def __reduce__(self) -> tuple[Any, ...]:
        return from_coo, (*self._entries.to(None).ends, self._val, self.shape)

    def __repr__(self) -> str:
        return (
            f"SparseMatrix(shape={self.shape}, nnz={self.nnz}, val={self.dtype}{list(self._val.shape[1:])})"
        )

    @property
    def val(self) -> Array:
        return self._val

    @property
    def shape(self) -> tuple[int, int]:
        return self._entries.num_src, self._entries.num_dst

    @property
    def nnz(self) -> int:
        return self._entries.num_edges

    @property
    def dtype(self) -> Any:
        return self._val.dtype

    @property
    def device(self) -> Any:
        return self._val.device

    @property
    def row(self) -> Array:
        return self._export(self._entries.ends[0])

    @property
    def col(self) -> Array:
        return self._export(self._entries.ends[1])

    def _export(self, ids: Array) -> Array:
        xp = namespace_of(ids)
        return self._bridge.from_numpy(xp.astype(ids, xp.int64))

    def coo(self) -> tuple[Array, Array]:
        return self.row, self.col

    def indices(self) -> Array:
        """The rows above the columns, as (2, nnz)."""
        return self._export(namespace_of(self._entries.ends[0]).stack(self._entries.ends))

    def csr(self) -> tuple[Array, ...]:
        """(offsets, columns, positions in `val`)."""
        return tuple(map(self._export, self._entries.lists(self._bridge, "out")))

    def csc(self) -> tuple[Array, ...]:
        """(offsets, rows, positions in `val`)."""
        return tuple(map(self._export, self._entries.lists(self._bridge, "in")))

    def to(self, device: Any = None, dtype: Any = None) -> SparseMatrix:
        val = self._val if dtype is None else self._bridge.namespace.astype(self._val, dtype)
        val = val if device is None else onto(val, resolve("SparseMatrix.to", device))
        return self if val is self._val else val_like(self, val)

    def to_dense(self) -> Array:
        """The whole matrix. As in DGL, the last of repeated entries wins: `coalesce` first to add them."""
        rows, columns = self.shape
        check_room("to_dense", rows * columns, "entries", 12)
        places = self._entries.src * np.int64(columns) + self._entries.dst
        return put("val", None, rows * columns, places, self._val).reshape(
            (*self.shape, *self._val.shape[1:])
        )

    def transpose(self) -> SparseMatrix:
        return SparseMatrix(self._turned(both=True), self._val)

    t, T = transpose, property(transpose)

    def _turned(self, *, both: bool) -> Relation:
        # Formats are built before turning, so that they stay cached on the graph that the entries came from.
        for side in ("out", "in")[: 1 + both]:
            self._entries.lists(self._bridge, side)
        return self._entries.reversed()

    def has_duplicate(self) -> bool:
        return len(Repeats(self._bridge, self._entries, trace=False).counts) < self.nnz

    def coalesce(self) -> SparseMatrix:
        """Repeated entries added up, and all in (row, column) order."""
        merged = Repeats(self._bridge, self._entries)
        entries = _parts.relation(*merged.pair, *self.shape)
        return SparseMatrix(entries, merged.reduce("coalesce", "val", self._val, "sum"))

    def reduce(self, dim: int | None = None, rtype: str = "sum") -> Array:
        """The "sum", "smean", "smax" or "smin" of stored values: all, each column's (0) or row's (1)."""
        check_choice("reduce", "rtype", rtype, ("sum", "smean", "smax", "smin"))
        reducer = rtype if rtype == "sum" else rtype[1:]
        if dim is None:
            return reduced(reducer, self._val, 0)
        entries = self._turned(both=False) if _is_rows("reduce", dim) else self._entries
        return send(rtype, entries, "copy", self._val, None, "e", reducer, names=("val", ""))

    def sum(self, dim: int | None = None) -> Array:
        return self.reduce(dim)

    def softmax(self, dim: int = 1) -> SparseMatrix:
        """The softmax of the stored values of each row (1) or column (0)."""
        side = "out" if _is_rows("softmax", dim) else "in"
        return val_like(self, normalise("softmax", self._entries, self._val, side))

    @eager
    def _product(self, other: SparseMatrix) -> SparseMatrix:
        if self.shape[1] != other.shape[0]:
            raise ArgumentError(f"cannot multiply sparse matrices of shapes {self.shape} and {other.shape}.")
        ptr, columns, places = other._entries.grouped(self._bridge, "out")
        starts, offsets = spans(ptr, self._entries.dst)
        check_room("the product of sparse matrices", offsets[-1], "terms", 48)
        wide = index_type(self.nnz, other.nnz, other.shape[1])
        left, columns, right = pack(
            starts, offsets, np.arange(self.nnz), columns.astype(wide, copy=False), places
        )
        terms = _parts.relation(self._entries.src[left], columns, self.shape[0], other.shape[1])
        sums = SparseMatrix(
            terms, take(widened(self._val), left) * take(widened(other._val), right)
        ).coalesce()
        return val_like(sums, rounded(sums._val, self._val)) if is_half(other._val) else sums

    def __matmul__(self, other: Any) -> Any:
        return self._product(other) if isinstance(other, SparseMatrix) else spmm(self, other)

    def __add__(self, other: Any) -> SparseMatrix:
        if not isinstance(other, SparseMatrix):
            return NotImplemented
        if self.shape != other.shape:
            raise ArgumentError(f"cannot add sparse matrices of shapes {self.shape} and {other.shape}.")
        a, b = self._entries, other._entries
        both = _parts.relation(np.concatenate([a.src, b.src]), np.concatenate([a.dst, b.dst]), *self.shape)
        return SparseMatrix(both, join("val", self._val, other._val)).coalesce()

    def __neg__(self) -> SparseMatrix:
        return val_like(self, -self._val)

    def __sub__(self, other: Any) -> SparseMatrix:
        return self + -other if isinstance(other, SparseMatrix) else NotImplemented

    def _holding(self, val: Array) -> SparseMatrix:
        return val_like(self, rounded(val, self._val))  # NumPy makes float32 of bfloat16 and a number

    def __mul__(self, other: Any) -> SparseMatrix:
        return self._holding(self._val * other) if _is_number(other) else NotImplemented

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> SparseMatrix:
        return self._holding(self._val / other) if _is_number(other) else NotImplemented

    def __pow__(self, other: Any) -> SparseMatrix:
        return self._holding(self._val**other) if _is_number(other) else NotImplemented


def _is_number(x: Any) -> bool:
    return isinstance(x, Number) or (owner(x) is not None and not x.ndim)


def _is_rows(caller: str, dim: Any) -> bool:
    if dim not in (0, 1, -1):
        raise ArgumentError(f"{caller}: dim must be 0 or 1, got {dim!r}.")
    return dim != 0


def _checked(caller: str, matrix: Any) -> SparseMatrix:
    if not isinstance(matrix, SparseMatrix):
        raise DTypeError(
            f"{caller} needs a SparseMatrix, got {type(matrix).__name__}. Build one with spmatrix."
        )
    return matrix


def _built(form: str, arrays: tuple[Any, ...], val: Array | None, shape: Any) -> SparseMatrix:
    if shape is not None and not (isinstance(shape, (tuple, list)) and len(shape) == 2):
        raise ArgumentError(f"shape must be (rows, columns), got {shape!r}.")
    (entries,), _, given = relations_from(
        PLAIN.as_block(), [(form, arrays)], shape or (None, None), ("shape[0]", "shape[1]")
    )
    ones = (
        beside(np.ones(entries.num_edges, np.float32), given if owner(given) else None)
        if val is None
        else None
    )
    return SparseMatrix(entries, ones if val is None else val)


def from_coo(row: Any, col: Any, val: Array | None = None, shape: Any = None) -> SparseMatrix:
    """`val` defaults to float32 ones, and `shape` to the smallest that fits."""
    return _built("coo", (row, col), val, shape)


def spmatrix(indices: Any, val: Array | None = None, shape: Any = None) -> SparseMatrix:
    """`from_coo` of `indices` (2, nnz)."""
    indices = _ids.as_array(indices, "indices")
    if indices.ndim != 2 or indices.shape[0] != 2:
        raise ArgumentError(f"spmatrix: indices must be (2, nnz), got shape {tuple(indices.shape)}.")
    return from_coo(indices[0], indices[1], val, shape)


def from_csr(indptr: Any, indices: Any, val: Array | None = None, shape: Any = None) -> SparseMatrix:
    return _built("csr", (indptr, indices, []), val, shape)


def from_csc(indptr: Any, indices: Any, val: Array | None = None, shape: Any = None) -> SparseMatrix:
    return _built("csc", (indptr, indices, []), val, shape)


def diag(val: Array, shape: Any = None) -> SparseMatrix:
    """A matrix with `val` on its diagonal: by default a square one."""
    if owner(val) is None or not val.ndim:
        raise DTypeError(f"diag: val must be an array with a row for each entry, got {val!r}.")
    ids = np.arange(len(val))
    matrix = from_coo(ids, ids, val, shape)
    if min(matrix.shape) != len(ids):
        raise ArgumentError(f"diag: shape {matrix.shape} has a diagonal longer than the {len(ids)} values.")
    return matrix


def identity(
    shape: Any, d: int | None = None, dtype: Any = None, device: Any = None, *, framework: str = "numpy"
) -> SparseMatrix:
    """`diag` of ones, by default float32. With `d`, each is a vector of that length."""
    xp, count = named(framework).namespace, min(from_coo([], [], shape=shape or ()).shape)
    size = (count,) if d is None else (count, whole("identity", "d", d, most=2**40))
    check_room("identity", count * size[-1] if d else count, "values", 4)
    return diag(xp.ones(size, dtype=xp.float32 if dtype is None else dtype), shape).to(device)


def val_like(mat: SparseMatrix, val: Array) -> SparseMatrix:
    """The entries of `mat`, and their cached formats, with other values."""
    return SparseMatrix(_checked("val_like", mat)._entries, val)


def spmm(A: SparseMatrix, X: Array) -> Array:
    """`A @ X` for a dense `X` (columns, ...). Values (nnz, H) go with `X` (columns, D, H)."""
    bridge = bridge_of("spmm", val=_checked("spmm", A).val, X=X)
    if X is None or not X.ndim or X.shape[0] != A.shape[1]:
        raise ArgumentError(f"spmm: A has shape {A.shape}, so X needs {A.shape[1]} rows, got {np.shape(X)}.")
    return send(
        "spmm", A._turned(both=bridge.needs_grad(X)), "mul", X, A.val, "ue", "sum", names=("X", "val")
    )


def sddmm(A: SparseMatrix, X1: Array, X2: Array) -> SparseMatrix:
    """The entries of `A`, each times that of `X1 @ X2`, which is never formed."""
    bridge_of("sddmm", val=_checked("sddmm", A).val, X1=X1, X2=X2)
    if X1 is None or X2 is None:
        raise DTypeError("sddmm: X1 and X2 must both be arrays, got None.")
    if X1.ndim != X2.ndim or X1.ndim not in (1, 2) or A.val.ndim != 1:
        raise ArgumentError(
            f"sddmm takes scalar entries and two vectors or two matrices, got shapes {tuple(A.val.shape)}, "
            f"{tuple(X1.shape)} and {tuple(X2.shape)}."
        )
    dots = send(
        "sddmm", A._entries, "dot", X1, X2.T if X2.ndim == 2 else X2, "uv", None, names=("X1", "X2.T")
    )
    return val_like(A, A.val * dots.reshape((A.nnz,)))


def softmax(input: SparseMatrix, dim: int = 1) -> SparseMatrix:
    """See `SparseMatrix.softmax`."""
    return _checked("softmax", input).softmax(dim)

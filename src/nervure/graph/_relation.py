"""The structure of one relation: an immutable, checked edge list, and the forms derived from it.

Its arrays are NumPy's in every framework and are never handed to users, so what was checked stays true.
Only ids that are being traced or batched stay their framework's. Under `torch.compile` the same code is
traced, and whatever it derives is kept for the next call.

A relation on a GPU holds plain PyTorch tensors in `ends`, `lists` and `derived`. For algorithms that run on
the host, `src`, `dst`, `grouped` and `sorted_pairs` are NumPy's even then: they read a copy, and warn.
"""

from __future__ import annotations

import inspect
from typing import Any, NamedTuple

import numpy as np

from nervure._frameworks import NUMPY, Bridge, tracing
from nervure._frameworks.eager import eager
from nervure._frameworks.placement import bare, build, gpu_of, moved
from nervure._op import INT32, INT64, Array, Cost, Spec, op
from nervure._primitives._cpu import compress
from nervure.errors import ArgumentError, DTypeError

_LARGEST_NARROW = 2**31 - 1


class Edges(NamedTuple):
    """What kernels read of a relation. A part that a call does not need is None.

    `in_*` lists each destination's edges, by ascending id, and `out_*` each source's. A message that is
    summed or mapped is divided by the norms of its two ends.
    """

    src: Array
    dst: Array
    in_ptr: Array = None
    in_src: Array = None
    in_eid: Array = None
    out_ptr: Array = None
    out_dst: Array = None
    out_eid: Array = None
    src_norm: Array = None
    dst_norm: Array = None

    def reversed(self) -> Edges:
        return Edges(self[1], self[0], *self[5:8], *self[2:5], self[9], self[8])


def is_wide(*counts: int) -> bool:
    """Whether structure of these sizes needs 64-bit indices. With 32, kernels read half the bytes."""
    return any(count > _LARGEST_NARROW for count in counts)


def index_type(*counts: int) -> np.dtype:
    return INT64 if is_wide(*counts) else INT32


def _out_of_range(ids: np.ndarray, count: int, name: str, what: str) -> ArgumentError:
    position = int(np.argmax((ids < 0) | (ids >= count)))
    valid = f"Use ids from 0 to {count - 1}" if count else "No id is valid"
    return ArgumentError(f"{name}[{position}] is {ids[position]}, but there are {count} {what}. {valid}.")


def not_integers(name: str, dtype: np.dtype) -> DTypeError:
    # A mask cast to integers would be accepted, as the ids 0 and 1.
    fixes = {"b": "For a mask, pass the positions at which it is true", "f": "Cast it first"}
    fix = fixes.get(dtype.kind, "Number them from 0")
    return DTypeError(f"{name} must hold integers that fit in 64 bits, got {dtype}. {fix}.")


def check_ids(ids: np.ndarray, count: int, name: str, what: str) -> None:
    if ids.size and (ids.min() < 0 or ids.max() >= count):
        raise _out_of_range(ids, count, name, what)


def _checked_ids_cpu(
    out: np.ndarray, ids: np.ndarray, *, count: int, wide: bool, name: str, what: str
) -> None:
    if not compress.copy_ids(out, ids, count):
        raise _out_of_range(ids, count, name, what)


@op(cpu=_checked_ids_cpu, gpu="structure.checked_ids", strided=True)
def checked_ids(ids: Spec, *, count: int, wide: bool, name: str, what: str) -> Spec:
    """A private copy of ids that are all below `count`."""
    if ids.dtype.kind not in "iu" and 0 not in ids.shape:
        raise not_integers(name, ids.dtype)
    if ids.ndim != 1:
        raise ArgumentError(f"{name} must be 1-D, got shape {ids.shape}.")
    return Spec(ids.shape, INT64 if wide else INT32)


@op(cpu=compress.compress, gpu="structure.compress")
def compress_edges(keys: Spec, others: Spec, *, rows: int) -> tuple[Spec, Spec, Spec]:
    """Offsets, other ends and ids of the edges, grouped by their key and ascending within a group."""
    return Spec((rows + 1,), keys.dtype), Spec(keys.shape, keys.dtype), Spec(keys.shape, keys.dtype)


@compress_edges.cost
def _(keys: np.ndarray) -> Cost:
    return Cost(0, scratch=3 * keys.nbytes, split="chunks of edges, then buckets of rows")


def _degree_norm_cpu(out: np.ndarray, ptr: np.ndarray, *, root: bool, dtype: str) -> None:
    np.maximum(np.diff(ptr), 1, out=out, casting="unsafe")
    if root:
        np.sqrt(out, out=out)


@op(cpu=_degree_norm_cpu, gpu="structure.degree_norm")
def degree_norm(ptr: Spec, *, root: bool, dtype: str) -> Spec:
    """Each row's degree, at least 1, or its square root."""
    return Spec((ptr.shape[0] - 1,), np.dtype(dtype))


def _no_empty_rows_cpu(out: np.ndarray, ptr: np.ndarray, *, layer: str) -> None:
    empty = np.flatnonzero(ptr[1:] == ptr[:-1])
    if len(empty):
        raise ArgumentError(
            f"{layer}: node {empty[0]} has no in-edge ({len(empty)} in all), so it would receive nothing. "
            "Add loops with g = g.add_self_loop(), or pass allow_zero_in_degree=True."
        )
    out[:] = ptr


@op(cpu=_no_empty_rows_cpu, gpu="structure.no_empty_rows")
def no_empty_rows(ptr: Spec, *, layer: str) -> Spec:
    """The same offsets, if every row has an edge. A compiler keeps the check because kernels read them."""
    return Spec(ptr.shape, ptr.dtype)


def _warn_of_host() -> None:
    """In the name of the graph function or layer that the user called."""
    from nervure._device.ops import warn_of_host

    frame, name = inspect.currentframe(), ""
    while frame is not None:
        ours = frame.f_globals.get("__name__", "").startswith(
            ("nervure.graph", "nervure.nn._graph", "nervure.io")
        )
        if ours and frame.f_code.co_name[0] not in "_<" and "<" not in frame.f_code.co_qualname:
            name = frame.f_code.co_qualname if frame.f_code.co_name == "forward" else frame.f_code.co_name
        frame = frame.f_back
    warn_of_host(name or "this use of a graph's edges")


class Relation:
    def __init__(self, src: Array, dst: Array, num_src: int, num_dst: int) -> None:
        """`src` and `dst` must be checked, of one index dtype, and nobody else's to write: see `checked`."""
        self.device, self.num_src, self.num_dst = gpu_of(src), num_src, num_dst
        self.derived: dict[str, Any] = {}
        self._host: Relation | None = None
        if self.device is None:
            self.src, self.dst = self.ends = src, dst
        else:
            self.ends = bare(src), bare(dst)

    def __getattr__(self, name: str) -> Any:
        if name not in ("src", "dst"):
            raise AttributeError(name)
        _warn_of_host()
        return getattr(self.to(None), name)

    def _with_ends(self, src: Array, dst: Array) -> Relation:
        """The same relation, of the same class, on copies of its ends."""
        return Relation(src, dst, self.num_src, self.num_dst)

    def to(self, device: Any) -> Relation:
        """On a resolved device, with any lists that are built. On a GPU it remembers its twin on the host."""
        if device == self.device:
            return self
        if device is None and self._host is not None:
            return self._host
        new = self._with_ends(moved(self.ends[0], device), moved(self.ends[1], device))
        for side in [side for side in ("in", "out") if side in self.derived]:
            # A block's lists hold one of its ends.
            copies = {id(x): y for x, y in zip(self.ends, new.ends, strict=True)}
            new.derived[side] = tuple(
                copies[id(x)] if id(x) in copies else moved(x, device) for x in self.derived[side]
            )
        if device is None:
            self._host = new
        else:
            new._host = self if self.device is None else self._host
        return new

    @staticmethod
    def checked(bridge: Bridge, src: Array, dst: Array, num_src: int, num_dst: int) -> Relation:
        if bridge.NAME == "tensorflow":  # `hosted` functions cannot see into a graph
            src, dst = bridge.to_numpy(src), bridge.to_numpy(dst)
        if src.shape != dst.shape:
            raise ArgumentError(
                f"src has shape {tuple(src.shape)} but dst has {tuple(dst.shape)}. Give one of each per edge."
            )
        if (device := gpu_of(src)) != gpu_of(dst):
            raise DTypeError(f"src is on {src.device} but dst is on {dst.device}. Put them on one device.")
        wide = is_wide(num_src, num_dst, *src.shape)
        src = build(bridge, checked_ids, src, count=num_src, wide=wide, name="src", what="source nodes")
        dst = build(bridge, checked_ids, dst, count=num_dst, wide=wide, name="dst", what="destination nodes")
        relation = Relation(src, dst, num_src, num_dst)
        if device is not None and not tracing():
            from nervure._device import faults

            faults.settle()  # or a graph of other edges would outlive the error
        if bridge.NAME == "jax" and not isinstance(src, np.ndarray):
            # Made later, they might belong to an inner trace, such as a loop's. JAX drops those never read.
            relation.edges(bridge, by_dst=True, by_src=True)
        return relation

    @property
    def num_edges(self) -> int:
        return self.ends[0].shape[0]

    def reversed(self) -> Relation:
        flipped = Relation(self.ends[1], self.ends[0], self.num_dst, self.num_src)
        flipped.derived = {
            new: self.derived[old] for old, new in (("in", "out"), ("out", "in")) if old in self.derived
        }
        return flipped

    @eager
    def subset(self, eids: np.ndarray) -> Relation:
        """The listed edges, which the caller has checked, among the same nodes."""
        dtype = INT64 if is_wide(len(eids)) else self.src.dtype
        src, dst = (ids.take(eids).astype(dtype, copy=False) for ids in (self.src, self.dst))
        return Relation(src, dst, self.num_src, self.num_dst).to(self.device)

    def grouped(self, bridge: Bridge, side: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`lists`, on the host."""
        if self.device is None:
            return self.lists(bridge, side)
        _warn_of_host()
        return self.to(None).lists(bridge, side)

    def lists(self, bridge: Bridge, side: str) -> tuple[Array, Array, Array]:
        """(offsets, other ends, edge ids) of each node's "in" edges (CSC) or "out" edges (CSR)."""
        if side not in self.derived:
            ends = self.ends[::-1] if side == "in" else self.ends
            self.derived[side] = build(
                bridge, compress_edges, *ends, rows=self.num_dst if side == "in" else self.num_src
            )
        return self.derived[side]

    @eager
    def sorted_pairs(self, bridge: Bridge) -> tuple[np.ndarray, np.ndarray]:
        """The keys `source * num_dst + destination` in ascending order, and the edge id of each."""
        if self.device is not None:
            _warn_of_host()
            return self.to(None).sorted_pairs(bridge)
        if "pairs" not in self.derived:
            if self.num_src * self.num_dst >= 2**63:
                raise ArgumentError(
                    f"edges cannot be looked up by their ends among {self.num_src} nodes; the limit is 3e9."
                )
            _, sources, by_dst = self.grouped(bridge, "in")
            eids = build(bridge, compress_edges, sources, by_dst, rows=self.num_src)[1]
            self.derived["pairs"] = self.src[eids].astype(np.int64) * self.num_dst + self.dst[eids], eids
        return self.derived["pairs"]

    def _degree_offsets(self, bridge: Bridge, side: str) -> Array:
        return self.lists(bridge, side)[0]

    def norm(self, bridge: Bridge, side: str, like: Array, *, root: bool = False) -> Array:
        """The "in" or "out" degrees, at least 1, or their roots: float64 if `like` is, else float32."""
        dtype = "float64" if like.dtype.itemsize == 8 else "float32"
        key = f"{side} {dtype} {root}"
        if key in self.derived:
            return self.derived[key]
        norm = build(bridge, degree_norm, self._degree_offsets(bridge, side), root=root, dtype=dtype)
        if isinstance(norm, np.ndarray) or self.device is not None:  # a traced one may not outlive its trace
            self.derived[key] = norm
        return norm

    def require_in_edges(self, bridge: Bridge, layer: str) -> None:
        if "reached" not in self.derived:
            ptr, sources, eids = self.lists(bridge, "in")
            self.derived["in"] = build(bridge, no_empty_rows, ptr, layer=layer), sources, eids
            self.derived["reached"] = True

    def edges(
        self, bridge: Bridge, *, by_dst: bool, by_src: bool, src_norm: Array = None, dst_norm: Array = None
    ) -> Edges:
        if bridge is NUMPY and self.device is not None:
            raise DTypeError(
                f"the graph is on {self.device}, but the features are NumPy's. Use tensors there."
            )
        incoming: tuple[Array, Array, Array] = self.lists(bridge, "in") if by_dst else (None, None, None)
        outgoing: tuple[Array, Array, Array] = self.lists(bridge, "out") if by_src else (None, None, None)
        return Edges(*self.ends, *incoming, *outgoing, src_norm, dst_norm)

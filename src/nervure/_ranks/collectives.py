"""Collectives on NumPy arrays and PyTorch tensors. Gloo carries those in host memory, and NCCL the rest."""

import math
import pickle
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from nervure._ranks.job import Group, main_group, peers, rank, world_size
from nervure._runtime import memory
from nervure.errors import ArgumentError, DTypeError, NervureError

T = TypeVar("T")

_OPS = ("sum", "min", "max")
_REDUCIBLE = ("float64", "float32", "float16", "bfloat16", "int64", "int32", "int8", "uint8")

_NOTHING = np.empty(0, np.uint8)

_sent = 0
_sent_lock = threading.Lock()


def bytes_sent() -> int:
    """The payload that this rank has sent to others so far. A reduction is counted as a ring makes it."""
    return _sent


def _count(size: int) -> None:
    global _sent
    with _sent_lock:
        _sent += size


def _checked(caller: str, array: Any, written: bool) -> None:
    torch = sys.modules.get("torch")
    if isinstance(array, np.ndarray) and not array.dtype.hasobject:
        if written and not array.flags.writeable:
            raise ArgumentError(f"{caller} works in place, but the array is read-only. Pass a copy.")
    elif torch is None or not isinstance(array, torch.Tensor):
        raise DTypeError(
            f"{caller} takes a NumPy array of numbers or a PyTorch tensor, got {type(array).__name__}."
        )


def _flat(array: Any) -> Any:
    """The elements in order, without a copy if they lie so."""
    if isinstance(array, np.ndarray):
        return np.require(array, requirements=("C", "A", "W")).reshape(-1)
    return array.detach().contiguous().view(-1)


def _bytes(flat: Any) -> Any:
    """A tensor of the same memory. As bytes, every dtype can travel."""
    torch = sys.modules["torch"]
    if not len(flat):  # whose stride may be anything
        return torch.empty(0, dtype=torch.uint8, device=flat.device)
    if isinstance(flat, np.ndarray):
        return torch.from_numpy(flat.view(np.uint8))
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8)


def _copy_back(array: Any, flat: Any) -> Any:
    if isinstance(array, np.ndarray):
        if not array.flags.carray:
            array[...] = flat.reshape(array.shape)
    elif not array.is_contiguous():
        array.detach().copy_(flat.view(array.shape))
    return array


def start_all_reduce(array: Any, op: str = "sum", group: Group = None) -> Callable[[], Any]:
    """Begin `all_reduce` on the transport's threads. The result, when called, waits and gives the array."""
    _checked("all_reduce", array, written=True)
    if op not in _OPS:
        raise ArgumentError(f"all_reduce: op must be 'sum', 'min' or 'max', got {op!r}.")
    if (dtype := str(array.dtype).removeprefix("torch.")) not in _REDUCIBLE:
        raise DTypeError(f"all_reduce: the dtype must be one of {', '.join(_REDUCIBLE)}; got {dtype}.")
    if (group := group or main_group()) is None or not math.prod(array.shape):
        return lambda: array
    torch, flat = sys.modules["torch"], _flat(array)
    tensor = _bytes(flat).view(getattr(torch, dtype))
    _count(2 * tensor.nbytes * (group.size() - 1) // group.size())
    with peers("all_reduce"):
        how = getattr(torch.distributed.ReduceOp, op.upper())
        work = torch.distributed.all_reduce(tensor, how, group, async_op=True)

    def finish() -> Any:
        with peers("all_reduce"):
            work.wait()
        return _copy_back(array, flat)

    return finish


def all_reduce(array: Any, op: str = "sum", group: Group = None) -> Any:
    """Replace `array` by the "sum", "min" or "max" of every rank's, element by element, and return it."""
    return start_all_reduce(array, op, group)()


def barrier(group: Group = None) -> None:
    """Wait until every rank is here."""
    all_reduce(np.zeros(1, np.uint8), group=group)


def broadcast(array: Any, root: int = 0, group: Group = None) -> Any:
    """Overwrite `array` with that of the rank `root`, which has the same shape and dtype, and return it."""
    if not 0 <= root < world_size():
        raise ArgumentError(f"broadcast: root must be a rank, from 0 to {world_size() - 1}, got {root}.")
    _checked("broadcast", array, written=rank() != root)
    if (group := group or main_group()) is None or not math.prod(array.shape):
        return array
    flat = _flat(array)
    with peers("broadcast"):
        sys.modules["torch"].distributed.broadcast(_bytes(flat), root, group)
    if rank() != root:
        return _copy_back(array, flat)
    _count(flat.nbytes * (group.size() - 1))
    return array


def _counts(name: str, counts: Sequence[int] | np.ndarray) -> np.ndarray:
    found = np.asarray(counts)
    if found.shape != (world_size(),) or found.dtype.kind not in "iu" or (found < 0).any():
        raise ArgumentError(
            f"all_to_all: {name} must be a count for each of the {world_size()} ranks, got {counts!r}."
        )
    return found.astype(np.int64)


def all_to_all(
    array: Any,
    send_counts: Sequence[int] | np.ndarray,
    receive_counts: Sequence[int] | np.ndarray | None = None,
    group: Group = None,
) -> tuple[Any, np.ndarray]:
    """Deal out the rows of `array` (N, ...): the first `send_counts[0]` to rank 0, the next to rank 1, ...

    Returns the rows received, in the order of their senders, and how many each sent. Giving those counts as
    `receive_counts`, on every rank or on none, saves a round trip.
    """
    _checked("all_to_all", array, written=False)
    sent = _counts("send_counts", send_counts)
    if not array.ndim or sent.sum() != len(array):
        raise ArgumentError(
            f"all_to_all: send_counts add up to {sent.sum()} rows, but the shape is {tuple(array.shape)}."
        )
    if (group := group or main_group()) is None:
        return array, sent
    if receive_counts is None:
        ones = np.ones_like(sent)
        receive_counts = all_to_all(sent, ones, ones, group)[0]
    received = _counts("receive_counts", receive_counts)
    shape = (int(received.sum()), *array.shape[1:])
    out = memory.empty(shape, array.dtype) if isinstance(array, np.ndarray) else array.new_empty(shape)
    row = math.prod(shape[1:]) * array.itemsize
    _count(int(sent.sum() - sent[rank()]) * row)
    with peers("all_to_all"):
        sys.modules["torch"].distributed.all_to_all_single(
            _bytes(_flat(out)), _bytes(_flat(array)), (received * row).tolist(), (sent * row).tolist(), group
        )
    return out, received


def _pickled(value: Any) -> np.ndarray:
    return np.frombuffer(bytearray(pickle.dumps(value, pickle.HIGHEST_PROTOCOL)), np.uint8)


def _delivered(parcels: Sequence[np.ndarray], group: Group) -> list[Any]:
    """The values that this rank receives when each sends a pickle, or an empty array, to every rank."""
    rows, counts = all_to_all(np.concatenate(parcels), [*map(len, parcels)], group=group)
    return [pickle.loads(part.data) for part in np.split(rows, counts.cumsum()[:-1]) if len(part)]


def all_gather(value: Any, group: Group = None) -> list[Any]:
    """Every rank's `value`, in the order of the ranks. Values travel pickled."""
    return [value] if world_size() == 1 else _delivered([_pickled(value)] * world_size(), group)


def gather(value: Any, group: Group = None) -> list[Any]:
    """As `all_gather` on rank 0. The others receive nothing, and get an empty list."""
    return (
        [value]
        if world_size() == 1
        else _delivered([_pickled(value), *[_NOTHING] * (world_size() - 1)], group)
    )


def scatter(values: Sequence[T]) -> T:
    """This rank's item of rank 0's `values`. Those of the others are not read."""
    if world_size() == 1:
        return values[0]
    return _delivered([_NOTHING] * world_size() if rank() else [*map(_pickled, values)], None)[0]


def from_first(action: Callable[[], T]) -> T:
    """What `action()` gives on rank 0, which alone calls it. An error of ours is raised on every rank."""
    if world_size() == 1:
        return action()
    outcome: Any = None
    if rank() == 0:
        try:
            outcome = action()
        except NervureError as error:
            outcome = error
    data = _NOTHING if rank() else _pickled(outcome)
    size = broadcast(np.array(len(data))).item()
    data = broadcast(np.empty(size, np.uint8) if rank() else data)
    outcome = pickle.loads(data.data) if rank() else outcome
    if isinstance(outcome, NervureError):
        raise outcome
    return outcome

"""A shuffling loader whose order depends on its seed and the epoch alone."""

import math
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from numbers import Integral
from typing import Any

import numpy as np

from nervure._device import resolve
from nervure._frameworks import owner
from nervure._frameworks.transfer import courier, transferred
from nervure._runtime.precision import BFLOAT16
from nervure._runtime.random import generator
from nervure.errors import ArgumentError, DTypeError

_THREAD = "nervure-loader"
_INLINE_BYTES = 1 << 20  # a smaller gather from memory is quicker than handing it to a thread


class DataLoader:
    """Cuts `dataset` into batches. Each iteration is one epoch, in a new order if `shuffle` is set.

    `dataset` is an array (N, ...), a tuple of them, or anything with `len` and `[i]`, whose items
    `collate_fn` joins; by default arrays and numbers are stacked, inside tuples and dicts too. Up to
    `prefetch` batches are read ahead on a thread. `transform(batch)` runs on the caller's thread, so it may
    draw random numbers.
    With a GPU as `device`, batches are copied there through pinned memory: by that thread, ahead of their
    use, or else after `transform`. NumPy's arrays arrive as PyTorch's, which the built-in engine takes too.
    Without a `seed`, one is drawn now from the generator that `nervure.manual_seed` seeds.

    On several ranks, `fit` reads only each rank's rows of a batch. Set the attribute `sharded` to True if
    `dataset` is this rank's own part of the data.
    """

    sharded = False

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        drop_last: bool = False,
        prefetch: int = 2,
        transform: Callable[[Any], Any] | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        seed: int | None = None,
        device: Any = None,
    ) -> None:
        for name, value, least in (
            ("batch_size", batch_size, 1),
            ("prefetch", prefetch, 0),
            ("seed", seed or 0, 0),
        ):
            if not isinstance(value, Integral) or value < least:
                raise ArgumentError(
                    f"DataLoader: {name} must be an integer of {least} or more, got {value!r}."
                )
        if isinstance(dataset, Mapping | str) or not (
            hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
        ):
            raise DTypeError(
                "DataLoader: dataset must be a tuple of arrays, or have len() and [i], "
                f"got {type(dataset).__name__}."
            )
        self._columns = _columns(dataset)
        if self._columns and collate_fn is not None:
            raise ArgumentError(
                "DataLoader: arrays are gathered whole, not item by item. Pass transform, not collate_fn."
            )
        self.dataset, self.batch_size, self.shuffle = dataset, int(batch_size), shuffle
        self.drop_last, self.prefetch = drop_last, prefetch
        self.transform, self.collate_fn = transform, collate_fn or _stack
        self._seed = int(generator().integers(2**63) if seed is None and shuffle else seed or 0)
        self._epoch, self.device = 0, resolve("DataLoader", device)

    @property
    def _items(self) -> int:
        return len(self._columns[0] if self._columns else self.dataset)

    def __len__(self) -> int:
        return (self._items + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size

    def __iter__(self) -> Iterator[Any]:
        return self._load(self._picks())

    def state_dict(self) -> dict[str, int]:
        """All that decides the order of the next epoch."""
        return {"seed": self._seed, "epoch": self._epoch}

    def load_state_dict(self, state_dict: Mapping[str, int]) -> None:
        """Continue from a `state_dict()`."""
        self._seed, self._epoch = state_dict["seed"], state_dict["epoch"]

    def _picks(self) -> Iterator[np.ndarray]:
        """The rows of each batch of the next epoch. `fit` may leave some out before it calls `_load`."""
        size, count = self.batch_size, self._items
        order = (
            np.random.default_rng([self._seed, self._epoch]).permutation(count)
            if self.shuffle
            else np.arange(count)
        )
        self._epoch += 1
        return (order[number * size : (number + 1) * size] for number in range(len(self)))

    def _load(self, picks: Iterable[np.ndarray]) -> Iterator[Any]:
        deliver = None if self.device is None or self.transform is not None else courier(self.device)
        read = self._read if deliver is None else lambda rows: deliver(self._read(rows))
        return self._transformed(self._ahead(read, picks) if self._is_slow() else (read(x) for x in picks))

    def _is_slow(self) -> bool:
        if not self._columns or any(isinstance(column, np.memmap) for column in self._columns):
            return self.prefetch > 0
        numbers = sum(math.prod(column.shape[1:]) for column in self._columns) * min(
            self.batch_size, self._items
        )
        return self.prefetch > 0 and 4 * numbers > _INLINE_BYTES

    def _transformed(self, batches: Generator[Any, None, None]) -> Iterator[Any]:
        with closing(batches):
            for batch in batches:
                yield batch if self.transform is None else transferred(self.transform(batch), self.device)

    def _read(self, rows: np.ndarray) -> Any:
        if not self._columns:
            return self.collate_fn([self.dataset[row] for row in rows.tolist()])
        batch = tuple(column[rows] for column in self._columns)
        return batch if isinstance(self.dataset, tuple) else batch[0]

    def _ahead(
        self, read: Callable[[np.ndarray], Any], picks: Iterable[np.ndarray]
    ) -> Generator[Any, None, None]:
        pool = ThreadPoolExecutor(1, _THREAD)
        pending: deque[Future[Any]] = deque()
        try:
            for rows in picks:
                pending.append(pool.submit(read, rows))
                if len(pending) > self.prefetch:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            # Waiting keeps two epochs out of the data set at once, but the worker may be the one here.
            pool.shutdown(wait=not threading.current_thread().name.startswith(_THREAD), cancel_futures=True)


def _columns(dataset: Any) -> tuple[Any, ...]:
    """The arrays whose rows are the items, or nothing for a data set that is read item by item."""
    columns = dataset if isinstance(dataset, tuple) else (dataset,)
    if not any(owner(column) for column in columns):
        return ()
    if not all(owner(column) for column in columns):
        kinds = ", ".join(type(column).__name__ for column in columns)
        raise DTypeError(
            f"DataLoader: a tuple must hold arrays alone, got ({kinds}). Convert with np.asarray."
        )
    if any(column.ndim == 0 or len(column) != len(columns[0]) for column in columns):
        shapes = ", ".join(str(tuple(column.shape)) for column in columns)
        raise ArgumentError(f"DataLoader: the arrays must have the same number of rows, got shapes {shapes}.")
    return columns


def _stack(items: list[Any]) -> Any:
    first = items[0]
    if isinstance(first, Mapping):
        return {key: _stack([item[key] for item in items]) for key in first}
    if isinstance(first, tuple | list):
        if len(lengths := {len(item) for item in items}) > 1:
            raise ArgumentError(f"DataLoader: items have the lengths {sorted(lengths)}. Pass a collate_fn.")
        return tuple(_stack(list(column)) for column in zip(*items, strict=True))
    if isinstance(first, int | float | np.number | np.bool_ | BFLOAT16.type):
        return np.asarray(items)
    if (bridge := owner(first)) is None:
        return items
    if len(shapes := {tuple(item.shape) for item in items}) > 1:
        raise ArgumentError(
            f"DataLoader: cannot stack items of shapes {sorted(shapes)[:3]}. Pass a collate_fn."
        )
    return bridge.namespace.stack(items)

"""The time that each op takes, and the rate that it achieves."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import NamedTuple

from nervure._profiling._plan import steps
from nervure._profiling._scope import scope
from nervure._profiling._table import render, scaled
from nervure._watch import Call


class Row(NamedTuple):
    """The totals of one op in one direction. `operations` is None if no call declared a count."""

    name: str
    backward: bool
    calls: int
    seconds: float
    operations: int | None
    bytes: int

    @property
    def operations_per_second(self) -> float | None:
        return self.operations / self.seconds if self.operations and self.seconds else None

    @property
    def bytes_per_second(self) -> float | None:
        return self.bytes / self.seconds if self.bytes and self.seconds else None


class Profile:
    """What `profile` gathers. `seconds` is the time of the whole block, and is set when that ends."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._rows: dict[tuple[str, bool], Row] = {}

    @property
    def rows(self) -> list[Row]:
        """One row for each op and direction, the slowest first."""
        return sorted(self._rows.values(), key=lambda row: -row.seconds)

    def _add(self, call: Call) -> None:
        key, done = (call.name, call.backward), list(steps(call))
        row = self._rows.get(key) or Row(*key, 0, 0.0, None, 0)
        counts = [
            count for count in (row.operations, *(step.operations for step in done)) if count is not None
        ]
        moved = row.bytes + sum(step.bytes for step in done)
        self._rows[key] = Row(
            *key, row.calls + 1, row.seconds + call.seconds, sum(counts) if counts else None, moved
        )

    def __repr__(self) -> str:
        rows = self.rows
        inside = sum(row.seconds for row in rows)
        whole = max(self.seconds, inside) or 1.0

        def spent(seconds: float) -> tuple[str, str]:
            return f"{seconds * 1e3:.3f} ms", f"{seconds / whole:.1%}"

        def rate(value: float | None, unit: str) -> str:
            return "" if value is None else scaled(value, unit)

        lines = [
            (
                row.name, "backward" if row.backward else "forward", str(row.calls), *spent(row.seconds),
                rate(row.operations_per_second, "FLOP/s"), rate(row.bytes_per_second, "B/s"),
            )
            for row in rows
        ]  # fmt: skip
        if self.seconds:
            lines.append(("outside ops", "", "", *spent(self.seconds - inside), "", ""))
        return render(("Op", "Pass", "Calls", "Time", "Share", "Arithmetic", "Memory"), range(2, 7), lines)


@contextmanager
def profile() -> Iterator[Profile]:
    """Time every op that this thread runs in a `with` block, forward and backward, in any framework.

    Run the code once beforehand: an op's first call includes compiling or loading its kernels.
    """
    result, start = Profile(), perf_counter()
    try:
        with scope(None, result._add):
            yield result
    finally:
        result.seconds = perf_counter() - start

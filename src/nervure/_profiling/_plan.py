"""How each op of one call is carried out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from nervure._profiling._scope import checked_limit, scope
from nervure._profiling._table import render, scaled
from nervure._watch import Call
from nervure.errors import DTypeError


class Step(NamedTuple):
    name: str
    backward: bool
    shapes: tuple[tuple[int, ...], ...]
    operations: int | None
    bytes: int
    scratch: int | None
    tiles: str
    split: str


def steps(call: Call, backward: bool = False) -> Iterator[Step]:
    """The call itself if it has a cost, else the calls that it is made of."""
    if call.cost is None:
        for part in call.parts:
            yield from steps(part, backward or call.backward)
    else:
        operations, moved, *rest = call.cost
        yield Step(call.name, backward, call.shapes, operations, moved or 0, *rest)  # type: ignore[arg-type]


@dataclass(frozen=True, repr=False)
class Plan:
    """`steps` has one entry for each op, in order. The totals leave out figures that are not known.

    Plans can be copied, pickled and compared. They sort by operations, then bytes, then scratch.
    """

    operations: int
    bytes: int
    scratch: int  # the most that one step takes
    steps: tuple[Step, ...]

    def __lt__(self, other: "Plan") -> bool:
        return (self.operations, self.bytes, self.scratch) < (other.operations, other.bytes, other.scratch)

    def __repr__(self) -> str:
        total = Step("Total", False, (), self.operations, self.bytes, self.scratch, "", "")
        rows = (
            (
                step.name + " (in backward)" * step.backward,
                ", ".join("x".join(map(str, shape)) or "scalar" for shape in step.shapes),
                scaled(step.operations, ""),
                scaled(step.bytes, "B"),
                scaled(step.scratch, "B"),
                step.tiles,
                step.split,
            )
            for step in (*self.steps, *[total] * (len(self.steps) != 1))
        )
        return render(("Op", "Inputs", "Operations", "Bytes", "Scratch", "Tiles", "Split"), range(2, 5), rows)


def plan(function: Callable[..., Any], /, *args: Any, memory_limit: int | None = None, **kwargs: Any) -> Plan:
    """Run `function(*args, **kwargs)` once, and return the plan of each op that it ran.

    `function` is an op, a layer, a model or a whole training step. `memory_limit` is in bytes, and acts as
    `nervure.memory_limit` does.
    """
    if not callable(function):
        raise DTypeError(f"plan: function must be callable, got {type(function).__name__}. Write plan(f, x).")
    found: list[Step] = []
    with scope(checked_limit(memory_limit), lambda call: found.extend(steps(call))):
        function(*args, **kwargs)
    return Plan(
        sum(step.operations or 0 for step in found),
        sum(step.bytes for step in found),
        max((step.scratch or 0 for step in found), default=0),
        tuple(found),
    )

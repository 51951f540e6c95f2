"""Built-in message and reduce functions for `update_all` and `apply_edges`, with DGL's names.

`copy_u`, `copy_e` and `{u,v,e}_{add,sub,mul,div,dot}_{u,v,e}` make a message from the features of an edge's
source, destination or own row. `sum`, `mean`, `max` and `min` reduce it. Any pair runs as one kernel.
"""

from collections.abc import Callable as _Callable
from itertools import permutations as _permutations
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from nervure.graph._functions import Message as _Message
from nervure.graph._functions import Reducer as _Reducer
from nervure.graph._generalised import BINARY as _BINARY
from nervure.graph._generalised import REDUCERS as _REDUCERS

__all__ = ["copy_e", "copy_u"]


def copy_u(u: str, out: str) -> _Message:
    """The message `out` is the source's feature `u`."""
    return _Message("copy", "u", (u,), out)


def copy_e(e: str, out: str) -> _Message:
    """The message `out` is the edge's feature `e`."""
    return _Message("copy", "e", (e,), out)


def _publish(name: str, function: _Callable[..., _Any], doc: str) -> None:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    globals()[name] = function
    __all__.append(name)


def _define_message(operator: str, lhs: str, rhs: str) -> None:
    def message(lhs_field: str, rhs_field: str, out: str) -> _Message:
        return _Message(operator, lhs + rhs, (lhs_field, rhs_field), out)

    _publish(
        f"{lhs}_{operator}_{rhs}",
        message,
        f"The message `out` is `{operator}(lhs_field[{lhs}], rhs_field[{rhs}])`.",
    )


def _define_reducer(name: str) -> None:
    def reducer(msg: str, out: str) -> _Reducer:
        return _Reducer(name, msg, out)

    _publish(
        name, reducer, f"The node feature `out` is the {name} of the messages `msg`, or 0 if none arrives."
    )


for _pair in _permutations("uve", 2):
    for _operator in (*_BINARY, "dot"):
        _define_message(_operator, *_pair)
for _name in _REDUCERS:
    _define_reducer(_name)

if _TYPE_CHECKING:

    def __getattr__(name: str) -> _Any: ...

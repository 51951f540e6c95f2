"""Kernels on graphs, with DGL's names: `gspmm`, `gsddmm`, their named forms, softmax, segments and attention.

Each takes NumPy arrays, `Tensor`s or PyTorch tensors of floats, and has derivatives of every order.
"""

from itertools import permutations as _permutations
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from nervure.graph._arguments import relation_of as _relation_of
from nervure.graph._attention import dot_attention, gat_attention, gatv2_attention
from nervure.graph._generalised import BINARY as _BINARY
from nervure.graph._generalised import REDUCERS as _REDUCERS
from nervure.graph._generalised import gsddmm, gspmm
from nervure.graph._generalised import send as _send
from nervure.graph._segments import gather_mm, segment_mm, segment_reduce, segment_softmax
from nervure.graph._softmax import edge_softmax

__all__ = [
    "dot_attention",
    "edge_softmax",
    "gat_attention",
    "gather_mm",
    "gatv2_attention",
    "gsddmm",
    "gspmm",
    "segment_mm",
    "segment_reduce",
    "segment_softmax",
]


def _define(operator: str, targets: str, reducer: str | None = None) -> None:
    name = f"copy_{targets}" if operator == "copy" else f"{targets[0]}_{operator}_{targets[1]}"
    name += f"_{reducer}" if reducer else ""

    def unary(g: _Any, x: _Any) -> _Any:
        return _send(name, _relation_of(name, g), operator, x, None, targets, reducer, names=("x", "y"))

    def binary(g: _Any, x: _Any, y: _Any) -> _Any:
        return _send(name, _relation_of(name, g), operator, x, y, targets, reducer, names=("x", "y"))

    function = unary if operator == "copy" else binary
    message = f"x[{targets}]" if operator == "copy" else f"{operator}(x[{targets[0]}], y[{targets[1]}])"
    function.__name__ = function.__qualname__ = name
    function.__doc__ = (
        f"The {reducer} of `{message}` over the in-edges of each node: see `gspmm`."
        if reducer
        else f"`{message}` for each edge `e`, from `u` to `v`: see `gsddmm`."
    )
    globals()[name] = function
    __all__.append(name)


for _reducer in _REDUCERS:
    _define("copy", "u", _reducer)
    _define("copy", "e", _reducer)
    for _operator in _BINARY:
        _define(_operator, "ue", _reducer)
for _pair in _permutations("uve", 2):
    for _operator in (*_BINARY, "dot"):
        _define(_operator, "".join(_pair))
_define("copy", "u")
_define("copy", "v")

if _TYPE_CHECKING:

    def __getattr__(name: str) -> _Any: ...

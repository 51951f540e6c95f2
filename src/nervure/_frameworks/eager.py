"""Code that `torch.compile` must run as it is written."""

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def compiling() -> bool:
    """Whether `torch.compile` is tracing the caller, and so takes even NumPy arrays for variables."""
    return sys.modules.get("torch") is not None and bool(sys.modules["torch"].compiler.is_dynamo_compiling())


def eager(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Keep `function`, and all that it calls, out of compiled graphs, without importing PyTorch."""
    shielded = None

    @functools.wraps(function)
    def call(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        nonlocal shielded
        # Asking `tracing()` is not enough: after a graph break, the compiler may pass over this frame,
        # which holds no tensor, and still take up the frames below it.
        if "torch._dynamo" not in sys.modules:
            return function(*arguments, **options)
        if shielded is None:
            shielded = sys.modules["torch"].compiler.disable(function)
        return shielded(*arguments, **options)

    return call

"""Functions that TensorFlow runs as one step on the host.

Its tensors have few methods, and in a graph no sizes. So a public function is not traced there: it runs
whole, on the built-in engine, when the sizes are real.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, overload

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Function = TypeVar("_Function", bound=Callable[..., Any])
_CONTAINERS = tuple, list, dict
_tensor_types: dict[type, bool] = {}


@overload
def hosted(function: Callable[_Arguments, _Result], /) -> Callable[_Arguments, _Result]: ...
@overload
def hosted(
    *, describe: Callable[..., Any] | None = None, updates: Callable[[dict], tuple[str, ...]] | None = None
) -> Callable[[_Function], _Function]: ...
def hosted(function: Any = None, /, *, describe: Any = None, updates: Any = None) -> Any:
    """Let `function` take TensorFlow tensors, alone or in tuples, lists and dicts, and return them.

    In a graph it is first run on `abstract.Abstract` arrays, for the shapes of its results. If it must read
    values to get there, `describe` takes the same arguments and does that instead. From the
    arguments by name, `updates` tells those that it will write to. If it has a parameter `seed` that is None,
    TensorFlow draws one.
    """
    if function is None:
        return functools.partial(hosted, describe=describe, updates=updates)

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if "tensorflow" in sys.modules and not tracing():
            given = (*arguments, *options.values())
            if _holds(is_tensor_type, given):
                from nervure._frameworks import tensorflow

                return tensorflow.host(function, describe or function, updates, arguments, options)
            if describe is not None and _holds(_is_abstract_type, given):
                return describe(*arguments, **options)
        return function(*arguments, **options)

    call.autograph_info__ = None  # type: ignore[attr-defined]  # so that `tf.function` does not rewrite it
    return call


def tracing() -> bool:
    """Whether `torch.compile` or `torch.export` is recording the caller instead of running it."""
    return sys.modules.get("torch") is not None and bool(sys.modules["torch"].compiler.is_compiling())


def is_tensor_type(kind: type) -> bool:
    """Whether TensorFlow converts this class to a dense tensor. A Keras variable does it by the protocol."""
    if kind not in _tensor_types:
        tf = sys.modules.get("tensorflow")
        keras = kind.__module__.startswith("keras.") and hasattr(kind, "__tf_tensor__")
        _tensor_types[kind] = keras or (
            tf is not None and issubclass(kind, (tf.Tensor, tf.Variable, tf.IndexedSlices))
        )
    return _tensor_types[kind]


def _is_abstract_type(kind: type) -> bool:
    return kind.__name__ == "Abstract" and kind.__module__ == f"{__package__}.abstract"


def _holds(wanted: Callable[[type], bool], values: Any) -> bool:
    for value in values:
        if isinstance(value, _CONTAINERS):
            if _holds(wanted, value.values() if isinstance(value, dict) else value):
                return True
        elif wanted(type(value)):
            return True
    return False

"""`dgl.utils`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nervure._runtime.threads import get_num_threads, set_num_threads
from nervure.errors import ArgumentError

__all__ = ["apply_each", "check_eq_shape", "expand_as_pair", "get_num_threads", "set_num_threads"]


def apply_each(data: Any, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`fn(x, *args, **kwargs)` for each value of a dict or a list, or else for `data` itself."""
    if isinstance(data, Mapping):
        return {key: fn(x, *args, **kwargs) for key, x in data.items()}
    if isinstance(data, Sequence) and not isinstance(data, str):
        return [fn(x, *args, **kwargs) for x in data]
    return fn(data, *args, **kwargs)


def expand_as_pair(input_: Any, g: Any = None) -> tuple[Any, Any]:
    """A (source, destination) pair. On a block `g`, the destinations are the first rows of the sources."""
    if isinstance(input_, tuple):
        return input_
    if g is None or not g.is_block:
        return input_, input_
    if isinstance(input_, Mapping):
        return input_, {ntype: x[: g.num_dst_nodes(ntype)] for ntype, x in input_.items()}
    return input_, input_[: g.num_dst_nodes()]


def check_eq_shape(input_: Any) -> None:
    """Raise unless the two of a (source, destination) pair differ in their rows alone."""
    src, dst = (tuple(x.shape) for x in expand_as_pair(input_))
    if src[1:] != dst[1:]:
        raise ArgumentError(f"the sources' features have shape {src}, but the destinations' have {dst}.")

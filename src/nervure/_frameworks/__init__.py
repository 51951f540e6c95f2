"""One small bridge for each framework, and the choice among them. A bridge knows no op."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, Protocol, cast

import numpy as np

from nervure._frameworks import numpy as _numpy
from nervure._op import Array, Op
from nervure._runtime.team import Team
from nervure.errors import ArgumentError, DTypeError, MissingExtraError


class Bridge(Protocol):
    NAME: str
    TEAM: Team | None  # the framework's own threads, if kernels can run on them
    namespace: ModuleType

    def run(self, op: Op, arrays: Sequence[Any], attributes: dict[str, Any]) -> Any:
        """Run an op on this framework's arrays, NumPy constants and bundles, and record its gradient."""

    def needs_grad(self, array: Array) -> bool:
        """Whether an op on `array` would be recorded."""

    def from_numpy(self, array: Array) -> Array:
        """A NumPy array as one of this framework, without a copy. Anything else is returned as it is."""

    def to_numpy(self, array: Array) -> np.ndarray:
        """The same memory, cut off from any gradient."""

    def assign(self, target: Array, result: Array) -> None:
        """Give `target` the values and the history of `result`, a new array of the same shape and dtype."""

    def enable_grad(self) -> AbstractContextManager[Any]:
        """A block in which ops are recorded, even inside a backward pass."""

    def seed(self) -> Array:
        """One int64 from the framework's generator: the key of a random op."""

    def grad(
        self, outputs: Sequence[Array], inputs: Sequence[Array], grads: Sequence[Array]
    ) -> Sequence[Array]:
        """A vector-Jacobian product that can itself be differentiated. None for an unused input."""


NUMPY = cast(Bridge, _numpy)
_by_type: dict[type, Bridge] = {}


def tracing() -> bool:
    """Whether `torch.compile` or `torch.export` is recording the caller instead of running it."""
    return sys.modules.get("torch") is not None and bool(sys.modules["torch"].compiler.is_compiling())


def named(name: str) -> Bridge:
    """The bridge of a framework, which is imported only now."""
    if name == "numpy":
        return NUMPY
    if name == "nervure":
        import nervure._frameworks.builtin as builtin

        return cast(Bridge, builtin)
    if name == "torch":
        try:
            import nervure._frameworks.torch as torch
        except ModuleNotFoundError as error:
            if error.name != "torch":
                raise
            raise MissingExtraError(
                'this needs PyTorch. Install it with: pip install "nervure[torch]"'
            ) from None
        return cast(Bridge, torch)
    raise ArgumentError(f"framework must be 'numpy', 'nervure' or 'torch', got {name!r}.")


def owner(array: object) -> Bridge | None:
    """The bridge of the framework that `array` belongs to, or None if it is not an array."""
    if isinstance(array, np.ndarray):
        return NUMPY
    if sys.modules.get("torch") is not None and isinstance(array, sys.modules["torch"].Tensor):
        return named("torch")
    if "nervure._autograd" in sys.modules and isinstance(array, sys.modules["nervure._autograd"].Tensor):
        return named("nervure")
    return None


def bridge_of(caller: str, **arrays: object) -> Bridge:
    """The bridge for a call with these arguments. NumPy arrays, and None but as `input`, go with any."""
    if tracing():
        return named("torch")
    chosen, first = NUMPY, ""
    for name, array in arrays.items():
        kind = type(array)
        if kind is np.ndarray or (array is None and name != "input"):
            continue
        bridge = _by_type.get(kind) or owner(array)
        if bridge is None:
            raise DTypeError(
                f"{caller}: {name} must be a NumPy array, a Tensor or a PyTorch tensor, got {kind.__name__}."
            )
        _by_type[kind] = bridge
        if chosen is NUMPY:
            chosen, first = bridge, name
        elif bridge is not chosen and bridge is not NUMPY:
            raise DTypeError(
                f"{caller}: {first} is a {chosen.NAME} tensor but {name} is a {bridge.NAME} one. "
                "Use one framework."
            )
    return chosen


def apply(op: Op, *arrays: Any, **attributes: Any) -> Any:
    """Run `op` in the framework of its arrays. Every attribute must be given."""
    loose = {
        name: array for name, array in zip(op.inputs, arrays, strict=True) if not isinstance(array, tuple)
    }
    return bridge_of(op.name, **loose).run(op, arrays, attributes)


def differentiate(
    function: Callable[..., Array], inputs: Sequence[Array], grad: Array, needs: Sequence[bool]
) -> list[Array]:
    """The gradients of `function(*inputs)`, built from recorded ops.

    A fused backward kernel has no derivative. When its gradient is itself being differentiated, its rule
    calls this on the same op written in other ops.
    """
    bridge = bridge_of("backward", grad=grad)
    nested = any(
        map(bridge.needs_grad, (grad, *inputs))
    )  # false in a first-order pass, which records nothing
    with bridge.enable_grad():
        # Fresh aliases keep the derivatives partial when one input was computed from another.
        aliases = [
            x if not need else x.reshape(x.shape) if nested else x.detach().requires_grad_()
            for x, need in zip(inputs, needs, strict=True)
        ]
        wanted = [x for x, need in zip(aliases, needs, strict=True) if need]
        found = bridge.grad([function(*aliases)], wanted, [grad])
    results = iter(x if nested or x is None else x.detach() for x in found)
    return [next(results) if need else None for need in needs]

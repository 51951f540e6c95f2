"""One small bridge for each framework, and the choice among them. A bridge knows no op."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, Protocol, cast

import numpy as np

from nervure._device import is_resident
from nervure._frameworks import numpy as _numpy
from nervure._frameworks.hosted import is_tensor_type
from nervure._frameworks.hosted import tracing as tracing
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
        """The same memory, or a GPU's copied, cut off from any gradient. It raises for a traced array."""

    def detach(self, array: Array) -> Array:
        """The same array of this framework, cut off from any gradient."""

    def constant(self, array: Array) -> Array:
        """For an input that gets no gradient: `to_numpy` if the host knows its values, else `detach`."""

    def assign(self, target: Array, result: Array) -> None:
        """Give `target` the values and the history of `result`, a new array of the same shape and dtype."""

    def enable_grad(self) -> AbstractContextManager[Any]:
        """A block in which ops are recorded, even inside a backward pass."""

    def seed(self) -> Array:
        """One int64 from the framework's generator: the key of a random op."""

    def grad(
        self, outputs: Sequence[Array], inputs: Sequence[Array], grads: Sequence[Array]
    ) -> Sequence[Array]:
        """A vector-Jacobian product that can itself be differentiated. None for an unused input.

        Only the engines that backward rules run on have it: the built-in one and PyTorch.
        """


NUMPY = cast(Bridge, _numpy)
_by_type: dict[type, Bridge] = {}
_TITLES = {"torch": "PyTorch", "tensorflow": "TensorFlow", "jax": "JAX"}


def require(name: str, feature: str = "this") -> None:
    if sys.modules.get(name) is None and (name in sys.modules or find_spec(name) is None):
        raise MissingExtraError(
            f'{feature} needs {_TITLES[name]}. Install it with: pip install "nervure[{name}]"'
        )


def named(name: str) -> Bridge:
    """The bridge of a framework, which is imported only now."""
    if name == "numpy":
        return NUMPY
    if name == "nervure":
        import nervure._frameworks.builtin as builtin

        return cast(Bridge, builtin)
    if name not in _TITLES:
        raise ArgumentError(
            f"framework must be 'numpy', 'nervure', 'torch', 'tensorflow' or 'jax', got {name!r}."
        )
    require(name)
    if name == "torch":
        import nervure._frameworks.torch as torch  # a statement, which `torch.compile` can trace

        return cast(Bridge, torch)
    return cast(Bridge, import_module(f"{__name__}.{name}"))


def _is_instance(array: object, module: str, kind: str) -> bool:
    return sys.modules.get(module) is not None and isinstance(array, getattr(sys.modules[module], kind))


def owner(array: object) -> Bridge | None:
    """The bridge of the framework that `array` belongs to, or None if it is not an array."""
    if isinstance(array, np.ndarray):
        return NUMPY
    if _is_instance(array, "torch", "Tensor"):
        return named("torch")
    if _is_instance(array, "nervure._autograd", "Tensor"):
        return named("nervure")
    if tracing():
        return None
    if _is_instance(array, "jax", "Array"):
        return named("jax")
    if _is_instance(array, f"{__name__}.abstract", "Abstract"):
        return cast(Bridge, sys.modules[f"{__name__}.abstract"])
    return named("tensorflow") if is_tensor_type(type(array)) else None


def _suits_the_built_in_engine(array: Any) -> bool:
    """On a GPU, PyTorch's tensors without a gradient stand in for NumPy's arrays, as in a moved graph."""
    if is_resident(array):
        return not array.requires_grad
    return array is None or getattr(owner(array), "NAME", "") in ("numpy", "nervure")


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
                f"{caller}: {name} must be a NumPy array, a Tensor or a PyTorch, TensorFlow or JAX array, "
                f"got {kind.__name__}."
            )
        _by_type[kind] = bridge
        if chosen is NUMPY:
            chosen, first = bridge, name
        elif bridge is not chosen and bridge is not NUMPY:
            if all(map(_suits_the_built_in_engine, arrays.values())):
                return named("nervure")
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


def seed_for(caller: str, bridge: Bridge, seed: Any) -> Array:
    """The seed (1,) of a random op: the framework's draw, a number, an array of one or a JAX key."""
    if seed is None and bridge.NAME == "jax":  # one draw would serve every step of `jit` and item of `vmap`
        raise ArgumentError(f"{caller}: JAX has no generator to draw from. Pass a key as seed=.")
    if seed is None:
        return bridge.seed()
    if isinstance(seed, (int, np.integer)):
        if not 0 <= seed < 2**63:
            raise ArgumentError(f"{caller}: seed must be from 0 to 2**63 - 1, got {seed}.")
        return np.array([seed], np.int64)
    home = bridge_of(caller, seed=seed)
    if home is not NUMPY and home is not bridge:
        raise DTypeError(f"{caller}: seed is a {home.NAME} array, but the input is a {bridge.NAME} one.")
    seed = cast(Any, home).seed_from(seed) if home.NAME == "jax" else seed
    if tuple(seed.shape) not in ((), (1,)) or "int" not in str(seed.dtype):
        raise DTypeError(
            f"{caller}: seed must be one integer, got {seed.dtype} of shape {tuple(seed.shape)}."
        )
    return seed.reshape(1)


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

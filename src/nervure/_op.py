"""The op declaration: checks and output shapes, kernels and backward rules. It knows no framework.

An op's positional parameters are arrays (or None), and its keyword-only ones are ints, floats, bools,
strings or tuples of ints. A parameter annotated with a `NamedTuple` is a bundle of constant index arrays,
which compilers see flattened. Call an op through `_frameworks.apply`.

Every op appears in `nv.plan` and `nv.profile` with its time and the bytes of its arrays. To add the rest,
declare a cost. To honour `nv.memory_limit`, plan from `scratch_limit()` in the cost and in the kernel alike:

    def _product_cpu(out, a, b):
        blocks = _plan(a.shape, b.shape, scratch_limit())  # the fastest that fits, else the smallest
        ...

    @product.cost
    def _(a: np.ndarray, b: np.ndarray, out: Spec) -> Cost:
        blocks = _plan(a.shape, b.shape, scratch_limit())
        return Cost(2 * a.size * b.shape[1], scratch=blocks.bytes, split=f"{blocks.count} blocks")

An op whose declared scratch is over the limit is refused before it runs, so one that cannot shrink only
declares it.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from itertools import starmap
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nervure._runtime import memory
from nervure._runtime.precision import HALVES
from nervure._watch import Cost as Cost
from nervure._watch import Watch, check_limit, observe, watching
from nervure._watch import scratch_limit as scratch_limit
from nervure.errors import DTypeError, NervureError

Array: TypeAlias = Any  # a NumPy array, a Tensor, or a PyTorch, TensorFlow or JAX array

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)
_AUTOCAST = HALVES | {FLOAT32}
UNKNOWN = -1  # in the `Spec` of an output: a size that depends on the inputs' values


class Spec(NamedTuple):
    """All that an op's declaration may know of an array. Under a compiler, sizes can be symbolic."""

    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)


class _Rule(NamedTuple):
    function: Callable[..., Any]
    targets: tuple[int, ...]
    parameters: tuple[str, ...]
    when: dict[str, tuple[Any, ...]]


declared: list["Op"] = []
listeners: list[Callable[["Op"], None]] = []
# A bridge whose framework has already allocated the results sets this, to have them written in place.
allocator: ContextVar[Callable[[tuple[int, ...], np.dtype], np.ndarray]] = ContextVar(
    "allocator", default=memory.empty
)


class Op:
    def __init__(
        self,
        describe: Callable[..., Any],
        cpu: Callable[..., Any],
        strided: bool,
        half: tuple[str, ...] = (),
        lowers: bool = False,
        gpu: str | None = None,
    ) -> None:
        self.name, self.describe, self._cpu, self._strided = describe.__name__, describe, cpu, strided
        self.__doc__, self.gpu = describe.__doc__, gpu
        signature = inspect.signature(describe, eval_str=True)
        parameters = signature.parameters.values()
        self.inputs = {p.name: p.annotation for p in parameters if p.kind is not p.KEYWORD_ONLY}
        self.attributes = {p.name: p.annotation for p in parameters if p.kind is p.KEYWORD_ONLY}
        self.bundles = {
            position: kind
            for position, kind in enumerate(self.inputs.values())
            if kind is not Spec and hasattr(kind, "_fields")
        }
        self.half, self._lowers = frozenset(map(list(self.inputs).index, half)), lowers
        self.single = signature.return_annotation is Spec
        self.outputs = 1 if self.single else len(signature.return_annotation.__args__)
        self.rules: list[_Rule] = []
        # An input that only one gradient reads, and that gradient's target. Otherwise rules get None for it.
        self.kept_for: dict[str, str] = {}
        self.conditions: list[tuple[str, tuple[Any, ...]]] = []  # on attributes, of all the rules
        self.recipes: dict[tuple[bool, ...], _Recipe] = {}
        self._cost: tuple[Callable[..., Cost], tuple[str, ...]] = Cost, ()

    def run(self, arrays: Sequence[Any], attributes: dict[str, Any]) -> Any:
        """Check NumPy inputs, allocate the results and fill them: one array, or a tuple of them."""
        specs = self.describe(*arrays, **attributes)
        if (watch := watching()) is not None:
            return self._fill_watched(watch, specs, arrays, attributes)
        return self._fill(specs, arrays, attributes)

    def _fill(self, specs: Any, arrays: Sequence[Any], attributes: dict[str, Any]) -> Any:
        empty = allocator.get()
        out = empty(*specs) if self.single else tuple(starmap(empty, specs))
        if not self._strided:
            arrays = [
                memory.contiguous(a) if type(a) is np.ndarray and not a.flags.c_contiguous else a
                for a in arrays
            ]
        self._cpu(out, *arrays, **attributes)
        return out

    def _fill_watched(
        self, watch: Watch, specs: Any, arrays: Sequence[Any], attributes: dict[str, Any]
    ) -> Any:
        function, names = self._cost
        values = {**dict(zip(self.inputs, arrays, strict=True)), **attributes, "out": specs}
        cost, label = function(*[values[name] for name in names]), self.label(attributes)
        loose = [a for a in arrays if isinstance(a, np.ndarray)]
        if cost.bytes is None:
            moved = [*loose, *([specs] if self.single else specs)]
            cost = cost._replace(bytes=sum(max(0, math.prod(a.shape)) * a.dtype.itemsize for a in moved))
        if cost.scratch is not None and not self._strided:
            cost = cost._replace(
                scratch=cost.scratch + sum(a.nbytes for a in loose if not a.flags.c_contiguous)
            )
        check_limit(label, cost.scratch)
        shapes = tuple(a.shape for a in loose)
        return observe(watch, label, shapes, lambda: self._fill(specs, arrays, attributes), lambda _: cost)

    def autocast(self, dtypes: Sequence[np.dtype | None], low: np.dtype) -> list[np.dtype | None]:
        """The dtype to cast each input to under autocast to `low`, or None to leave it."""
        lowered = self._lowers or any(dtypes[position] in HALVES for position in self.half)
        if any(dtypes[position] is FLOAT64 for position in self.half):
            return [None] * len(dtypes)
        targets = [low if lowered and position in self.half else FLOAT32 for position in range(len(dtypes))]
        return [
            target if dtype in _AUTOCAST and dtype != target else None
            for dtype, target in zip(dtypes, targets, strict=True)
        ]

    def label(self, attributes: dict[str, Any]) -> str:
        """The name in plans and profiles, with the attributes that choose among the op's forms."""
        forms = [value for name in self.attributes if isinstance(value := attributes[name], str) and value]
        return f"{self.name}({', '.join(forms)})" if forms else self.name

    def cost(self, function: Callable[..., Cost]) -> Callable[..., Cost]:
        """Declare what a call takes. It is asked only under a plan, a profile or a limit, before the kernel.

        The function's parameters name what it needs: an input (a NumPy array whose values are not yet
        checked), an attribute, or `out`, the `Spec`s of the outputs.
        """
        self._cost = function, tuple(inspect.signature(function).parameters)
        return function

    def vjp(
        self, *targets: str, **when: tuple[Any, ...]
    ) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        """Declare the gradient of the inputs `targets`, for the attribute values in `when`.

        The rule returns one gradient for each target, and its parameters say what to keep for it: `grad`
        and `out` (tuples if the op has several outputs), `out_<i>` for one of several, an input,
        `<input>_shape`, an attribute, and `needs`, which has a flag for each target. Nothing else outlives
        the forward pass.
        """

        def declare(function: Callable[..., Any]) -> Callable[..., Any]:
            positions = tuple(map(list(self.inputs).index, targets))
            self.rules.append(_Rule(function, positions, tuple(inspect.signature(function).parameters), when))
            self.conditions += when.items()
            self.recipes.clear()
            return function

        return declare


class _AllocatingOp(Op):
    def _fill(self, specs: Any, arrays: Sequence[Any], attributes: dict[str, Any]) -> Any:
        if not self._strided:
            arrays = [memory.contiguous(a) if type(a) is np.ndarray else a for a in arrays]
        return self._cpu(specs, *arrays, **attributes)


def op(
    *,
    cpu: Callable[..., Any],
    gpu: str | None = None,
    strided: bool = False,
    allocates: bool = False,
    half: tuple[str, ...] = (),
    lowers: bool = False,
) -> Callable[[Callable[..., Any]], Op]:
    """Declare an op by the function that checks its inputs' `Spec`s and returns those of its outputs.

    `cpu(out, *inputs, **attributes)` checks values and fills `out`. Its arrays are C-contiguous, unless
    `strided` says that it copes with any. An op with `UNKNOWN` sizes `allocates`: its `cpu` gets the `Spec`s
    in place of `out`, and returns new contiguous arrays. `gpu` names its entry on a GPU: see `_device.ops`.

    `half` names the inputs that the kernel reads as float16 or bfloat16, and that must then agree. Autocast
    lowers them all if one is low already, or always if the op `lowers`, as products do. It makes every
    other floating input float32. A rule may return float32 for a half input: the bridges round it.
    """

    def declare(describe: Callable[..., Any]) -> Op:
        declaration = (_AllocatingOp if allocates else Op)(describe, cpu, strided, half, lowers, gpu)
        declared.append(declaration)
        for listener in listeners:
            listener(declaration)
        return declaration

    return declare


class _Recipe(NamedTuple):
    """The rules that one kind of call needs, and what they read."""

    rules: list[_Rule]
    inputs: list[int]
    outputs: list[int]
    names: list[str]  # of those inputs, then of those outputs
    known: list[tuple[int, str, bool]]  # an input that is not saved, its name, and whether as a mere shape
    unread: dict[str, None]


def _recipe(op: Op, rules: list[_Rule], needs: Sequence[bool]) -> _Recipe:
    wanted, names = {name for rule in rules for name in rule.parameters}, list(op.inputs)
    unread = {name for name, target in op.kept_for.items() if not needs[names.index(target)]}
    inputs = [i for i, name in enumerate(names) if name in wanted - unread and i not in op.bundles]
    outputs = [i for i in range(op.outputs) if "out" in wanted or f"out_{i}" in wanted]
    known = [(i, names[i], False) for i in op.bundles]
    known += [(i, f"{name}_shape", True) for i, name in enumerate(names) if f"{name}_shape" in wanted]
    saved = [names[i] for i in inputs] + [f"out_{i}" for i in outputs]
    return _Recipe(rules, inputs, outputs, saved, known, dict.fromkeys(unread))


class Backward:
    """The backward pass of one call. The framework stores the arrays that `select` returns."""

    __slots__ = ("_known", "_op", "_recipe")

    def __init__(self, op: Op, attributes: dict[str, Any], needs: Sequence[bool]) -> None:
        key = (*needs, *[attributes[name] in values for name, values in op.conditions])
        recipe = op.recipes.get(key)
        if recipe is None:
            rules = [
                rule
                for rule in op.rules
                if any(needs[target] for target in rule.targets)
                and all(attributes[name] in values for name, values in rule.when.items())
            ]
            recipe = op.recipes[key] = _recipe(op, rules, needs)
        self._op, self._recipe, self._known = op, recipe, attributes | recipe.unread

    def select(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        """The inputs, then the outputs, that the rules will read."""
        recipe = self._recipe
        for position, name, as_shape in recipe.known:
            value = inputs[position]
            self._known[name] = tuple(value.shape) if as_shape and value is not None else value
        return [*map(inputs.__getitem__, recipe.inputs), *map(outputs.__getitem__, recipe.outputs)]

    @property
    def reads(self) -> tuple[list[int], list[int]]:
        """The places of the inputs, and of the outputs, that `select` returns."""
        return self._recipe.inputs, self._recipe.outputs

    @property
    def label(self) -> str:
        return self._op.label(self._known)

    def __call__(self, grads: Sequence[Any], saved: Sequence[Any], needs: Sequence[bool]) -> list[Any]:
        if (watch := watching()) is not None:
            return observe(watch, self.label, (), lambda: self._run(grads, saved, needs), None)
        return self._run(grads, saved, needs)

    def _run(self, grads: Sequence[Any], saved: Sequence[Any], needs: Sequence[bool]) -> list[Any]:
        op, recipe = self._op, self._recipe
        results: list[Any] = [None] * len(needs)
        if grads[0] is None and all(grad is None for grad in grads):
            return results
        values = self._known.copy()
        values.update(zip(recipe.names, saved, strict=True))
        values["grad"] = grads[0] if op.single else tuple(grads)
        if len(recipe.outputs) == op.outputs:
            values["out"] = saved[-1] if op.single else tuple(saved[-op.outputs :])
        missing = list(needs)
        for function, targets, parameters, _ in recipe.rules:
            values["needs"] = wanted = tuple(map(needs.__getitem__, targets))
            if True in wanted:
                result = function(*map(values.__getitem__, parameters))
                for target, grad in zip(targets, result if len(targets) > 1 else (result,), strict=True):
                    results[target], missing[target] = grad if needs[target] else None, False
        if True in missing:
            name = list(op.inputs)[missing.index(True)]
            raise NervureError(f"{op.name} has no derivative with respect to {name}.")
        return results


def float_dtype(caller: str, **arrays: Spec | None) -> np.dtype:
    """The one dtype, float32 or float64, of all the arrays that are not None."""
    return _one_dtype(caller, arrays, False)


def any_float_dtype(caller: str, **arrays: Spec | None) -> np.dtype:
    """As `float_dtype`, for kernels that also read float16 and bfloat16."""
    return _one_dtype(caller, arrays, True)


def _one_dtype(caller: str, arrays: dict[str, Spec | None], half: bool) -> np.dtype:
    found = None
    for name, array in arrays.items():
        if array is None or array.dtype is found:
            continue
        if array.dtype != FLOAT32 and array.dtype != FLOAT64 and not (half and array.dtype in HALVES):
            allowed = "float16, bfloat16, float32 or float64" if half else "float32 or float64"
            raise DTypeError(f"{caller}: {name} must be {allowed}, got {array.dtype}. Cast it first.")
        if found is not None and array.dtype != found:
            listed = ", ".join(
                f"{key} is {value.dtype}" for key, value in arrays.items() if value is not None
            )
            raise DTypeError(f"{caller}: the operands must have one dtype, but {listed}. Cast one of them.")
        found = array.dtype
    assert found is not None
    return found

"""Triton's interpreter on the simulated device, with the checks that it lacks, and a record of each launch.

Every access must lie within an argument. No program may touch what another of the same launch has written, or
write what another has read, unless both use atomics: the interpreter runs them in turn, and a GPU does not.
"""

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

from nervure._device import faults, kernel
from tests.gpu import simulator

launches = set()  # the kernel's name, its arguments and its options, as `build.py` replays them

_NOBODY, _SEVERAL, _ATOMICS = -1, -2, -3
_builder = interpreter.interpreter_builder
_regions, _patched = [], set()


class _Region:
    def __init__(self, name, tensor, shared):
        self.name, self.step, self.shared = name, tensor.element_size(), shared
        length = 1 + sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
        self.start = tensor.data_ptr()
        self.stop = self.start + length * self.step
        self.writer, self.reader = np.full(length, _NOBODY), np.full(length, _NOBODY)

    def touch(self, addresses, who, writes):
        at = (addresses - self.start) // self.step
        for past, verb in [(self.writer, "wrote"), (self.reader, "read")][: 1 + writes]:
            if not self.shared and ((past[at] != _NOBODY) & (past[at] != who)).any():
                raise AssertionError(f"a race on {self.name}: another program {verb} the same element")
        past = self.writer if writes else self.reader
        past[at] = np.where((past[at] == _NOBODY) | (past[at] == who), who, _SEVERAL)


def _access(pointers, mask, writes, atomic=False):
    addresses = pointers.data.astype(np.int64)
    addresses = (
        addresses.ravel()
        if mask is None
        else addresses[np.broadcast_to(mask.data.astype(bool), addresses.shape)]
    )
    if addresses.size:
        low, high, (x, y, z) = addresses.min(), addresses.max(), _builder.grid_idx
        region = next((each for each in _regions if each.start <= low and high < each.stop), None)
        if region is None:
            near = min(_regions, key=lambda each: min(abs(low - each.start), abs(high - each.stop)))
            first, last = (low - near.start) // near.step, (high - near.start) // near.step
            raise AssertionError(
                f"out of bounds: elements {first} to {last} of {near.name}, of {len(near.writer)}"
            )
        region.touch(addresses, _ATOMICS if atomic else (x << 32) + (y << 16) + z, writes)


def _guard(name, pointers, mask, **kind):
    method = getattr(_builder, name)

    def guarded(*arguments):
        _access(arguments[pointers], None if mask is None else arguments[mask], **kind)
        return method(*arguments)

    setattr(_builder, name, guarded)


def _described(x):
    if isinstance(x, torch.Tensor):
        return "tensor", str(x.dtype).removeprefix("torch.")
    return ("dtype", x.name) if isinstance(x, tl.dtype) else ("value", x)


def _launch(launch, self, grid, *arguments, **options):
    assert all(type(n) is int and n >= 0 for n in grid), f"{self.name}: the grid is {grid}"
    assert max(grid[1:], default=0) < 2**16, f"{self.name}: only the first axis of a grid may be long"
    notes = [record.note for record in faults._records.values()]
    kinds, regions = self.jitted.fn.__annotations__, []

    def lowered(name, x):
        if not isinstance(x, torch.Tensor):
            assert not isinstance(x, (np.ndarray, np.generic)), f"{self.name}: {name} is NumPy's"
            if kinds.get(name) in (tl.int64, tl.float64, tl.float32):  # the interpreter would narrow it
                data = np.array([x], interpreter._get_np_dtype(kinds[name]))
                return tl.tensor(interpreter.TensorHandle(data, kinds[name]), kinds[name])
            assert not isinstance(x, (int, float)) or kinds.get(name, tl.constexpr) is tl.constexpr, (
                f"{self.name}: annotate {name} as Count, tl.constexpr or a float type"
            )
            return x
        pinned = any(x is note for note in notes)
        assert pinned or simulator.is_simulated(x), f"{self.name}: {name} is on the host"
        view = (
            x
            if pinned
            else simulator.memory_of(x)
            if x.numel()
            else torch.empty(0, dtype=x.dtype, device="cpu")
        )
        if x.numel():
            regions.append(_Region(name, view, pinned))
        return view

    names = self.jitted.arg_names
    given = [lowered(name, x) for name, x in zip(names, arguments, strict=False)]
    named = {name: lowered(name, x) for name, x in options.items()}
    _regions[:] = sorted(
        regions, key=lambda each: each.start - each.stop
    )  # views of one buffer share a history
    if 0 not in grid:
        fixed = tuple((name, _described(x)) for name, x in options.items())
        launches.add((self.name, tuple(map(_described, arguments)), fixed))
    _patched.clear()
    with np.errstate(all="ignore"):
        launch(self, grid, *given, **named)


def _call(self, *arguments, **options):
    if (module := self.fn.__module__) not in _patched:
        _patched.add(module)
        interpreter._patch_lang(self.fn)
    return self.rewrite()(*arguments, **options)


def install():
    _guard("create_masked_load", 0, 1, writes=False)
    _guard("create_masked_store", 0, 2, writes=True)
    _guard("create_atomic_rmw", 1, 3, writes=True, atomic=True)
    _guard("create_atomic_cas", 0, None, writes=True, atomic=True)
    # The arguments are the host's memory already, and views of one buffer must stay so.
    interpreter.GridExecutor._init_args_hst = lambda self, arguments, options: (arguments, options)
    interpreter.GridExecutor._restore_args_dev = lambda self, *copies: None
    # It would patch the language again at each call of a helper, which takes most of its time.
    interpreter.InterpretedFunction.__call__ = _call
    launch = kernel.Kernel.launch
    kernel.Kernel.launch = lambda *arguments, **options: _launch(launch, *arguments, **options)

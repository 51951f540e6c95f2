"""A PyTorch device whose memory is the host's, and which is as strict as a GPU.

Its tensors refuse `.numpy()` and the company of the CPU's, new ones hold rubbish, and whatever would make the
host wait for a GPU is counted. PyTorch's own ops run their CPU kernels on the same memory.
"""

import contextlib
import ctypes
import os
import traceback
from functools import partial
from types import SimpleNamespace

import torch
from torch.utils import backend_registration
from torch.utils._device import _device_constructors
from torch.utils.dlpack import to_dlpack

KIND = "sim"
waits = []  # a description of each

aten = torch.ops.aten
_CPU, _CPU_KEY = torch.device("cpu"), torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_DLPACK_CPU, _DLPACK_OTHER = 1, 12
_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_libraries = []

_WAITING = {
    "_local_scalar_dense", "nonzero", "masked_select", "bincount", "equal", "_unique", "_unique2",
    "unique_dim", "unique_consecutive", "histc",
}  # fmt: skip
_INDEXING = {"index", "index_put_", "_index_put_impl_"}
_PRODUCTS = {"mm", "bmm", "addmm", "mv", "dot", "baddbmm"}
_WHOLE = (aten.copy_.default, aten.convolution.default, aten.convolution_backward.default)
_RECURRENT = (aten.lstm, aten.gru, aten.rnn_tanh, aten.rnn_relu)


def _relabelled(tensor, kind):
    capsule = to_dlpack(tensor)
    ctypes.c_int32.from_address(_address(capsule, b"dltensor") + 8).value = kind  # DLTensor.device
    return torch._C._from_dlpack(capsule)


def is_simulated(x):
    return isinstance(x, torch.Tensor) and x.device.type == KIND


def memory_of(tensor):
    """A CPU tensor over the same memory."""
    return _relabelled(tensor, _DLPACK_CPU)


def _each(function, tree):
    if isinstance(tree, (tuple, list)):
        return (list if isinstance(tree, list) else tuple)(_each(function, x) for x in tree)
    return function(tree)


def _note_wait(name):
    ours = [
        f"{x.filename.rpartition('nervure/')[2]}:{x.lineno}"
        for x in traceback.extract_stack()
        if "nervure/" in x.filename
    ]
    waits.append(f"{name} at {' > '.join(ours[-3:])}")


def _check(name, arguments, options, strangers):
    if name == "copy_":
        non_blocking = arguments[2] if len(arguments) > 2 else options.get("non_blocking")
        if (arguments[0].is_cpu or arguments[1].is_cpu) and not non_blocking:
            _note_wait("a copy to the host" if arguments[0].is_cpu else "a copy from the host")
        return
    indices = [x for x in arguments[1] if x is not None] if name in _INDEXING else []
    if any(not any(x is index for index in indices) for x in strangers):
        raise RuntimeError(f"Expected all tensors to be on the same device, but {name} got {KIND} and cpu")
    if name in _PRODUCTS and not arguments[0].is_floating_point():
        raise RuntimeError(f"{name} is not implemented for integers on a GPU")
    filling = name != "index" and indices and arguments[2].ndim == 0  # PyTorch makes that a masked fill
    masked = any(x.is_cpu or (x.dtype == torch.bool and not filling) for x in indices)
    if name in _WAITING or masked or (name == "repeat_interleave" and options.get("output_size") is None):
        _note_wait(name)


def _on_cpu(op, *arguments, **options):
    name, views, strangers = op.__name__.partition(".")[0], {}, []

    def down(x):
        if isinstance(x, torch.device):
            return _CPU
        if is_simulated(x):
            view = memory_of(x) if x.numel() else torch.empty(x.shape, dtype=x.dtype, device=_CPU)
            views[id(view)] = x, view
            return view
        if isinstance(x, torch.Tensor) and x.ndim:
            strangers.append(x)
        return x

    def up(y):
        if not isinstance(y, torch.Tensor):
            return y
        if id(y) not in views:
            # PyTorch's zeros without memory, in second derivatives, have no address to relabel.
            return _relabelled(y.clone() if y._is_zerotensor() else y, _DLPACK_OTHER)
        x = views[id(y)][0]
        return x if x.shape == y.shape else _adopt(x, y)  # an `out` that the op has resized

    lowered = _each(down, arguments), {key: _each(down, x) for key, x in options.items()}
    _check(name, arguments, options, strangers)
    numbers = zip(arguments, op._schema.arguments, strict=False)
    if any(isinstance(x, int | float) and str(slot.type) == "Tensor" for x, slot in numbers):
        op = op.overloadpacket  # a number that PyTorch had wrapped in a tensor comes to Python unwrapped
    results = op(*lowered[0], **lowered[1])
    if name in ("empty", "empty_strided") and results.numel():
        results.untyped_storage().fill_(
            0xFF if results.is_floating_point() else 1 if results.dtype == torch.bool else 0x7B
        )
    return arguments[0] if name == "copy_" else _each(up, results)


def _adopt(x, values):
    storage = _relabelled(values, _DLPACK_OTHER).untyped_storage()
    return aten.set_.source_Storage_storage_offset.redispatch(
        _CPU_KEY, x, storage, 0, values.shape, values.stride()
    )


def _resize(x, size, memory_format=None):
    values = torch.empty(size, dtype=x.dtype, device=_CPU)
    kept = min(values.numel(), x.numel())
    values.view(-1)[:kept] = memory_of(x).reshape(-1)[:kept]
    return x if x.shape == values.shape else _adopt(x, values)


class _Carried(torch.autograd.Function):
    """A copy that only the simulation needs, so it counts as no wait in either direction."""

    @staticmethod
    def forward(context, x, device):
        context.home = x.device
        return torch.empty_like(x, device=device).copy_(x, non_blocking=True)

    @staticmethod
    def backward(context, grad):
        return _Carried.apply(grad, context.home), None


def _through_host(op, *arguments):
    """cuDNN's layers have no CPU kernel, so they are differentiated as PyTorch composes them there."""
    results = op(*_each(lambda x: _Carried.apply(x, "cpu") if is_simulated(x) else x, arguments))
    return _each(lambda y: _Carried.apply(y, KIND), results)


class _Stream:
    """Work is done as it is queued. It notes the streams that it was told to wait for."""

    def __init__(self, device=None):
        self.awaited = []

    def wait_stream(self, other):
        self.awaited.append(other)


class _Driver(backend_registration._DummyBackendModule):
    """What nervure and PyTorch ask of `torch.cuda`."""

    Stream, _default = _Stream, _Stream()

    def current_stream(self, device=None):
        return self._default

    def stream(self, stream):
        return contextlib.nullcontext()

    def device(self, device):
        return contextlib.nullcontext()

    def synchronize(self, device=None):
        _note_wait("synchronize")

    def get_device_properties(self, device):
        return SimpleNamespace(uuid=os.getpid())

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)


def _unpinned(create):
    return lambda *arguments, pin_memory=False, **options: create(*arguments, **options)


def _restored(values, requires_grad):
    return values.to(KIND).requires_grad_(requires_grad)


def _copied_by_value():
    """PyTorch copies and pickles a tensor's storage, which it cannot allocate on this device."""
    deepcopy, reduce = torch.Tensor.__deepcopy__, torch.Tensor.__reduce_ex__
    torch.Tensor.__deepcopy__ = lambda x, memo: (
        x.detach().clone().requires_grad_(x.requires_grad) if is_simulated(x) else deepcopy(x, memo)
    )
    torch.Tensor.__reduce_ex__ = lambda x, protocol: (
        (_restored, (x.detach().cpu(), x.requires_grad)) if is_simulated(x) else reduce(x, protocol)
    )


def install():
    """For the rest of the process, which must therefore run no other tests."""
    backend_registration._setup_privateuseone_for_python_backend(KIND, _Driver())
    rest, library = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    _libraries.extend((rest, library))
    rest.fallback(_on_cpu, "PrivateUse1")
    rest.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    kernels = {op: partial(_on_cpu, op) for op in _WHOLE}
    for name in torch._C._dispatch_get_registrations_for_dispatch_key("CPU"):
        if name.startswith("aten::"):
            packet, _, overload = name.removeprefix("aten::").partition(".")
            op = getattr(getattr(aten, packet), overload or "default")
            aliases = op.is_view or packet in ("set_", "is_set_to")
            kernels[op] = partial(op.redispatch, _CPU_KEY) if aliases else partial(_on_cpu, op)
    for op, function in {**kernels, aten.resize_.default: _resize}.items():
        library.impl(op, function, "PrivateUse1")
    for packet in _RECURRENT:
        for op in (packet.input, packet.data):
            library.impl(op, partial(_through_host, op), "AutogradPrivateUse1")
    _copied_by_value()
    _device_constructors()  # `with torch.device(...)` must know the real ones, so it lists them now
    # The host's memory cannot be pinned without a GPU.
    torch.empty, torch.zeros = _unpinned(torch.empty), _unpinned(torch.zeros)
    torch.Tensor.pin_memory = torch.Tensor.clone
    torch.Tensor.record_stream = lambda tensor, stream: None
    torch.autograd.set_multithreading_enabled(False)

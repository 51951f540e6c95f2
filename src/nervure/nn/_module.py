"""The base of every layer. In a PyTorch twin, `torch.nn.Module` overrides every public method here."""

from __future__ import annotations

import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nervure._autograd import Tensor
from nervure._autograd._methods import destination
from nervure._device import resolve
from nervure._runtime.precision import BFLOAT16, FLOAT16
from nervure.errors import ArgumentError, DTypeError
from nervure.nn import _state
from nervure.nn._authoring import Authoring, float_type
from nervure.nn._parameter import Parameter

__all__ = ["Module"]

_KINDS = {"_parameters": Parameter, "_buffers": Tensor}


class Hook:
    """A registered hook. `remove()` takes it off its module."""

    def __init__(self, hooks: dict[Hook, Callable[..., Any]], function: Callable[..., Any]) -> None:
        self._hooks = hooks
        hooks[self] = function

    def remove(self) -> None:
        self._hooks.pop(self, None)


class Module(Authoring):
    """A layer or a model on the built-in engine, with the API of `torch.nn.Module`.

    Subclasses call `super().__init__()`, set parameters and sub-layers as attributes, and define `forward`.
    """

    def __init__(self) -> None:
        # Members are also ordinary attributes, so that reading one costs no Python call.
        vars(self).update(training=True, _parameters={}, _buffers={}, _modules={})
        vars(self).update(_non_persistent_buffers_set=set(), _forward_pre_hooks={}, _forward_hooks={})

    if TYPE_CHECKING:
        training: bool
        forward: Callable[..., Any]

        def __getattr__(self, name: str) -> Any: ...
    else:

        def forward(self, *inputs: Any, **options: Any) -> Any:
            """Compute the output. Call the module itself, which also runs its hooks."""
            raise NotImplementedError(f"{type(self).__name__} defines no forward method.")

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        if not (self._forward_pre_hooks or self._forward_hooks):
            return self.forward(*inputs, **options)
        for hook in list(self._forward_pre_hooks.values()):
            if (changed := hook(self, inputs)) is not None:
                inputs = changed if isinstance(changed, tuple) else (changed,)
        output = self.forward(*inputs, **options)
        for hook in list(self._forward_hooks.values()):
            if (changed := hook(self, inputs, output)) is not None:
                output = changed
        return output

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> Hook:
        """Call `hook(module, inputs)` before `forward`. A result other than None replaces the inputs."""
        return Hook(self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> Hook:
        """Call `hook(module, inputs, output)` after `forward`. Any result but None replaces the output."""
        return Hook(self._forward_hooks, hook)

    def __setattr__(self, name: str, value: Any) -> None:
        _refuse_torch(self, name, value)
        home = _home(self, name)
        if isinstance(value, (Parameter, Module)):
            wanted = "_parameters" if isinstance(value, Parameter) else "_modules"
            if home not in (None, wanted):
                delattr(self, name)
            _put(self, wanted, name, value)
        elif home is not None:
            _put(self, home, name, value)
        else:
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        if (home := _home(self, name)) is not None:
            del vars(self)[home][name]
            self._non_persistent_buffers_set.discard(name)
        object.__delattr__(self, name)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter, or reserve its name with None."""
        _register(self, "_parameters", name, param)

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Add state that is not trained. It is part of `state_dict()` if it is `persistent`."""
        _register(self, "_buffers", name, tensor)
        (self._non_persistent_buffers_set.discard if persistent else self._non_persistent_buffers_set.add)(
            name
        )

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a sub-layer under `name`."""
        _register(self, "_modules", name, module)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The direct sub-layers, each once, with their names."""
        return _unique(self._modules.items())

    def children(self) -> Iterator[Module]:
        """The direct sub-layers, each once."""
        return (module for _, module in self.named_children())

    def named_modules(
        self, *, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, with their dotted names."""
        seen, stack = set(), [(prefix, self)]
        while stack:
            path, module = stack.pop()
            if module is not None and not (remove_duplicate and id(module) in seen):
                seen.add(id(module))
                yield path, module
                stack += [(_dotted(path, name), child) for name, child in reversed(module._modules.items())]

    def modules(self) -> Iterator[Module]:
        """This module and all below it, each once."""
        return (module for _, module in self.named_modules())

    def named_parameters(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their dotted names. A shared one comes once."""
        return _members(self, "_parameters", prefix, recurse)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters. A shared one comes once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their dotted names."""
        return _members(self, "_buffers", prefix, recurse)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The buffers."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[[Module], Any]) -> Self:
        """Call `fn` on every sub-layer, children first, and then on this module."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Set `training` here and below. Dropout and batch norm read it."""
        if not isinstance(mode, bool):
            raise DTypeError(f"train: mode must be True or False, got {mode!r}.")
        vars(self)["training"] = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or thaw every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop every parameter's gradient, or replace it with zeros."""
        for parameter in self.parameters():
            if parameter.grad is not None:
                parameter.grad = None if set_to_none else self._xp.zeros_like(parameter.grad)

    def to(
        self, target: Any = None, dtype: Any = None, non_blocking: bool = False, *, device: Any = None
    ) -> Self:
        """Move parameters, gradients and buffers in place, and convert the floating ones: see `Tensor.to`."""
        device, dtype = destination(target, device, dtype)
        dtype = None if dtype is None else float_type("to", dtype)
        gpu = resolve("to", device)
        for member in (*self.parameters(), *self.buffers()):
            wanted = dtype if member.is_floating_point() else None
            converted = member.detach().to(device=device, dtype=wanted)
            if converted._data is not member._data:
                grad = None if member.grad is None else member.grad.detach().to(converted)
                member._data, member._grad = converted._data, grad
        if device is not None:
            for module in self.modules():
                vars(module)["_moved_to"] = gpu
        return self

    def cuda(self, device: Any = None) -> Self:
        """`to("cuda")`, or to the GPU `device`."""
        return self.to(device="cuda" if device is None else device)

    def cpu(self) -> Self:
        """`to("cpu")`."""
        return self.to("cpu")

    def half(self) -> Self:
        """`to(np.float16)`."""
        return self.to(FLOAT16)

    def bfloat16(self) -> Self:
        """`to("bfloat16")`."""
        return self.to(BFLOAT16)

    def float(self) -> Self:
        """`to(np.float32)`."""
        return self.to(np.float32)

    def double(self) -> Self:
        """`to(np.float64)`."""
        return self.to(np.float64)

    def state_dict(self) -> dict[str, Tensor]:
        """Parameters and persistent buffers by dotted name. The values share the module's memory."""
        return {
            _dotted(path, name): tensor.detach()
            for path, module in self.named_modules(remove_duplicate=False)
            for name, tensor in (*module._parameters.items(), *module._buffers.items())
            if tensor is not None and name not in module._non_persistent_buffers_set
        }

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> _state.IncompatibleKeys:
        """Copy in arrays of any framework, and return the unmatched keys. A failure changes nothing."""
        return _state.load(self.state_dict(), state_dict, strict)

    def extra_repr(self) -> str:
        """The settings that `repr` shows."""
        return ""

    def __repr__(self) -> str:
        lines = [*self.extra_repr().splitlines(), *(f"({k}): {v!r}" for k, v in self._modules.items())]
        body = "\n".join(lines)
        if self._modules or len(lines) > 1:
            body = f"\n{textwrap.indent(body, '  ')}\n"
        return f"{type(self).__name__}({body})"


def _dotted(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _unique(named: Any) -> Iterator[tuple[str, Any]]:
    seen = {id(None)}
    for name, member in named:
        if id(member) not in seen:
            seen.add(id(member))
            yield name, member


def _members(root: Module, home: str, prefix: str, recurse: bool) -> Iterator[tuple[str, Any]]:
    modules = root.named_modules(prefix=prefix) if recurse else [(prefix, root)]
    return _unique((_dotted(path, k), v) for path, module in modules for k, v in vars(module)[home].items())


def _home(module: Module, name: str) -> str | None:
    """The table in which `name` is registered."""
    return next((home for home in (*_KINDS, "_modules") if name in vars(module).get(home, ())), None)


def _refuse_torch(module: Module, name: str, value: Any) -> None:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, (torch.nn.Module, torch.nn.Parameter)):
        raise DTypeError(
            f"{type(module).__name__}.{name}: a built-in module cannot train PyTorch's "
            f"{type(value).__name__}. Take every layer from nervure.nn, or every layer from "
            "nervure.torch.nn and torch.nn."
        )


def _register(module: Module, home: str, name: str, value: Any) -> None:
    _refuse_torch(module, name, value)
    if not isinstance(name, str) or not name or "." in name:
        raise ArgumentError(
            f"{type(module).__name__}: a member's name must be text without dots, got {name!r}."
        )
    if hasattr(module, name) and _home(module, name) != home:
        raise ArgumentError(
            f"{type(module).__name__} already has an attribute {name!r}. Choose another name."
        )
    _put(module, home, name, value)


def _put(module: Module, home: str, name: str, value: Any) -> None:
    where = f"{type(module).__name__}.{name}"
    if home not in vars(module):
        raise ArgumentError(
            f"{where} was assigned before the module was set up. Call super().__init__() first."
        )
    if home == "_buffers":
        value = module._array(value)
    kind = _KINDS.get(home, Module)
    if value is not None and not isinstance(value, kind):
        raise DTypeError(f"{where} must be a nervure {kind.__name__} or None, got {type(value).__name__}.")
    vars(module)[home][name] = vars(module)[name] = value


def builtin_member(value: Any) -> Any:
    """A built-in layer or parameter that `value` is, or that it holds as a PyTorch module; else None."""
    if isinstance(value, sys.modules["torch"].nn.Module):
        held = (member for module in value.modules() for member in vars(module).values())
    else:
        held = (member for member in [value])
    for member in held:
        if isinstance(member, Parameter) or (isinstance(member, Module) and member._framework == "nervure"):
            return member
    return None

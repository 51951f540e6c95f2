"""Modules that hold other modules. `nervure.torch.nn` uses PyTorch's own in their place."""

import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from nervure.nn._module import Module
from nervure.nn._parameter import Parameter

__all__ = ["ModuleDict", "ModuleList", "ParameterList", "Sequential"]


class _Ordered(Module):
    def _name(self, index: int) -> str:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(
                f"index {index} is out of range for a {type(self).__name__} of {len(self)} layers."
            )
        return list(self._modules)[index]

    def _renumber(self, modules: list[Module]) -> None:
        checked = ModuleList(modules)  # a bad member raises before this container changes
        for name in list(self._modules):
            delattr(self, name)
        self.extend(checked)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Module]:
        return iter(self._modules.values())

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module(self._name(index), module)

    def __delitem__(self, index: int | slice) -> None:
        modules = list(self)
        del modules[index]
        self._renumber(modules)

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        return self.extend(modules)

    def append(self, module: Module) -> Self:
        """Add a layer at the end."""
        number = len(self)
        while str(number) in self._modules:  # a slice keeps its layers' names
            number += 1
        self.add_module(str(number), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        """Add layers at the end."""
        for module in list(modules):
            self.append(module)
        return self

    def insert(self, index: int, module: Module) -> None:
        """Add a layer before position `index`, and number all the layers afresh."""
        modules = list(self)
        modules.insert(index, module)
        self._renumber(modules)

    def pop(self, index: int) -> Module:
        """Remove a layer and return it."""
        module = self._modules[self._name(index)]
        del self[index]
        return module


class Sequential(_Ordered):
    """Layers applied in turn: `Sequential(a, b)`, or `Sequential({"first": a, "second": b})` to name them."""

    def __init__(self, *modules: Any) -> None:
        super().__init__()
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self.add_module(name, module)
        else:
            self.extend(modules)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Sequential(dict(list(self._modules.items())[index]))
        return self._modules[self._name(index)]

    def forward(self, input: Any) -> Any:
        for module in self._modules.values():
            input = module(input)
        return input


class ModuleList(_Ordered):
    """A list whose layers are registered."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def __getitem__(self, index: int | slice) -> Any:
        return ModuleList(list(self)[index]) if isinstance(index, slice) else self._modules[self._name(index)]


class ParameterList(Module):
    """A fixed list of parameters that are registered."""

    def __init__(self, values: Iterable[Parameter] = ()) -> None:
        super().__init__()
        for number, value in enumerate(values):
            self.register_parameter(str(number), value)

    def __len__(self) -> int:
        return len(self._parameters)

    def __iter__(self) -> Iterator[Parameter]:
        return iter(self._parameters.values())

    def __getitem__(self, index: int) -> Parameter:
        return list(self)[index]


class ModuleDict(Module):
    """A dict whose layers are registered."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        super().__init__()
        self.update(() if modules is None else modules)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def __contains__(self, key: str) -> bool:
        return key in self._modules

    def __getitem__(self, key: str) -> Any:
        return self._modules[key]

    def __setitem__(self, key: str, module: Module) -> None:
        self.add_module(key, module)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def pop(self, key: str) -> Module:
        """Remove a layer and return it."""
        module = self[key]
        delattr(self, key)
        return module

    def keys(self) -> KeysView[str]:
        """The names."""
        return self._modules.keys()

    def values(self) -> ValuesView[Module]:
        """The layers."""
        return self._modules.values()

    def items(self) -> ItemsView[str, Module]:
        """The names with their layers."""
        return self._modules.items()

    def update(self, modules: Any) -> None:
        """Add or replace layers, from a mapping or from pairs."""
        for key, module in dict(modules).items():
            self[key] = module

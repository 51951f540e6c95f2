"""Layers that hold a sub-layer for each type of node or edge, with DGL's arguments and keys."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

from nervure._frameworks import bridge_of
from nervure._op import Array
from nervure._primitives.checks import check_choice
from nervure.errors import ArgumentError, DTypeError, MissingFieldError
from nervure.graph._arguments import check_graph
from nervure.graph._graph import Graph
from nervure.nn._graph_layer import GraphLayer

__all__ = ["HeteroEmbedding", "HeteroGraphConv", "HeteroLinear"]


def _by_type(layer: Any, name: str, value: Any) -> Mapping[Any, Any]:
    if not hasattr(value, "items"):
        raise DTypeError(
            f"{type(layer).__name__}: {name} must be a dict with an entry for each type, got "
            f"{type(value).__name__}."
        )
    return value


def _module(layer: Any, modules: Any, *keys: Any) -> Any:
    """The sub-layer under the first of `keys` that has one."""
    for key in keys:
        if str(key) in modules:
            return modules[str(key)]
    raise MissingFieldError(
        f"{type(layer).__name__}: there is no sub-layer for the type {keys[0]!r}, only for "
        f"{', '.join(modules)}. Give it one when building the layer."
    )


def combined(how: str, results: list[Array], dsttype: str) -> Array:
    """The results of the relations into one type of node, as one array."""
    if len({tuple(result.shape) for result in results}) > 1:
        raise ArgumentError(
            f"HeteroGraphConv: the results for {dsttype!r} need one shape to be combined by {how!r}, got "
            f"{[tuple(result.shape) for result in results]}."
        )
    if how in ("sum", "mean"):
        total = functools.reduce(operator.add, results)
        return total if how == "sum" else total / len(results)
    stack = bridge_of("HeteroGraphConv", result=results[0]).namespace.stack
    return stack(results, axis=1) if how == "stack" else getattr(stack(results), how)(0)[0]


class HeteroGraphConv(GraphLayer):
    """Runs `mods[relation]` on each relation, and combines the results for each type of destination.

    A key is a relation's name or triple. `aggregate` is "sum", "mean", "max", "min", "stack" (on axis 1) or
    `f(results, dsttype)`. The sub-layers are told to accept nodes without in-edges.
    """

    def __init__(self, mods: Mapping[Any, Any], aggregate: str | Callable[..., Array] = "sum") -> None:
        super().__init__()
        self.mod_dict = _by_type(self, "mods", mods)
        self.mods = self._kit.ModuleDict({str(key): module for key, module in mods.items()})
        for module in self.mods.values():
            if callable(allow := getattr(module, "set_allow_zero_in_degree", None)):
                allow(True)
        if not callable(aggregate):
            check_choice("HeteroGraphConv", "aggregate", aggregate, ("sum", "mean", "max", "min", "stack"))
        self.agg_fn = aggregate if callable(aggregate) else functools.partial(combined, aggregate)

    def _get_module(self, etype: Any) -> Any:
        return _module(self, self.mods, etype, *etype[1:2] if isinstance(etype, tuple) else ())

    def forward(
        self, g: Graph, inputs: Any, mod_args: Mapping[str, Any] | None = None,
        mod_kwargs: Mapping[str, Any] | None = None,
    ) -> dict[str, Array]:  # fmt: skip
        """`inputs` is a dict by node type, or a pair of them. A relation is skipped if an end has no input.

        `mod_args` and `mod_kwargs` hold further arguments, by the relation's name.
        """
        check_graph("HeteroGraphConv", g)
        src, dst = (
            _by_type(self, "inputs", end) for end in (inputs if isinstance(inputs, tuple) else [inputs] * 2)
        )
        if g.is_block and not isinstance(inputs, tuple):
            dst = {name: src[name][: g.num_dst_nodes(name)] for name in g.dsttypes if name in src}
        results: dict[str, list[Array]] = {name: [] for name in g.dsttypes}
        for triple in g.canonical_etypes:
            source, name, destination = triple
            if source in src and destination in dst:
                arguments, options = (mod_args or {}).get(name, ()), (mod_kwargs or {}).get(name, {})
                ends = src[source], dst[destination]
                results[destination].append(self._get_module(triple)(g[triple], ends, *arguments, **options))
        return {name: self.agg_fn(found, name) for name, found in results.items() if found}


class HeteroLinear(GraphLayer):
    """A `Linear` for each type in the dict `in_size`."""

    def __init__(self, in_size: Mapping[Any, int], out_size: int, bias: bool = True) -> None:
        super().__init__()
        widths = _by_type(self, "in_size", in_size).items()
        self.linears = self._kit.ModuleDict(
            {str(key): self._kit.Linear(n, out_size, bias) for key, n in widths}
        )

    def forward(self, feat: Mapping[Any, Array]) -> dict[Any, Array]:
        """A dict of (..., in) to a dict of (..., out)."""
        return {key: _module(self, self.linears, key)(x) for key, x in _by_type(self, "feat", feat).items()}


class HeteroEmbedding(GraphLayer):
    """An `Embedding` for each type in the dict `num_embeddings`."""

    def __init__(self, num_embeddings: Mapping[Any, int], embedding_dim: int) -> None:
        super().__init__()
        self.raw_keys = {str(key): key for key in _by_type(self, "num_embeddings", num_embeddings)}
        self.embeds = self._kit.ModuleDict(
            {str(key): self._kit.Embedding(rows, embedding_dim) for key, rows in num_embeddings.items()}
        )

    @property
    def weight(self) -> dict[Any, Array]:
        """Each type's table."""
        return {self.raw_keys[key]: table.weight for key, table in self.embeds.items()}

    def reset_parameters(self) -> None:
        """Draw the tables by Xavier uniform. As in DGL, a new layer's are standard normal."""
        for weight in self.weight.values():
            self._init.xavier_uniform_(weight)

    def forward(self, input_ids: Mapping[Any, Array]) -> dict[Any, Array]:
        """A dict of ids (...) to a dict of (..., embedding_dim)."""
        given = _by_type(self, "input_ids", input_ids)
        return {key: _module(self, self.embeds, key)(ids) for key, ids in given.items()}

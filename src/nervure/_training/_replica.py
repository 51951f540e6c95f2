"""One rank's copy of a model, and what keeps it equal to the others."""

import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nervure import _ranks
from nervure._training._engine import Engine, memory_of
from nervure._training._shares import is_sharded
from nervure.errors import ArgumentError, DeviceError


def sharded_names(model: Any) -> set[str]:
    """The keys of the state dict whose values are this rank's own."""
    return {
        f"{path}.{name}".removeprefix(".")
        for path, module in model.named_modules(remove_duplicate=False)
        for name, tensor in (*module._parameters.items(), *module._buffers.items())
        if is_sharded(tensor)
    }


def is_wrapped(engine: Engine) -> bool:
    """Whether the model is in PyTorch's `DistributedDataParallel`, whose users divide the data themselves."""
    return bool(engine.torch) and isinstance(engine.model, engine.torch.nn.parallel.DistributedDataParallel)


def shared_buffers(model: Any) -> dict[str, Any]:
    stored = model.state_dict().keys()
    dense = {name: x for name, x in model.named_buffers() if "sparse" not in str(getattr(x, "layout", ""))}
    return {name: x for name, x in dense.items() if name in stored and not is_sharded(x)}


def check_own_gpus(engine: Engine) -> None:
    """NCCL refuses two ranks on one GPU, in words that its first line does not hold."""
    card = None
    if engine.gpu is not None:
        card = str(sys.modules["torch"].get_device_module(engine.gpu).get_device_properties(engine.gpu).uuid)
    cards = _ranks.all_gather(card)
    for rank, card in enumerate(cards):
        if card is not None and cards.index(card) < rank:
            raise DeviceError(
                f"fit: ranks {cards.index(card)} and {rank} are on the same GPU. Start no more ranks on a "
                "host than it has GPUs, and name the device 'cuda', after nervure.distributed.init()."
            )


def check_alike(tensors: Mapping[str, Any]) -> None:
    """The transport ends the process when two ranks disagree on the size of a message."""
    for name, x in tensors.items():
        if type(x).__name__.startswith("Uninitialized"):
            raise ArgumentError(f"fit: {name!r} is of a lazy layer. Run one batch through the model first.")
    own = {name: (tuple(x.shape), str(x.dtype), x.requires_grad) for name, x in tensors.items()}
    first, *others = _ranks.all_gather(own)
    for rank, theirs in enumerate(others, 1):
        for name in {**first, **theirs}:
            if first.get(name) != theirs.get(name):
                raise ArgumentError(
                    f"fit: every rank must build the same model, but the shape, dtype and requires_grad of "
                    f"{name!r} are {first.get(name)} on rank 0 and {theirs.get(name)} on rank {rank}."
                )


def copy_from_first(tensors: Iterable[Any]) -> None:
    for tensor in tensors:
        _ranks.broadcast(memory_of(tensor))


def clip(engine: Engine, parameters: list[Any], limit: float) -> None:
    """Clip by the norm of all the gradients, where each rank holds a part of some."""
    common, own = (
        float(engine.clip([p for p in parameters if is_sharded(p) == sharded], math.inf)) ** 2
        for sharded in (False, True)
    )
    norm = math.sqrt(common + _ranks.all_reduce(np.array(own)).item())
    if (scale := limit / (norm + 1e-6)) < 1:  # as `clip_grad_norm_` has it
        for parameter in parameters:
            if parameter.grad is not None:
                parameter.grad.mul_(scale)

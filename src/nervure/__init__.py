"""Fast neural-network operators for graphs, with the dense layers and the training engine around them."""

import os as _os
from typing import TYPE_CHECKING

from nervure import _lazy, errors
from nervure._runtime.random import manual_seed
from nervure._runtime.threads import get_num_threads, set_num_threads  # also installs the fork hook

if TYPE_CHECKING:
    from nervure import blas, data, dense, distributed, graph, io, models, nn, optim, points, sequence
    from nervure import compat as compat
    from nervure import keras as keras
    from nervure import torch as torch
    from nervure._autograd import Tensor, autocast, grad, no_grad, tensor
    from nervure._profiling import Plan, Profile, memory_limit, plan, profile
    from nervure._runtime.memory import empty_cache
    from nervure._training import History, fit, predict, summary

__version__ = "0.1.0"

if "LOCAL_WORLD_SIZE" in _os.environ:  # under torchrun
    from nervure._ranks import cores as _cores

    _cores.take_share()

# `compat`, `keras` and `torch` are public too, but a star import must not load a framework.
__all__ = [
    "History",
    "Plan",
    "Profile",
    "Tensor",
    "autocast",
    "blas",
    "data",
    "dense",
    "distributed",
    "empty_cache",
    "errors",
    "fit",
    "get_num_threads",
    "grad",
    "graph",
    "io",
    "manual_seed",
    "memory_limit",
    "models",
    "nn",
    "no_grad",
    "optim",
    "plan",
    "points",
    "predict",
    "profile",
    "sequence",
    "set_num_threads",
    "summary",
    "tensor",
]

__getattr__, __dir__ = _lazy.exports(
    __name__,
    {
        **{
            name: f".{name}"
            for name in (
                "blas",
                "compat",
                "data",
                "dense",
                "distributed",
                "graph",
                "io",
                "keras",
                "models",
                "nn",
                "optim",
                "points",
                "sequence",
                "torch",
            )
        },
        **{name: f"._autograd:{name}" for name in ("Tensor", "autocast", "grad", "no_grad", "tensor")},
        **{name: f"._training:{name}" for name in ("History", "fit", "predict", "summary")},
        **{name: f"._profiling:{name}" for name in ("Plan", "Profile", "memory_limit", "plan", "profile")},
        "empty_cache": "._runtime.memory:empty_cache",
    },
    unlisted=("keras",),
)

"""Saving and restoring all that decides the rest of a run.

A place inside an epoch is restored by winding the loader and the generators back to the epoch's start,
passing over the batches already used, and then winding the generators forward to where they were.
"""

from __future__ import annotations

import copy
import posixpath
import random
import sys
import time
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from nervure._runtime.random import generator
from nervure.data import DataLoader
from nervure.io._checkpoint import load, save
from nervure.io._files import File

if TYPE_CHECKING:
    from nervure._training._run import Run

_VERSION = 1


class Checkpoint:
    def __init__(self, path: Any, run: Run) -> None:
        self.file, self._run = File.at(path), run
        self._torch = run.engine.torch
        self.written = time.monotonic()
        self._epoch_start: dict[str, Any] = {}
        self._interrupted: dict[str, Any] | None = None

    def _generators(self) -> dict[str, Any]:
        return {
            "nervure": generator().bit_generator.state,
            "python": random.getstate(),
            "numpy": np.random.get_state(legacy=False),  # noqa: NPY002
            "torch": self._torch and self._torch.get_rng_state(),
        }

    def _set_generators(self, state: dict[str, Any]) -> None:
        generator().bit_generator.state = state["nervure"]
        random.setstate(state["python"])
        np.random.set_state(state["numpy"])  # noqa: NPY002
        if self._torch:
            self._torch.set_rng_state(self._torch.as_tensor(state["torch"]))

    def _loader(self, batches: Any) -> Any:
        if hasattr(batches, "state_dict"):
            return copy.deepcopy(batches.state_dict())
        own: Any = getattr(batches, "generator", None)  # PyTorch's DataLoader
        return own.get_state() if hasattr(own, "get_state") else None

    def _set_loader(self, batches: Any, state: Any) -> None:
        if hasattr(batches, "state_dict"):
            batches.load_state_dict(state)
        elif state is not None:
            batches.generator.set_state(sys.modules["torch"].as_tensor(state))

    def _now(self) -> dict[str, Any]:
        return {"generators": self._generators(), "batches": self._loader(self._run.batches)}

    def _recipe(self) -> dict[str, Any]:
        """What a run must share with the one that it continues."""
        run = self._run
        return {
            "engine": run.engine.bridge.NAME,
            "optimizer": type(run.optimizer).__name__,
            "scheduler": None if run.scheduler is None else type(run.scheduler).__name__,
            "figures": run.names,
            "monitor": run.best and (run.best.monitor, run.best.sign),
            "kind of loader": type(run.batches).__name__,
            "batches per epoch": run.length,
        }

    def _options(self) -> dict[str, str]:
        """The arguments that the optimiser was made with, which no schedule alters."""
        return {name: repr(value) for name, value in self._run.optimizer.defaults.items()}

    def _changed_options(self, saved: dict[str, str]) -> list[str]:
        changed = [name for name, value in self._options().items() if saved.get(name, value) != value]
        if changed and self._run.scheduler is not None:
            raise self.file.error(
                f"is of a schedule that began with {changed[0]}={saved[changed[0]]}; "
                "use that, or choose another path"
            )
        return changed

    def start_epoch(self) -> Iterator[Any]:
        """The batches that this epoch has yet to use."""
        batches, skip = self._run.batches, self._run.position
        self._epoch_start = self._now()
        if getattr(type(batches), "__iter__", None) is DataLoader.__iter__:
            remaining = batches._iterate(skip)
        else:
            remaining = iter(batches)
            deque(islice(remaining, skip), maxlen=0)
        if self._interrupted is not None:
            self._set_generators(self._interrupted)
            self._interrupted = None
        return remaining

    def write(self) -> None:
        run = self._run
        run.check_weights()
        run.tick()
        state = {
            "fit_version": _VERSION,
            "recipe": self._recipe(),
            "model": run.engine.model,
            "optimizer": run.optimizer,
            "options": self._options(),
            "scheduler": run.scheduler,
            "history": dict(run.history),
            "totals": {**vars(run.history), "stopped": None},
            "best": run.best and {"score": run.best.score, "weights": run.best.weights},
            "epoch_start": self._epoch_start if run.position else self._now(),
            "generators": self._generators() if run.position else None,
            "validation": self._loader(run.validation),
            "position": run.position,
            "rate": run.rate,
            "means": vars(run.means),
            "loss_scale": run.scale and vars(run.scale),
        }
        save(state, self.file.shown)
        self.written = time.monotonic()

    def resume(self) -> None:
        """Continue from the file, if there is one."""
        with self.file.reading("cannot be opened"):
            if not self.file.fs.exists(self.file.path):
                # A path that cannot be made fails now, and not after the first epoch.
                self.file.fs.makedirs(posixpath.dirname(self.file.path), exist_ok=True)
                return
        run, state = self._run, load(self.file.shown)
        with self.file.reading("does not fit this run; choose another path"):
            self._check(state)
            # Whoever lowers the rate after a divergence means to go on with the new one.
            for name in self._changed_options(state["options"]):
                for old, new in zip(
                    state["optimizer"]["param_groups"], run.optimizer.param_groups, strict=True
                ):
                    old[name] = new[name]
            run.optimizer.load_state_dict(run.engine.tensors(state["optimizer"]))
            run.engine.model.load_state_dict(run.engine.tensors(state["model"]))
            if run.scheduler is not None:
                run.scheduler.load_state_dict(state["scheduler"])
            if run.best is not None:
                vars(run.best).update(state["best"])
            if run.scale is not None:  # a run may go on in another precision
                vars(run.scale).update(state.get("loss_scale") or {})
            run.history.update(state["history"])
            vars(run.history).update(state["totals"])
            vars(run.means).update(state["means"])
            run.position, run.rate, self._interrupted = state["position"], state["rate"], state["generators"]
            self._set_loader(run.validation, state["validation"])
            self._set_loader(run.batches, state["epoch_start"]["batches"])
            self._set_generators(state["epoch_start"]["generators"])

    def _check(self, state: Any) -> None:
        if not isinstance(state, dict) or not isinstance(state.get("fit_version"), int):
            raise self.file.error("exists and is not a checkpoint of fit; choose another path")
        if state["fit_version"] > _VERSION:
            raise self.file.error(
                f"is a checkpoint of version {state['fit_version']}, not {_VERSION}; upgrade nervure"
            )
        theirs, ours = (
            {**recipe, **{f"weight {name} of shape": tuple(value.shape) for name, value in weights.items()}}
            for recipe, weights in (
                (state["recipe"], state["model"]),
                (self._recipe(), self._run.engine.model.state_dict()),
            )
        )
        for name in {**theirs, **ours}:
            if theirs.get(name) != ours.get(name):
                raise self.file.error(
                    f"is of a run with {name} {theirs.get(name)}, but this has {ours.get(name)}; "
                    "choose another path"
                )

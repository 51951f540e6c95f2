"""Saving and restoring all that decides the rest of a run.

A place inside an epoch is restored by winding the loader and the generators back to the epoch's start,
passing over the batches already used, and then winding the generators forward to where they were.

Only rank 0 touches the file. It holds rank 0's state, and under "ranks" what each other rank has instead.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from nervure import _ranks
from nervure._training._draws import loader_state, set_loader_state
from nervure._training._replica import sharded_names
from nervure._training._shares import is_sharded
from nervure.io._checkpoint import load, save, to_host
from nervure.io._files import File

if TYPE_CHECKING:
    from nervure._training._run import Run

_VERSION = 2  # which added "ranks". One process has none, and still writes version 1.
_OWN = ("epoch_start", "generators", "validation")


class Checkpoint:
    def __init__(self, path: Any, run: Run) -> None:
        self.file, self._run = File.at(path), run
        self.written = time.monotonic()
        self._epoch_start: dict[str, Any] = {}
        self._interrupted: dict[str, Any] | None = None

    def _on_first(self, action: Callable[[], Any]) -> Any:
        return action() if self._run.ranks == 1 else _ranks.from_first(action)

    def _now(self) -> dict[str, Any]:
        return {"generators": self._run.draws.state(), "batches": loader_state(self._run.batches)}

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
        self._epoch_start = self._now()
        remaining = self._run.remaining()
        if self._interrupted is not None:
            self._run.draws.restore(self._interrupted)
            self._interrupted = None
        return remaining

    def write(self) -> None:
        run = self._run
        run.check_weights()
        run.tick()
        state = {
            "fit_version": 1,
            "recipe": self._recipe(),
            "model": run.engine.model,
            "optimizer": run.optimizer,
            "options": self._options(),
            "scheduler": run.scheduler,
            "history": dict(run.history),
            "totals": {**vars(run.history), "stopped": None},
            "best": run.best and {"score": run.best.score, "weights": run.best.weights},
            "epoch_start": self._epoch_start if run.position else self._now(),
            "generators": run.draws.state() if run.position else None,
            "validation": loader_state(run.validation),
            "position": run.position,
            "rate": run.rate,
            "means": vars(run.means),
            "loss_scale": run.scale and vars(run.scale),
        }
        if run.ranks > 1:
            parts = _ranks.gather(self._own_part(state) if _ranks.rank() else None)
            state |= {"fit_version": _VERSION, "ranks": parts[1:], "sharded": run.sharded}
        self._on_first(lambda: save(state, self.file.shown))
        self.written = time.monotonic()

    def _own_part(self, state: dict[str, Any]) -> dict[str, Any]:
        run = self._run
        names, best = sharded_names(run.engine.model), run.best and run.best.weights
        numbers = [number for number, parameter in enumerate(run.parameters()) if is_sharded(parameter)]
        gathered = run.optimizer.state_dict()["state"]
        return {
            **{key: state[key] for key in _OWN},
            "model": {name: to_host(x) for name, x in run.engine.model.state_dict().items() if name in names},
            "best": {name: x for name, x in (best or {}).items() if name in names},
            "optimizer": {number: gathered.get(number, {}) for number in numbers},
        }

    def _read(self) -> Any:
        with self.file.reading("cannot be opened"):
            if not self.file.exists():
                # A path that cannot be made fails now, and not after the first epoch.
                self.file.folder.make_folder()
                return None
        state = load(self.file.shown)
        if not isinstance(state, dict) or not isinstance(state.get("fit_version"), int):
            raise self.file.error("exists and is not a checkpoint of fit; choose another path")
        if state["fit_version"] > _VERSION:
            raise self.file.error(
                f"is a checkpoint of version {state['fit_version']}, not {_VERSION}; upgrade nervure"
            )
        return state

    def _own_state(self) -> Any:
        """The file's content as this rank is to have it, or None if there is no file."""
        parts: list[Any] = []

        def common() -> Any:
            if (state := self._read()) is not None:
                with self.file.reading("is damaged"):
                    parts.extend([None, *state.pop("ranks", ())])
                state["ranks"] = len(parts)
            return state

        if (state := self._on_first(common)) is not None:
            with self.file.reading("is damaged"):
                self._adapt(state, parts)
        return state

    def _adapt(self, state: dict[str, Any], parts: list[Any]) -> None:
        run = self._run
        if state["ranks"] != run.ranks:
            if state.get("sharded") or run.sharded:
                raise self.file.error(
                    f"is of a run on {state['ranks']} rank(s), and sharded data or weights cannot move to "
                    f"{run.ranks}; start as many, or choose another path"
                )
            for streams in (state["epoch_start"]["generators"], state["generators"] or {}):
                streams.pop("own", None)
        elif run.ranks > 1 and (part := _ranks.scatter(parts)) is not None:
            state |= {key: part[key] for key in _OWN}
            state["model"].update(part["model"])
            state["optimizer"]["state"].update(part["optimizer"])
            if part["best"]:
                state["best"]["weights"].update(part["best"])

    def resume(self) -> None:
        """Continue from the file, if there is one."""
        run, state = self._run, self._own_state()
        if state is None:
            return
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
            set_loader_state(run.validation, state["validation"])
            set_loader_state(run.batches, state["epoch_start"]["batches"])
            run.draws.restore(state["epoch_start"]["generators"])

    def _check(self, state: Any) -> None:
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

"""The folder of a run.

The model's file holds all that `predict` needs, so a folder is never half of one model and half of another.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from nervure._cli._settings import MODELS
from nervure._secrets import redacted
from nervure.errors import ArgumentError, FileError
from nervure.io._checkpoint import DRAFT, check_writable, read_state, serialised, write_together
from nervure.io._files import File, quoted

VERSION = 1
MODEL, METRICS, PLOT = "model.safetensors", "metrics.json", "learning_curve.png"


def _public(value: Any) -> Any:
    """A path, or options that hold paths, without the secrets of URLs."""
    if isinstance(value, dict):
        return {name: _public(item) for name, item in value.items()}
    return redacted(value) if isinstance(value, str) else value


class Folder:
    def __init__(self, path: str) -> None:
        if not path:
            raise ArgumentError("the name of the run's folder is empty")
        self.place = File.at(path)

    def file(self, name: str) -> File:
        return self.place.child(name)

    def has(self, name: str) -> bool:
        return self.file(name).exists()

    def remove(self, name: str) -> None:
        if self.has(name):
            with self.file(name).reading("cannot be removed"):
                self.place.fs.rm_file(self.file(name).path)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Fail now, not after training, if the run cannot go here. A failure leaves no empty folder."""
        place = self.place
        if place.exists() and not place.is_folder():
            raise place.error("is a file; --out takes a folder")
        if self.has(MODEL) and b"run_version" not in self.file(MODEL).head(1024):
            raise self.file(MODEL).error(
                "was not written by nervure train, and would be lost; choose another --out"
            )
        above = (Path(place.path), *Path(place.path).parents) if place.is_local else ()
        created = [path for path in above if not os.path.exists(path)]
        try:
            check_writable(place)
            drafts = [name for name in self._names() if fnmatch(name, DRAFT.format("*"))]
            yield
        except BaseException:
            with suppress(OSError):
                for path in created:
                    path.rmdir()
            raise
        for draft in drafts:  # it has outlasted a whole training, so its writer was killed
            with suppress(FileError):
                self.remove(draft)

    def _names(self) -> list[str]:
        return self.place.names() if self.place.is_folder() else []  # an object store has no empty folders

    def write(self, recipe: dict[str, Any], model: Any, metrics: dict[str, Any], plot: bytes | None) -> None:
        """The model goes in place last. If it does not, the files that describe the old one are put back."""
        recipe = {**recipe, **{name: _public(recipe[name]) for name in ("settings", "reading")}}
        metrics = {**metrics, **{name: _public(metrics[name]) for name in ("settings", "data")}}
        notes = {METRICS: (json.dumps(metrics, indent=1) + "\n").encode(), **({PLOT: plot} if plot else {})}
        stored = serialised({"run_version": VERSION, "recipe": recipe, "weights": model})
        old = {name: self._content(name) for name in notes}
        try:
            write_together({self.file(name): content for name, content in {**notes, MODEL: stored}.items()})
        except FileError:
            with suppress(FileError):
                self._restore(old)
            raise
        if plot is None:
            self.remove(PLOT)  # it would show an earlier run

    def _content(self, name: str) -> bytes | None:
        return self.file(name).read_bytes() if self.file(name).is_file() else None

    def _restore(self, old: dict[str, bytes | None]) -> None:
        for name, content in old.items():
            if self._content(name) == content:
                continue
            if content is None:
                self.remove(name)
            else:
                write_together({self.file(name): content})

    def read(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The recipe and the weights."""
        if not self.place.exists():
            raise self.place.error("no such file or folder")
        if self.place.is_folder() and not self.has(MODEL):
            raise self.place.error(f"holds no {MODEL}; give the --out of a training that has finished")
        file = self.file(MODEL) if self.place.is_folder() else self.place
        stored = read_state(file)
        if not isinstance(stored, dict) or not isinstance(stored.get("run_version"), int):
            raise file.error("was not written by nervure train")
        if stored["run_version"] > VERSION:
            raise file.error(f"is a run of version {stored['run_version']}, not {VERSION}; upgrade nervure")
        with file.reading("is damaged"):
            if (name := stored["recipe"]["settings"]["model"]) not in MODELS:
                raise file.error(f"holds the unknown model {quoted(name)}; upgrade nervure")
            return stored["recipe"], stored["weights"]

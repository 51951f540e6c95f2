"""The folder of a run.

The model's file holds all that `predict` needs, so a folder is never half of one model and half of another.
"""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from nervure._cli._settings import MODELS
from nervure.errors import ArgumentError
from nervure.io._checkpoint import DRAFT, load, serialised, write_together
from nervure.io._files import File, quoted

VERSION = 1
MODEL, METRICS, PLOT = "model.safetensors", "metrics.json", "learning_curve.png"


class Folder:
    def __init__(self, path: str) -> None:
        if not path:
            raise ArgumentError("the name of the run's folder is empty")
        self.place = File.at(path)

    def file(self, name: str) -> File:
        return self.place.child(name)

    def has(self, name: str) -> bool:
        with self.place.reading("cannot be opened"):
            return bool(self.place.fs.exists(self.file(name).path))

    def remove(self, name: str) -> None:
        if self.has(name):
            with self.file(name).reading("cannot be removed"):
                self.place.fs.rm_file(self.file(name).path)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Fail now, not after training, if the run cannot go here. A failure leaves no empty folder."""
        place = self.place
        if self.has("") and not place.is_folder():
            raise place.error("is a file; --out takes a folder")
        if self.has(MODEL) and not self._holds_a_run():
            raise self.file(MODEL).error(
                "was not written by nervure train, and would be lost; choose another --out"
            )
        created: list[Path] = []
        drafts = list(Path(place.path).glob(DRAFT.format("*"))) if place.is_local else []
        try:
            if place.is_local:
                with place.reading("cannot be written"):
                    created = [
                        path for path in (Path(place.path), *Path(place.path).parents) if not path.exists()
                    ]
                    os.makedirs(place.path, exist_ok=True)
                    tempfile.TemporaryFile(dir=place.path).close()
            yield
        except BaseException:
            with suppress(OSError):
                for path in created:
                    path.rmdir()
            raise
        for draft in drafts:  # it has outlasted a whole training, so its writer was killed
            draft.unlink(missing_ok=True)

    def _holds_a_run(self) -> bool:
        file = self.file(MODEL)
        with file.reading("cannot be read"):
            return b"run_version" in file.fs.cat_file(file.path, 0, 1024)

    def write(self, recipe: dict[str, Any], model: Any, metrics: dict[str, Any], plot: bytes | None) -> None:
        contents = {
            self.file(MODEL): serialised({"run_version": VERSION, "recipe": recipe, "weights": model}),
            self.file(METRICS): (json.dumps(metrics, indent=1) + "\n").encode(),
        }
        write_together(contents if plot is None else {**contents, self.file(PLOT): plot})
        if plot is None:
            self.remove(PLOT)  # it would show an earlier run

    def read(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The recipe and the weights."""
        if not self.has(""):
            raise self.place.error("no such file or folder")
        if self.place.is_folder() and not self.has(MODEL):
            raise self.place.error(f"holds no {MODEL}; give the --out of a training that has finished")
        file = self.file(MODEL) if self.place.is_folder() else self.place
        stored = load(file.shown)
        if not isinstance(stored, dict) or not isinstance(stored.get("run_version"), int):
            raise file.error("was not written by nervure train")
        if stored["run_version"] > VERSION:
            raise file.error(f"is a run of version {stored['run_version']}, not {VERSION}; upgrade nervure")
        with file.reading("is damaged"):
            if (name := stored["recipe"]["settings"]["model"]) not in MODELS:
                raise file.error(f"holds the unknown model {quoted(name)}; upgrade nervure")
            return stored["recipe"], stored["weights"]

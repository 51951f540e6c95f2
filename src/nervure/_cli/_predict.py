"""`nervure predict`."""

import csv
import io
import os
from itertools import compress
from typing import Any

import numpy as np

from nervure._cli._folder import Folder
from nervure._cli._output import result, say
from nervure._cli._settings import MODELS
from nervure._cli._task import kind_of
from nervure._training import predict
from nervure.errors import ArgumentError, FileError, NervureError
from nervure.io._checkpoint import write_together
from nervure.io._files import File
from nervure.io._table import inert

_HEADER = "id,prediction,confidence"


def predict_file(run: str, path: str, reading: dict[str, Any], out: str) -> None:
    folder = Folder(run)
    recipe, weights = folder.read()
    name = MODELS[recipe["settings"]["model"]].kind
    kind = kind_of(name)
    with folder.place.reading("holds a damaged model"):
        model = kind.build(recipe)
        model.load_state_dict(weights)
    if name == "points":
        from nervure._cli._points_predict import label_file

        return label_file(model, recipe, path, reading, out)
    file = _destination(out, folder.place, File.at(path))
    notes: list[str] = []
    ids, batches = kind.inputs(path, _read(kind, path, reading, recipe["reading"]), recipe, notes)
    scores = predict(model, batches)
    if not np.isfinite(scores).all():
        raise FileError(
            f"{path}: the model's scores overflow; are the values in the units it was trained on?"
        )
    classes, confidence = _decided(scores.astype(np.float64), recipe)
    cells = [*map(str, ids.tolist()), *classes]
    safe = list(map(inert, cells))
    if safe != cells:
        notes.append("Put ' before the ids and classes that a spreadsheet would run as formulas.")
    text = io.StringIO()
    rows = zip(safe[: len(ids)], safe[len(ids) :], (f"{share:.6f}" for share in confidence), strict=True)
    csv.writer(text).writerows([_HEADER.split(","), *rows])
    write_together({file: text.getvalue().encode()})
    for note in notes:
        say(note)
    result(f"Wrote {len(ids):,} predictions to {out}.")


def _destination(out: str, *sources: File) -> File:
    """The file to write, unless it may be one of the inputs."""
    if not out:
        raise ArgumentError("--out is empty; give the name of a CSV file")
    file = File.at(out)
    home = os.path.dirname(os.path.realpath(file.path))
    places = [os.path.realpath(source.path) for source in sources]
    with file.reading("cannot be opened"):
        beside = any(home in (place, os.path.dirname(place)) for place in places) and file.fs.isfile(
            file.path
        )
        if beside and file.fs.cat_file(file.path, 0, len(_HEADER)) not in (_HEADER.encode(), b""):
            raise file.error("lies with the inputs and holds no predictions; choose another --out")
    return file


def _read(kind: Any, path: str, given: dict[str, Any], trained: dict[str, Any]) -> Any:
    """New data is read as the training data was, unless it is of another form, such as one with no labels."""
    try:
        return kind.read(path, {**trained, **given})
    except NervureError as error:
        plainer = {name: value for name, value in trained.items() if name == "features"}
        for options in (plainer, {}) if trained else ():
            try:
                return kind.read(path, {**options, **given})
            except NervureError:
                continue
        raise error


def _decided(scores: np.ndarray, recipe: dict[str, Any]) -> tuple[list[str], np.ndarray]:
    """Each row's class, and the probability of it. Several labels are joined by semicolons."""
    names, top = recipe["class_names"], scores.max(axis=1, keepdims=True)
    if recipe.get("several"):
        rows = kind_of("graphs").chosen_labels(scores)
        return [";".join(compress(names, row)) for row in rows], np.exp(-np.logaddexp(0, -top[:, 0]))
    return [names[place] for place in scores.argmax(axis=1)], 1 / np.exp(scores - top).sum(axis=1)

"""`nervure predict`."""

import csv
import io
import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np

from nervure import _ranks
from nervure._cli._features import runs
from nervure._cli._folder import Folder
from nervure._cli._output import flag, result, say
from nervure._cli._settings import MODELS
from nervure._cli._task import check_finite, kind_of
from nervure.distributed._format import holds_partitions
from nervure.errors import ArgumentError, NervureError
from nervure.io._checkpoint import write_together
from nervure.io._files import File
from nervure.io._table import inert

_CLASSES = ("id", "prediction", "confidence")
_LINKS, _TRIPLES = ("source", "target", "link_score"), ("source", "relation", "target", "link_score")

Table = tuple[Sequence[Sequence[Any]], np.ndarray]  # columns of names, and a last one of probabilities


def predict_file(
    run: str, path: str, reading: dict[str, Any], out: str, batch_size: int | None, gpu: Any, **links: Any
) -> None:
    """`links` holds `pairs` and `top`, which say what a link predictor scores."""
    folder, partitioned = Folder(run), holds_partitions(File.at(path))
    if not partitioned and _ranks.rank():
        return None
    # The other ranks' hosts need see neither the run's folder nor the file to write.
    on_first: Any = _ranks.from_first if partitioned else operator.call
    recipe, weights = on_first(folder.read)
    name, task = recipe["settings"]["model"], recipe["settings"].get("task")
    for option, value in links.items():
        if value is not None and task != "link":
            raise ArgumentError(f"{flag(option)} needs a model of --task link, but {run} holds a classifier")
    with folder.place.reading("holds a damaged model"):
        kind = kind_of(name, task)
        model = kind.build(recipe)
        model.load_state_dict(weights)
    model.to(gpu)
    if partitioned and (MODELS[name].kind != "graphs" or task not in (None, "", "node")):
        raise ArgumentError(
            f"{path} holds partitions, which are for models that classify nodes; {run} is none"
        )
    if MODELS[name].kind == "points":
        from nervure._cli._points_predict import label_file

        if batch_size is not None:
            raise ArgumentError("--batch-size does not apply to predictions for point clouds")
        return label_file(model, recipe, path, reading, out)
    on_first(
        lambda: _check_destination(out, folder.place, *map(File.at, filter(None, (path, links["pairs"]))))
    )
    notes: list[str] = []
    trained = {} if partitioned else recipe.get("partitioned", recipe["reading"])
    arguments = model, path, _read(kind, path, reading, trained), recipe, notes, batch_size
    if partitioned:
        from nervure._cli import _shards

        decided = (_decided(*found, recipe) for found in _shards.scored(*arguments))
        count = len(list(decided)) if _ranks.rank() else _write(out, _CLASSES, decided, notes)
        _ranks.barrier()  # no rank reports success before the file is there
    elif task == "link":
        from nervure._cli._links_predict import scored

        header, tables = _TRIPLES if recipe["relations"] else _LINKS, scored(*arguments, **links)
        count = _write(out, header, tables, notes)
    else:
        ids, scores = kind.scored(*arguments)
        check_finite(path, scores)
        parts = (_decided(ids[rows], scores[rows], recipe) for rows in runs(len(ids), 16 + scores.shape[1]))
        count = _write(out, _CLASSES, parts, notes)
    for note in notes:
        say(note)
    result(f"Wrote {count:,} predictions to {out}.")


def _write(out: str, header: Sequence[str], tables: Iterable[Table], notes: list[str]) -> int:
    """Write the tables as one, without holding them all, and return the number of rows."""
    count, quoted = 0, False

    def lines(rows: Iterable[Sequence[str]]) -> bytes:
        csv.writer(text := io.StringIO()).writerows(rows)
        return text.getvalue().encode()

    def pieces() -> Iterator[bytes]:
        nonlocal count, quoted
        yield lines([header])
        for names, shares in tables:
            cells = [list(map(str, column)) for column in names]
            safe = [list(map(inert, column)) for column in cells]
            count, quoted = count + len(shares), quoted or safe != cells
            yield lines(zip(*safe, (f"{share:.6f}" for share in shares.tolist()), strict=True))

    write_together({File.at(out): pieces()})
    if quoted:
        notes.append("Put ' before the ids and classes that a spreadsheet would run as formulas.")
    return count


def _check_destination(out: str, *sources: File) -> None:
    """Refuse to write a file that may be one of the inputs."""
    if not out:
        raise ArgumentError("--out is empty; give the name of a CSV file")
    file = File.at(out)
    home = os.path.dirname(os.path.realpath(file.path))
    places = [os.path.realpath(source.path) for source in sources]
    with file.reading("cannot be opened"):
        beside = any(home in (place, os.path.dirname(place)) for place in places) and file.is_file()
        ours = tuple(",".join(header).encode() for header in (_CLASSES, _LINKS, _TRIPLES))
        if beside and (start := file.head(64)) and not start.startswith(ours):
            raise file.error("lies with the inputs and holds no predictions; choose another --out")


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


def _decided(ids: np.ndarray, scores: np.ndarray, recipe: dict[str, Any]) -> Table:
    """Each row's id, its class and the probability of that. Several labels are joined by semicolons."""
    scores = np.asarray(scores, np.float64)
    names, top = recipe["class_names"], scores.max(axis=1, keepdims=True)
    if recipe.get("several"):
        from nervure._cli._graphs import chosen_labels

        classes = [";".join(compress(names, row)) for row in chosen_labels(scores)]
        return (ids.tolist(), classes), np.exp(-np.logaddexp(0, -top[:, 0]))
    classes = [names[place] for place in scores.argmax(axis=1)]
    return (ids.tolist(), classes), 1 / np.exp(scores - top).sum(axis=1)

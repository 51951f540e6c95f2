"""CIFAR-10 and CIFAR-100, as binary records or as pickles."""

import math
import re
from typing import Any

import numpy as np

from nervure.io._files import File
from nervure.io._images import Images, checked_labels
from nervure.io._pickles import as_array, as_integers, as_text, read_pickle

ClassNames = dict[str, list[str]]  # by the column of labels

NAMES = {
    "train": re.compile(r"(?:data_batch_\d+|train)(?:\.bin)?"),
    "test": re.compile(r"test(?:_batch)?(?:\.bin)?"),
}
_SHAPE = (3, 32, 32)
_PIXELS = math.prod(_SHAPE)
_CLASSES = {"labels": 10, "coarse_labels": 20, "fine_labels": 100}
_RECORDS = {"CIFAR-10": ("labels",), "CIFAR-100": ("coarse_labels", "fine_labels")}
_DAMAGED = "is not a whole CIFAR pickle"


def is_pickle(data: bytes) -> bool:
    """No record starts so, since no label is 128."""
    return data[:1] == b"\x80" and b"\2" <= data[1:2] <= b"\5"


def read_cifar(file: File, data: bytes, label: str | None, names: ClassNames) -> Images:
    """The batches of a folder share `names`, so that it is not listed again for each."""
    pixels, columns = _unpickled(file, data) if is_pickle(data) else _records(file, data)
    images = np.array(pixels, order="C").reshape(-1, *_SHAPE)
    if not columns:
        return Images(images, None, [])
    for name, values in columns.items():
        if values.shape != (len(images),) or values.dtype.kind not in "iu":
            raise file.error(
                f"has {len(images):,} images, but {name} is {values.dtype} of shape {values.shape}"
            )
        columns[name] = checked_labels(file, values, _CLASSES[name], "the file is damaged or is not CIFAR")
    chosen = f"{label}_labels" if label else next(reversed(columns))
    if chosen not in columns:
        raise file.error(f"has no {label} labels; only CIFAR-100 has two kinds")
    if chosen not in names:
        names[chosen] = _class_names(file, chosen)
    return Images(images, columns[chosen], names[chosen])


def _records(file: File, data: bytes) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    if not data:
        raise file.error("is empty")
    fitting = [name for name, heads in _RECORDS.items() if len(data) % (_PIXELS + len(heads)) == 0]
    # A cut file can have a length that suits the other set, so a standard name decides.
    standard = any(pattern.fullmatch(file.name) for pattern in NAMES.values())
    form = ("CIFAR-10" if "batch" in file.name else "CIFAR-100") if standard else [*fitting, "CIFAR-10"][0]
    heads = _RECORDS[form]
    if form not in fitting:
        raise file.error(
            f"is named as {form}, but has the length of a {fitting[0]} file; if it is one, rename it"
            if fitting
            else f"is truncated or is not {form}: {len(data):,} bytes are not whole records of "
            f"{_PIXELS + len(heads):,}"
        )
    records = np.frombuffer(data, np.uint8).reshape(-1, len(heads) + _PIXELS)
    return records[:, len(heads) :], dict(zip(heads, records.T, strict=False))


def _entries(file: File, data: bytes) -> dict[str, Any]:
    content = read_pickle(file, data)
    if not isinstance(content, dict):
        raise ValueError("expected a dict")
    return {as_text(name): value for name, value in content.items()}


def _unpickled(file: File, data: bytes) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    with file.reading(_DAMAGED):
        entries = _entries(file, data)
        if "data" not in entries:
            raise ValueError("it has no entry 'data'")
        pixels = as_array(entries["data"])
        columns = {
            name: (as_integers if isinstance(entries[name], list) else as_array)(entries[name])
            for name in _CLASSES
            if name in entries
        }
    if pixels.dtype != np.uint8 or pixels.shape[1:] not in ((_PIXELS,), _SHAPE) or not len(pixels):
        raise file.error(f"data must be uint8 (N, {_PIXELS}), got {pixels.dtype} of shape {pixels.shape}")
    return pixels, columns


def _class_names(beside: File, column: str) -> list[str]:
    """From the text file or the pickle that the archives hold, or else the labels' numbers."""
    entry, count = f"{column[:-1]}_names", _CLASSES[column]
    text, pickled = ("batches.meta.txt", "batches.meta") if column == "labels" else (f"{entry}.txt", "meta")
    if file := beside.sibling(text):
        names = [name for line in file.read_text().split("\n") if (name := line.strip())]
    elif file := beside.sibling(pickled):
        with file.reading(_DAMAGED):
            names = _entries(file, file.read_bytes())[entry]
            names = list(map(as_text, names)) if len(names) == count else names
    else:
        return list(map(str, range(count)))
    if len(names) != count:
        raise file.error(f"has {len(names):,} names for {count} classes; give one for each, and nothing else")
    return names

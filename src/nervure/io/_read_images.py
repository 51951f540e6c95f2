"""`read_images`: finding the files of a split, and choosing their reader."""

import os
import re
import warnings
from numbers import Integral
from typing import Literal

import numpy as np

from nervure.errors import ArgumentError, FileError
from nervure.io import _cifar, _idx
from nervure.io._files import File, quoted
from nervure.io._images import Images
from nervure.io._table import MAX_CLASSES

_IDX_SPLITS = {"train": re.compile("train"), "test": re.compile("t10k|test")}
_BATCHES = {f"data_batch_{number}" for number in range(1, 6)}
_DEEPEST = 2


def read_images(
    path: str | os.PathLike[str],
    split: Literal["train", "test"] | None = None,
    *,
    label: Literal["fine", "coarse"] | None = None,
    num_classes: int | None = None,
) -> Images:
    """Read N images and their labels from a file, a folder or an fsspec URL.

    The formats are IDX, as for MNIST, and CIFAR-10 and CIFAR-100, binary or pickled. Any may be gzipped.

    Args:
        path: A data set's folder, or one file of images. Labels and names are found beside the file.
        split: Which part of a folder to read; by default "train".
        label: Which of CIFAR-100's labels to give; by default "fine".
        num_classes: The number of classes in IDX labels, whose format does not state it.

    Returns:
        `images` (N, C, H, W), as stored, which is nearly always uint8; `labels`, int64 (N,), or None if there
        are none; and `class_names`, indexed by label.

    Raises:
        FileError: A file is missing, truncated, of another kind, or has a label out of range.
    """
    for name, value, choices in (("split", split, ("train", "test")), ("label", label, ("fine", "coarse"))):
        if value not in (None, *choices):
            raise ArgumentError(f"read_images: {name}= is {' or '.join(map(repr, choices))}, got {value!r}")
    if num_classes is not None and not (isinstance(num_classes, Integral) and 0 < num_classes <= MAX_CLASSES):
        raise ArgumentError(f"read_images: num_classes= is from 1 to {MAX_CLASSES:,}, got {num_classes!r}")
    place = File.at(path)
    if not place.is_folder():
        if split is not None:
            with place.reading("cannot be opened"):
                place.fs.info(place.path)  # a mistyped folder is missing, not a file
            raise ArgumentError(f"read_images: split= applies to a folder, and {str(place)!r} is not one")
        return _read_file(place, label, num_classes, {})
    splits = find_splits(place)
    if (split or "train") not in splits:
        raise place.error(f"has no {split or 'train'} images, only {next(iter(splits))} images")
    files = splits[split or "train"]
    stems = {file.stem for file in files}
    if stems & _BATCHES and (missing := sorted(_BATCHES - stems)):
        warnings.warn(str(place.error(f"read without {', '.join(missing)}, not found")), stacklevel=2)
    names: _cifar.ClassNames = {}
    return _joined(files, [_read_file(file, label, num_classes, names) for file in files])


def _joined(files: list[File], parts: list[Images]) -> Images:
    for file, part in zip(files, parts, strict=True):
        if part.class_names != parts[0].class_names:
            raise file.error(f"does not have the same kind of labels as {quoted(files[0].name)}")
    if len(parts) == 1:
        return parts[0]
    labels = [part.labels for part in parts if part.labels is not None]
    images = np.concatenate([part.images for part in parts])
    return Images(images, np.concatenate(labels) if labels else None, parts[0].class_names)


def _read_file(file: File, label: str | None, num_classes: int | None, names: _cifar.ClassNames) -> Images:
    data = file.read_bytes()
    named_cifar = file.suffix == ".bin" or any(name.fullmatch(file.name) for name in _cifar.NAMES.values())
    if _idx.is_named_idx(file) or (_idx.starts_as_idx(data) and not named_cifar):
        if label is not None:
            raise ArgumentError(f"read_images: label= does not apply to the IDX file {str(file)!r}")
        return _idx.read_idx(file, data, num_classes)
    if not named_cifar and not _cifar.is_pickle(data):
        raise file.error("is not an IDX or CIFAR file of images; an archive must be unpacked first")
    if num_classes is not None:
        raise ArgumentError(f"read_images: num_classes= does not apply to the CIFAR file {str(file)!r}")
    return _cifar.read_cifar(file, data, label, names)


def find_splits(folder: File) -> dict[str, list[File]]:
    """The image files of "train" and "test", here or in the one folder that an archive unpacked to."""
    place = folder
    for _ in range(_DEEPEST + 1):
        children = place.children()
        inner = set(filter(File.is_folder, children))
        # A gzipped file and its unpacked copy have one name.
        files = list({file.name: file for file in reversed(children) if file not in inner}.values())
        if splits := {split: found for split in _IDX_SPLITS if (found := _of_split(place, files, split))}:
            return splits
        if len(inner) != 1:
            break
        [place] = inner
    names = ", ".join(quoted(file.name) for file in folder.children()[:8]) or "nothing"
    raise folder.error(
        f"holds no images such as train-images-idx3-ubyte, data_batch_1.bin or train.bin; found {names}"
    )


def holds_images(place: File) -> bool:
    """Whether names alone show a data set of images."""
    try:
        return bool(find_splits(place)) if place.is_folder() else "ubyte" in place.name
    except FileError:
        return False


def _of_split(folder: File, files: list[File], split: str) -> list[File]:
    found = [
        file
        for file in files
        if _cifar.NAMES[split].fullmatch(file.name)
        or (_idx.is_named_idx(file) and "image" in file.name and _IDX_SPLITS[split].search(file.name))
    ]
    found.sort(key=lambda file: (len(file.name), file.name))
    if len(found) > 1 and len({re.sub(r"(?<=^data_batch_)\d+", "", file.name) for file in found}) > 1:
        raise folder.error(
            f"holds both {quoted(found[0].name)} and {quoted(found[-1].name)}; give each data set a folder"
        )
    return found

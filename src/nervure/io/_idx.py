"""IDX files, the form of MNIST: a big-endian array below its type and shape."""

import math
import re

import numpy as np

from nervure.io._files import File, quoted
from nervure.io._images import Images, checked_labels
from nervure.io._table import MAX_CLASSES, first

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_CHANNELS = (1, 3, 4)
_DIGITS = 10
_RARE = 0.02


def is_named_idx(file: File) -> bool:
    return bool(re.search("idx|ubyte", file.name))


def starts_as_idx(data: bytes) -> bool:
    return len(data) >= 4 and data[:2] == b"\0\0" and data[2] in _DTYPES and 1 <= data[3] <= 4


def _array(file: File, data: bytes) -> np.ndarray:
    if not starts_as_idx(data):
        found = f"it starts with {data[:4].hex(' ')}" if data else "it is empty"
        if data.startswith(b"\x1f\x8b"):
            raise file.error("is gzipped, so its name must end with .gz")
        raise file.error(f"is not an IDX file, which starts with 00 00, a type and a rank up to 4; {found}")
    dtype, start = np.dtype(_DTYPES[data[2]]), 4 + 4 * data[3]
    if len(data) < start:
        raise file.error("is truncated inside its header")
    shape = tuple(np.frombuffer(data, ">u4", data[3], 4).tolist())
    claimed, held = math.prod(shape) * dtype.itemsize, len(data) - start
    if claimed != held:
        fault = "is truncated, or its header is wrong" if claimed > held else "is longer than its header says"
        raise file.error(f"{fault}: the shape {shape} takes {claimed:,} bytes, but it holds {held:,}")
    if not held:
        raise file.error(f"holds no values: its shape is {shape}")
    return np.frombuffer(data, dtype, offset=start).reshape(shape)


def _images(file: File, data: bytes) -> np.ndarray:
    images = _array(file, data)
    if images.ndim == 3:
        images = images[:, None]
    elif images.ndim == 4 and images.shape[1] not in _CHANNELS and images.shape[3] in _CHANNELS:
        images = images.transpose(0, 3, 1, 2)
    elif images.ndim != 4:
        what = "labels" if images.ndim == 1 else "a table"
        raise file.error(f"holds {what} of shape {images.shape}, not images (N, H, W); is it the right file?")
    if images.dtype.kind == "f" and not (finite := np.asarray(np.isfinite(images).all((1, 2, 3)))).all():
        raise file.error(f"image {first(~finite)} holds NaN or infinity")
    return np.array(images, images.dtype.newbyteorder("="), order="C")


def _class_count(labels: np.ndarray) -> int:
    """IDX does not state it. Labels above 9 are taken for damage if they are rare, or leave wide gaps."""
    count = int(labels.max()) + 1
    damaged = np.mean(labels >= _DIGITS) < _RARE or count > 2 * len(np.unique(labels))
    return _DIGITS if count > _DIGITS and damaged else max(count, 1)


def _stem(file: File, role: str) -> str:
    return re.sub(rf"{role}s?|idx\d?|ubyte|[\W_]", "", file.name)


def _labels_beside(file: File) -> File | None:
    files = (other for other in file.folder.children() if "label" in other.name and is_named_idx(other))
    return next((f for f in files if _stem(f, "label") == _stem(file, "image") and not f.is_folder()), None)


def read_idx(file: File, data: bytes, num_classes: int | None) -> Images:
    """The images in `data`, with the labels of the file beside it that has "labels" for "images"."""
    images = _images(file, data)
    if (beside := _labels_beside(file)) is None:
        return Images(images, None, [])
    labels = _array(beside, beside.read_bytes())
    if labels.shape[1:] not in ((), (1,)) or labels.dtype.kind == "f":
        raise beside.error(
            f"holds {labels.dtype.name} of shape {labels.shape}, not integer labels; is it the right file?"
        )
    if len(labels) != len(images):
        raise beside.error(f"has {len(labels):,} labels, but {quoted(file.name)} has {len(images):,} images")
    labels = labels.reshape(-1)
    classes = num_classes or _class_count(labels)
    more = num_classes is None and labels.min() >= 0 and labels.max() < MAX_CLASSES
    advice = "correct it" + (
        f", or pass num_classes={int(labels.max()) + 1} if it is a class" if more else ""
    )
    return Images(images, checked_labels(beside, labels, classes, advice), list(map(str, range(classes))))

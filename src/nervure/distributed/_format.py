"""The folder of a partitioned graph: a safetensors file for each part, and a manifest that names them.

Parts get new names at every writing, and the manifest is replaced last. So whatever fails, the folder holds
the old graph or the new one.
"""

import json
import math
import mmap
import os
import re
import secrets
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from nervure.errors import DTypeError, FileError
from nervure.io._checkpoint import DRAFT, DTYPES, check_writable, write_together
from nervure.io._files import File, quoted
from nervure.io._table import STRING

MANIFEST, VERSION = "partitions.json", 1
_FORMAT = "nervure partitions"
_SHARD = re.compile(r"part-\d+\.[0-9a-f]{8}\.safetensors")
_NAMES = {dtype: name for name, dtype in DTYPES.items()}
_PIECE = 1 << 22  # bytes; features may be a memory map that is larger than memory
_AGAIN = "copy it again, or run nervure partition again"


class Column(NamedTuple):
    """Rows of an array, which are read as they are written. None takes them all."""

    array: np.ndarray
    rows: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.array if self.rows is None else self.rows), *self.array.shape[1:]

    def pieces(self) -> Iterator[Any]:
        step = max(1, _PIECE // max(1, self.array[:1].nbytes))
        for start in range(0, self.shape[0] if self.array.size else 0, step):
            rows = slice(start, start + step)
            piece = self.array[rows if self.rows is None else self.rows[rows]]
            yield np.ascontiguousarray(piece, piece.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data


def _is_text(array: np.ndarray) -> bool:
    return array.dtype.kind in "TU"


def check_storable(name: str, array: np.ndarray) -> None:
    if not (array.ndim == 1 if _is_text(array) else array.dtype.newbyteorder("<") in _NAMES):
        raise DTypeError(
            f"partition_graph: {name} is an array of {array.dtype} and shape {array.shape}; only real "
            "numbers and one column of text can be stored. Delete it first."
        )


def _serialised(columns: Mapping[str, Column]) -> Iterator[Any]:
    texts = {name: column for name, column in columns.items() if _is_text(column.array)}
    encoded = {name: json.dumps(array[rows].tolist()).encode() for name, (array, rows) in texts.items()}
    columns = {**columns, **{name: Column(np.frombuffer(text, np.uint8)) for name, text in encoded.items()}}
    # The format allows no gaps. With the widest items first, each array is aligned without any.
    names, offset = sorted(columns, key=lambda name: -columns[name].array.itemsize), 0
    entries: dict[str, Any] = {"__metadata__": {"text": json.dumps(list(texts))}}
    for name in names:
        shape, dtype = columns[name].shape, columns[name].array.dtype.newbyteorder("<")
        span = offset, (offset := offset + math.prod(shape) * dtype.itemsize)
        entries[name] = {"dtype": _NAMES[dtype], "shape": shape, "data_offsets": span}
    header = json.dumps(entries).encode()
    header += b" " * (-(8 + len(header)) % 64)
    yield len(header).to_bytes(8, "little") + header
    for name in names:
        yield from columns[name].pieces()


def _summed(pieces: Iterable[Any], entry: dict[str, Any]) -> Iterator[Any]:
    for piece in pieces:
        entry["bytes"], entry["crc32"] = entry["bytes"] + len(piece), zlib.crc32(piece, entry["crc32"])
        yield piece


def _checksum(manifest: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps({**manifest, "checksum": 0}, sort_keys=True).encode())


def check_destination(folder: File) -> None:
    """Fail before the work of partitioning if the result may not go here."""
    if not folder.shown:
        raise FileError("the name of the folder for the partitions is empty")
    if not folder.exists():
        return
    if not folder.is_folder():
        raise folder.error("is a file; partitions go in a folder")
    for file in folder.children():
        if file.base_name == MANIFEST:
            ours = _FORMAT.encode() in file.read_bytes()[:64]
        else:
            ours = bool(_SHARD.fullmatch(file.base_name))
        if not ours:
            raise folder.error(
                f"holds {quoted(file.base_name)}, which is no partition; choose another folder"
            )
    check_writable(folder)


def write(
    folder: File, facts: dict[str, Any], shards: Iterable[tuple[dict[str, Any], Mapping[str, Column]]]
) -> None:
    """Store each shard's arrays, and a manifest of the `facts` and of what is said of each shard."""
    existed, token = folder.exists(), secrets.token_hex(4)
    entries: list[dict[str, Any]] = []
    try:
        for number, (said, columns) in enumerate(shards):
            entries.append({"file": f"part-{number}.{token}.safetensors", "bytes": 0, "crc32": 0, **said})
            write_together({folder.child(entries[-1]["file"]): _summed(_serialised(columns), entries[-1])})
        manifest = {"format": _FORMAT, "version": VERSION, **facts, "parts": entries}
        text = json.dumps({**manifest, "checksum": _checksum(manifest)}, indent=1) + "\n"
        write_together({folder.child(MANIFEST): text.encode()})
    finally:
        with suppress(FileError, OSError):  # what stays is named by no manifest, and goes the next time
            _tidy(folder)
            if folder.is_local and not existed and not folder.names():
                os.rmdir(folder.path)


def _tidy(folder: File) -> None:
    """Remove the parts that the manifest does not name. It is read, as a failure may hide a success."""
    kept = {entry["file"] for entry in read_manifest(folder)["parts"]} if holds_partitions(folder) else set()
    for name in folder.names():
        if (_SHARD.fullmatch(name) and name not in kept) or (
            kept and re.fullmatch(DRAFT.format(r"\w+"), name)
        ):
            with folder.reading("cannot be tidied"):
                folder.fs.rm_file(folder.child(name).path)


def holds_partitions(folder: File) -> bool:
    return folder.is_folder() and folder.child(MANIFEST).exists()


def read_manifest(folder: File) -> dict[str, Any]:
    file = folder.child(MANIFEST)
    with file.reading(f"is damaged; {_AGAIN}"):
        manifest = json.loads(file.read_bytes())
        if not isinstance(manifest, dict) or manifest.get("format") != _FORMAT:
            raise file.error("was not written by nervure partition")
        if manifest["version"] != VERSION:
            raise file.error(
                f"has format version {manifest['version']}, but this nervure reads {VERSION}; upgrade it"
            )
        if manifest["checksum"] != _checksum(manifest):
            raise damaged(file, "its content does not match its checksum")
        if not isinstance(manifest["metadata"], dict):
            raise damaged(file, "its metadata is not a table of names")
        for entry in manifest["parts"]:
            if not _SHARD.fullmatch(entry["file"]) or type(entry["nodes"]) is not int or entry["nodes"] < 0:
                raise damaged(file, f"it lists {quoted(entry['file'])}, of {quoted(entry['nodes'])} nodes")
    return manifest


def damaged(file: File, cause: str) -> FileError:
    return file.error(f"is damaged: {cause}; {_AGAIN}")


def read_arrays(file: File, entry: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """A part's arrays, mapped, if the file is the one that the manifest's `entry` describes."""
    with file.reading(f"cannot be read; {_AGAIN}"), file.on_disk() as stream:
        found = {"bytes": 0, "crc32": 0}
        for _ in _summed(iter(lambda: stream.read(_PIECE), b""), found):  # the map's pages would stay
            pass
        if found["bytes"] != entry["bytes"]:
            raise damaged(file, f"it has {found['bytes']:,} bytes, not {entry['bytes']:,}")
        if found["crc32"] != entry["crc32"]:
            raise damaged(file, "its content does not match its checksum")
        stream.seek(0)
        if (size := int.from_bytes(stream.read(8), "little")) > found["bytes"] - 8:
            raise damaged(file, f"it claims a header of {size:,} bytes")
        header = json.loads(stream.read(size))
        texts, arrays = set(json.loads(header.pop("__metadata__")["text"])), {}
        # Text is decoded at once, so arrays that shared their bytes could take any multiple of the file.
        spans = sorted(place["data_offsets"] for place in header.values())
        bounds = [0, *chain.from_iterable(spans), found["bytes"] - 8 - size]
        if bounds[::2] != bounds[1::2] or bounds != sorted(bounds):
            raise damaged(file, "its arrays do not lie end to end")
        for name, place in header.items():
            # A map for each, so that the pages of an array go when it does. None can be empty.
            start, stop = place["data_offsets"]
            data = np.zeros(0, np.uint8)
            if stop > start:
                data = np.asarray(np.memmap(stream, np.uint8, "r", 8 + size + start, stop - start))
            if name in texts:
                arrays[name] = np.array(json.loads(data.tobytes()), STRING)
            else:
                arrays[name] = data.view(DTYPES[place["dtype"]]).reshape(place["shape"])
    return arrays


def set_aside(array: Any) -> None:
    """Give back the pages of an array from `read_arrays`. They are read again if it is."""
    while isinstance(array, np.ndarray):
        array = array.base
    if hasattr(array, "madvise"):  # which Windows lacks
        array.madvise(mmap.MADV_DONTNEED)

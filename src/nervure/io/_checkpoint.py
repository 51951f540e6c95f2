"""Models and nested state as safetensors files.

Arrays are stored under their dotted paths, so any safetensors reader opens a saved model. The metadata entry
"nervure" is JSON with the format's version, a checksum and the nesting, in which every container and array
is an object of one key: {"dict": [[key, value], ...]}, {"list": [...]}, {"tuple": [...]} or {"array": name}.
"""

import json
import os
import posixpath
import secrets
import shutil
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from nervure._device import is_resident
from nervure._frameworks import owner
from nervure._frameworks.placement import moved
from nervure._runtime.precision import BFLOAT16
from nervure.errors import ArgumentError, DTypeError
from nervure.io._files import File, quoted

DRAFT = ".nervure-{}.tmp"
_VERSION = 1
_DEEPEST = 100
DTYPES = {
    "BOOL": np.dtype(bool),
    **{f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    "BF16": BFLOAT16,
}


def to_host(array: Any) -> np.ndarray:
    """An array of any framework and device in NumPy. A bfloat16 tensor is widened to float32."""
    bridge = owner(array)
    if bridge is None:
        return np.asarray(array)
    host = moved(array, None) if is_resident(array) else bridge.to_numpy(array)  # which raises late errors
    return host.astype(np.float32) if host.dtype == BFLOAT16 and not isinstance(array, np.ndarray) else host


def _encode(value: Any, path: tuple[Any, ...], arrays: dict[str, np.ndarray]) -> Any:
    name = ".".join(map(str, path)) or "obj"
    if len(path) > _DEEPEST:
        raise ArgumentError(f"save: {quoted(name)} holds itself, or is nested over {_DEEPEST} deep.")
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, int | float | str):
        return value
    if owner(value) is not None:
        array = to_host(value)
        dtype = array.dtype.newbyteorder("<")
        if dtype not in DTYPES.values():
            raise DTypeError(
                f"save: {quoted(name)} is an array of {array.dtype}; only real numbers can be stored."
            )
        if name in arrays or name == "__metadata__":
            name = f"{name}#{len(arrays)}"
        arrays[name] = np.asarray(array, dtype, order="C")
        return {"array": name}
    if hasattr(value, "state_dict") and not isinstance(value, type):
        value = value.state_dict()
    if isinstance(value, Mapping) and all(isinstance(key, str | int) for key in value):
        return {"dict": [[key, _encode(item, (*path, key), arrays)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        items = [_encode(item, (*path, place), arrays) for place, item in enumerate(value)]
        return {"list" if isinstance(value, list) else "tuple": items}
    raise DTypeError(
        f"save: {quoted(name)} is a {type(value).__name__} that cannot be stored. Use arrays, numbers, text, "
        "None, lists, and dicts whose keys are text or integers."
    )


def _decode(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    if not isinstance(node, dict):
        return node
    ((kind, content),) = node.items()
    if kind == "array":
        return arrays[content]
    if kind == "dict":
        return {key: _decode(item, arrays) for key, item in content}
    return {"list": list, "tuple": tuple}[kind](_decode(item, arrays) for item in content)


def _checksum(tree: Any, arrays: dict[str, np.ndarray]) -> int:
    total = zlib.crc32(json.dumps(tree).encode())
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(
            array.reshape(-1).view(np.uint8).data,
            zlib.crc32(f"{name}{array.dtype.str}{array.shape}".encode(), total),
        )
    return total


def write_together(contents: Mapping[File, bytes | Iterable[Any]]) -> None:
    """Write a hidden file beside each, then put them in place, in order. Each is the old or the new.

    A content is bytes, or pieces that are bytes or contiguous arrays.
    """
    drafts: dict[File, tuple[str, str]] = {}
    try:
        for file, content in contents.items():
            target = os.path.realpath(file.path).replace(os.sep, "/") if file.is_local else file.path
            drafts[file] = _draft_in(posixpath.dirname(target)), target
            with file.reading("cannot be written"):
                _write_draft(file, *drafts[file], content)
        for file, (draft, target) in list(drafts.items()):
            with file.reading("cannot be written"):
                if file.is_local:
                    os.replace(draft, target)
                elif _renames(file.fs):
                    del drafts[file]
                    _rename(file, draft)
                else:  # an object store's copy appears whole or not at all
                    file.fs.cp_file(draft, target)
    finally:
        with suppress(Exception):  # after one failure the server is down, and each try would wait for it
            for file, (draft, _) in drafts.items():
                with suppress(FileNotFoundError):
                    file.fs.rm_file(draft)


def check_writable(folder: File) -> None:
    """Make `folder`, and fail now if no file can be written in it."""
    with folder.reading("cannot be written"):
        folder.make_folder()
        folder.fs.pipe_file(draft := _draft_in(folder.path), b"")
        folder.fs.rm_file(draft)


def _draft_in(folder: str) -> str:
    return posixpath.join(folder, DRAFT.format(secrets.token_hex(8)))


def _renames(fs: Any) -> bool:
    import fsspec

    return type(fs).mv is not fsspec.AbstractFileSystem.mv


def _rename(file: File, draft: str) -> None:
    """HDFS removes the old file first, so after a failure the draft may be the only copy, and is kept."""
    with file.reading(f"cannot be replaced; the new content is beside it, in {posixpath.basename(draft)}"):
        file.fs.mv(draft, file.path)


def _write_draft(file: File, draft: str, target: str, content: bytes | Iterable[Any]) -> None:
    if file.is_web:
        raise file.error("is a web address, which can only be read")
    place = replace(file, path=target)
    if place.exists() and not place.is_file():
        raise file.error("is a folder or a device; give the path of a file")
    place.folder.make_folder()
    with file.fs.open(draft, "wb") as stream:
        for piece in [content] if isinstance(content, bytes) else content:
            stream.write(piece)
        sent = stream.tell()
        if file.is_local:  # the rename must not reach the disk before the bytes do
            stream.flush()
            os.fsync(stream.fileno())
    if (stored := file.fs.size(draft)) != sent:
        raise file.error(f"cannot be written ({stored:,} of {sent:,} bytes arrived)")
    if file.is_local and os.path.exists(target):
        shutil.copymode(target, draft)


def serialised(obj: Any) -> bytes:
    import safetensors.numpy

    arrays: dict[str, np.ndarray] = {}
    tree = _encode(obj, (), arrays)
    record = json.dumps({"version": _VERSION, "checksum": _checksum(tree, arrays), "tree": tree})
    return safetensors.numpy.save(arrays, {"nervure": record})


def save(obj: Any, path: str | os.PathLike[str]) -> None:
    """Write `obj` as a safetensors file, at a path or an fsspec URL. An earlier file stays whole till then.

    `obj` is any nesting of dicts, lists and tuples over arrays, numbers, text and None. A module or an
    optimiser of either engine, at any depth, stands for its `state_dict()`.
    """
    file = File.at(path)
    with file.reading("cannot be written"):
        content = serialised(obj)
    write_together({file: content})


def _array(file: File, name: str, entry: dict[str, Any]) -> np.ndarray:
    if entry["dtype"] not in DTYPES:
        raise file.error(f"{quoted(name)} has the type {entry['dtype']}, which NumPy lacks; save it as F32")
    return np.frombuffer(entry["data"], DTYPES[entry["dtype"]]).reshape(entry["shape"])


def load(path: str | os.PathLike[str]) -> Any:
    """What `save` wrote, with NumPy arrays. It never unpickles.

    Any other safetensors file gives a flat dict, in which bfloat16 is widened to float32.
    """
    return read_state(File.at(path))


def read_state(file: File) -> Any:
    import safetensors

    with file.reading("cannot be read"):
        file.check_fits("the file", file.fs.size(file.path) or 0)
        content = file.fs.cat_file(file.path)
    with file.reading("is damaged or is not a safetensors file"):
        entries = dict(safetensors.deserialize(content))
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        arrays = {name: _array(file, name, entries[name]) for name in header if name in entries}
        if "nervure" not in (header.get("__metadata__") or {}):
            return {name: a.astype(np.float32) if a.dtype == BFLOAT16 else a for name, a in arrays.items()}
        record = json.loads(header["__metadata__"]["nervure"])
        if record["version"] != _VERSION:
            raise file.error(
                f"has format version {record['version']}, but this nervure reads {_VERSION}; upgrade it"
            )
        if record["checksum"] != _checksum(record["tree"], arrays):
            raise file.error("is damaged: its content does not match its checksum")
        return _decode(record["tree"], arrays)

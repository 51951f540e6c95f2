"""Opening local and remote files, and the size limits that every reader shares."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from nervure.errors import DTypeError, FileError, MissingExtraError, NervureError

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}
_CHUNK = 1 << 24


def machine_memory() -> int:
    """The bytes of physical memory, taken as 16 GiB where the system does not say."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 16 << 30


def quoted(value: object) -> str:
    """A value from a file, made short and printable for a message."""
    text = str(value)
    return repr(text if len(text) <= 40 else text[:37] + "...")


@dataclass(frozen=True)
class File:
    """A file or folder on an fsspec file system. `shown` is its path as the user would write it."""

    fs: Any
    path: str
    shown: str

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "File":
        """The file at a local path, taken literally, or at a URL."""
        import fsspec

        if not isinstance(path, str | os.PathLike):
            raise DTypeError(f"path must be a string or a Path, got {type(path).__name__}")
        shown = os.fsdecode(path)
        if "://" not in shown:
            local = os.path.abspath(os.path.expanduser(shown)).replace(os.sep, "/")
            return cls(fsspec.filesystem("file"), local, shown)
        with cls(None, shown, shown).reading("cannot be opened"):
            try:
                fs, inner = fsspec.core.url_to_fs(shown)
            except ImportError as error:
                raise MissingExtraError(f"{shown}: {error}") from error
        return cls(fs, inner.rstrip("/"), shown)

    @property
    def name(self) -> str:
        """The base name in lower case, without the suffix of a compression."""
        name = posixpath.basename(self.path).lower()
        stem, suffix = posixpath.splitext(name)
        return stem if suffix in _COMPRESSIONS else name

    @property
    def stem(self) -> str:
        return posixpath.splitext(self.name)[0]

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1]

    @property
    def is_local(self) -> bool:
        return "local" in self.fs.protocol

    @property
    def is_plain(self) -> bool:
        """Whether its content lies as it is on a local disk."""
        return self.is_local and posixpath.splitext(self.path)[1].lower() not in _COMPRESSIONS

    def check_mappable(self) -> None:
        if not self.is_plain:
            raise self.error("is remote or compressed, so mmap=True cannot map it; unpack it on a local disk")

    def child(self, name: str) -> "File":
        return File(self.fs, posixpath.join(self.path, name), posixpath.join(self.shown, name))

    def error(self, cause: str) -> FileError:
        """A one-line error that names this file."""
        message = f"{self.shown}: {cause}"
        return FileError("".join(c if c.isprintable() else repr(c)[1:-1] for c in message))

    @contextmanager
    def reading(self, failure: str) -> Iterator[None]:
        """Turn the failure of a file system or a decoder, each with its own classes, into a FileError."""
        try:
            yield
        except NervureError:
            raise
        except FileNotFoundError:
            raise self.error("no such file or folder") from None
        except Exception as error:
            detail = " ".join(str(error).split())[:200] or type(error).__name__
            raise self.error(f"{failure} ({detail})") from error

    def check_fits(self, what: str, size: int, *, share: int = 2) -> None:
        """Refuse `size` bytes if that is more than one `share`-th of the machine's memory."""
        limit = machine_memory() // share
        if size > limit:
            raise self.error(
                f"{what} takes {size / 2**30:,.1f} GiB; the limit is {limit / 2**30:,.1f} GiB, "
                f"1/{share} of this machine's memory"
            )

    def is_folder(self) -> bool:
        with self.reading("cannot be opened"):
            # A web server answers for any page as if it were a folder.
            return "http" not in self.fs.protocol and bool(self.fs.isdir(self.path))

    def children(self) -> list["File"]:
        """What this folder holds, without hidden files and the lock files of spreadsheets."""
        with self.reading("cannot be listed"):
            names = sorted(
                posixpath.basename(path.rstrip("/")) for path in self.fs.ls(self.path, detail=False)
            )
        return [self.child(name) for name in names if not name.startswith((".", "~$"))]

    @property
    def folder(self) -> "File":
        return File(self.fs, posixpath.dirname(self.path), os.path.dirname(self.shown))

    def sibling(self, name: str) -> "File | None":
        """The file in the same folder whose `name` this is, if there is one."""
        try:
            return next((file for file in self.folder.children() if file.name == name), None)
        except FileError:  # some folders let their files be read but not listed
            file = self.folder.child(name)
            with file.reading("cannot be opened"):
                return file if self.fs.exists(file.path) else None

    def read_bytes(self, *, share: int = 4) -> bytes:
        """The content, decompressed. It may take one `share`-th of the machine's memory."""
        compression = _COMPRESSIONS.get(posixpath.splitext(self.path)[1].lower())
        chunks: list[bytes] = []
        with self.reading("cannot be read"), self.fs.open(self.path, "rb", compression=compression) as stream:
            self.check_fits("the file", size := self.fs.size(self.path) or 0, share=share)
            while chunk := stream.read(_CHUNK if compression or not size else min(max(size, 4096), _CHUNK)):
                chunks.append(chunk)
                self.check_fits("what is unpacked so far", sum(map(len, chunks)), share=share)
        return b"".join(chunks)

    def read_text(self) -> str:
        """The content as text in which every line, the last one too, ends with a line feed."""
        advice = "is not UTF-8 text; save it as UTF-8"
        data = self.read_bytes(share=16)
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise self.error(f"line {line} {advice}") from None
        if "\0" in text:
            raise self.error(f"line {line_at(text, text.index(chr(0)))} holds a NUL byte, so it {advice}")
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        return text if text.endswith("\n") else text + "\n"


def line_at(text: str, offset: int) -> int:
    """The number, from 1, of the line that holds `text[offset]`."""
    return text.count("\n", 0, offset) + 1

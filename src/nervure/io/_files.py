"""Opening local and remote files, and the size limits that every reader shares."""

import os
import posixpath
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any

from nervure._runtime.memory import PHYSICAL
from nervure._secrets import redacted, secrets_in
from nervure.errors import DTypeError, FileError, NervureError
from nervure.io._urls import connected, speaks

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}
_CHUNK = 1 << 24


def machine_memory() -> int:
    """The bytes of physical memory, taken as 16 GiB where the system does not say."""
    return PHYSICAL if isinstance(PHYSICAL, int) else 16 << 30


def quoted(value: object) -> str:
    """A value from a file, made short and printable for a message."""
    text = str(value)
    return repr(text if len(text) <= 40 else text[:37] + "...")


@dataclass(frozen=True, repr=False)
class File:
    """A file or folder on an fsspec file system.

    `shown` is its path as the user would write it, which may hold a password. Messages use `str(file)`.
    """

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
        shown = shown.replace(os.sep, "/")  # as `os.path.join` leaves it on Windows
        with cls(None, shown, shown).reading("cannot be opened"):
            fs, inner = connected(shown)
        return cls(fs, inner.rstrip("/"), shown)

    def __repr__(self) -> str:
        return redacted(self.shown)

    @property
    def is_web(self) -> bool:
        return self.path.startswith(("http://", "https://"))

    def _bare(self, address: str) -> str:
        """A web address without its query, such as the signature of a presigned one."""
        return address.partition("?")[0] if self.is_web else address

    @property
    def base_name(self) -> str:
        return posixpath.basename(self._bare(self.path))

    @property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get(posixpath.splitext(self.base_name)[1].lower())

    @property
    def name(self) -> str:
        """The base name in lower case, without the suffix of a compression."""
        name = self.base_name.lower()
        return posixpath.splitext(name)[0] if self.compression else name

    @property
    def stem(self) -> str:
        return posixpath.splitext(self.name)[0]

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1]

    @property
    def is_local(self) -> bool:
        return speaks(self.fs, "local")

    @property
    def is_plain(self) -> bool:
        """Whether its content lies as it is on a local disk."""
        return self.is_local and not self.compression

    def check_mappable(self) -> None:
        if self.compression:
            raise self.error("is compressed, so mmap=True cannot map it; unpack it first")

    def child(self, name: str) -> "File":
        return File(self.fs, posixpath.join(self.path, name), posixpath.join(self.shown, name))

    def error(self, cause: str) -> FileError:
        """A one-line error that names this file."""
        message = redacted(f"{self.shown}: {cause}")
        return FileError("".join(c if c.isprintable() else repr(c)[1:-1] for c in message))

    @contextmanager
    def reading(self, failure: str) -> Iterator[None]:
        """Turn the failure of a file system or a decoder, each with its own classes, into a FileError."""
        try:
            yield
        except NervureError:
            raise
        except Exception as error:
            # The web's file system reports every failure as a missing file, with the truth as its cause.
            cause = (self.is_web and isinstance(error, FileNotFoundError) and error.__cause__) or error
            if isinstance(cause, FileNotFoundError) or getattr(cause, "status", None) == 404:
                raise self.error("no such file or folder") from None
            detail, secrets = redacted(str(cause)), secrets_in(self.shown)
            for secret in secrets:
                detail = detail.replace(secret, "***")
            detail = " ".join(detail.split())[:200] or type(cause).__name__
            if isinstance(cause, PermissionError) and "://" in self.shown:
                failure, detail = "access is denied", f"{detail}; check the credentials and what they allow"
            # A traceback would print the cause, with the whole URL.
            raise self.error(f"{failure} ({detail})") from (None if secrets else error)

    def check_fits(self, what: str, size: int, *, share: int = 2) -> None:
        """Refuse `size` bytes if that is more than one `share`-th of the machine's memory."""
        limit = machine_memory() // share
        if size > limit:
            raise self.error(
                f"{what} takes {size / 2**30:,.1f} GiB; the limit is {limit / 2**30:,.1f} GiB, "
                f"1/{share} of this machine's memory"
            )

    def _kind(self) -> str | None:
        """fsspec's own tests answer False when a server fails, which would pass for a missing checkpoint."""
        with self.reading("cannot be opened"):
            try:
                return str(self.fs.info(self.path)["type"])
            except (FileNotFoundError, NotADirectoryError):
                return None

    def exists(self) -> bool:
        return os.path.exists(self.path) if self.is_local else self._kind() is not None

    def is_file(self) -> bool:
        return os.path.isfile(self.path) if self.is_local else self._kind() == "file"

    def is_folder(self) -> bool:
        if self.is_local:
            return os.path.isdir(self.path)
        return not self.is_web and self._kind() == "directory"  # any page would pass for a folder

    def make_folder(self) -> None:
        if not speaks(self.fs, "s3"):  # which has no folders, and would try to make the bucket
            self.fs.makedirs(self.path, exist_ok=True)

    def names(self) -> list[str]:
        """The base names of all that this folder holds."""
        with self.reading("cannot be listed"):
            paths = [path.rstrip("/") for path in self.fs.ls(self.path, detail=False)]
        # An object store may list the empty object that stands for the folder.
        return sorted(posixpath.basename(path) for path in paths if path != self.path)

    def children(self) -> list["File"]:
        """What this folder holds, without hidden files and the lock files of spreadsheets."""
        return [self.child(name) for name in self.names() if not name.startswith((".", "~$"))]

    @property
    def folder(self) -> "File":
        return File(
            self.fs, posixpath.dirname(self._bare(self.path)), os.path.dirname(self._bare(self.shown))
        )

    def sibling(self, name: str) -> "File | None":
        """The file in the same folder whose `name` this is, if there is one."""
        try:
            return next((file for file in self.folder.children() if file.name == name), None)
        except FileError:  # some folders let their files be read but not listed
            file = self.folder.child(name)
            return file if file.exists() else None

    def pieces(self) -> Iterator[bytes]:
        """The bytes as they are stored, a few megabytes at a time."""
        with self.reading("cannot be read"), self._stream() as stream:
            while piece := stream.read(_CHUNK):
                yield piece

    def head(self, count: int) -> bytes:
        """The first bytes, as they are stored. `cat_file` cannot give them through pyarrow."""
        with self.reading("cannot be read"), self._stream() as stream:
            return bytes(stream.read(count))

    def _stream(self, compression: str | None = None) -> Any:
        options = {"block_size": 0} if self.is_web else {}  # in one request: not every server sends ranges
        return self.fs.open(self.path, "rb", compression=compression, **options)

    def on_disk(self) -> IO[bytes]:
        """The file, open. A remote one is copied to a temporary file, which lasts while open or mapped."""
        if self.is_local:
            return open(self.path, "rb")
        folder = tempfile.gettempdir()
        with self.reading("cannot be read"):
            size, free = self.fs.size(self.path) or 0, shutil.disk_usage(folder).free
        if size > free:
            raise self.error(f"takes {size:,} bytes, but {free:,} are free in {folder}; set TMPDIR")
        with self.reading(f"cannot be copied to {folder}"), ExitStack() as unless_whole:
            copy = unless_whole.enter_context(tempfile.TemporaryFile())
            copy.writelines(self.pieces())
            copy.seek(0)
            unless_whole.pop_all()
        return copy

    def read_bytes(self, *, share: int = 4) -> bytes:
        """The content, decompressed. It may take one `share`-th of the machine's memory."""
        chunks, total = [], 0
        with self.reading("cannot be read"), self._stream(self.compression) as stream:
            self.check_fits("the file", size := self.fs.size(self.path) or 0, share=share)
            step = max(size, 4096) if self.is_plain else _CHUNK  # a single chunk is joined without a copy
            while chunk := stream.read(step):
                chunks.append(chunk)
                self.check_fits("what is unpacked so far", total := total + len(chunk), share=share)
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

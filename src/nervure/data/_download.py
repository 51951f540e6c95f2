"""Fetching files through pooch, and unpacking archives."""

import gzip
import hashlib
import os
import secrets
import shutil
import tarfile
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

from nervure._secrets import redacted
from nervure.errors import ArgumentError, FileError
from nervure.io._checkpoint import DRAFT, write_together
from nervure.io._files import File, quoted

PathLike = str | os.PathLike[str]
Member = tuple[str, int, Callable[[], Any] | None]
_DAMAGED = "cannot be unpacked; if it is damaged, delete it"
_TIMEOUT = 30  # seconds of silence


def get_download_dir() -> str:
    """The folder of data sets, which is made if need be: `$DGL_DOWNLOAD_DIR`, or else `~/.dgl`."""
    folder = File.at(download_dir())
    with folder.reading("cannot be made; set DGL_DOWNLOAD_DIR to another folder"):
        folder.make_folder()
    return folder.shown


def download_dir() -> str:
    return os.path.expanduser(os.environ.get("DGL_DOWNLOAD_DIR") or os.path.join("~", ".dgl"))


def dgl_url(file_url: str) -> str:
    """The address of a file on DGL's server, or on the mirror `$DGL_REPO`."""
    return f"{os.environ.get('DGL_REPO', 'https://data.dgl.ai').removesuffix('/')}/{file_url}"


def check_sha1(filename: PathLike, sha1_hash: str) -> bool:
    """Whether a file's content has this SHA-1, in hexadecimal."""
    digest = hashlib.sha1(usedforsecurity=False)
    for piece in File.at(filename).pieces():
        digest.update(piece)
    return digest.hexdigest() == sha1_hash.lower()


@contextmanager
def _draft(target: Path) -> Iterator[Path]:
    """A hidden path beside `target`. Whatever is left there is removed."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(DRAFT.format(secrets.token_hex(8)))
    try:
        yield draft
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


@contextmanager
def _staged(file: File) -> Iterator[Path]:
    """A local path for what will become `file`."""
    if file.is_local:
        with _draft(Path(file.path)) as draft:
            yield draft
    else:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, "download")


def download(
    url: str,
    path: PathLike | None = None,
    overwrite: bool = True,
    sha1_hash: str | None = None,
    retries: int = 5,
    verify_ssl: bool = True,
    log: bool = True,
) -> str:
    """Fetch `url` to `path`, a file or a folder, and give the file's path. Both may be fsspec URLs.

    A folder must exist, or end with a slash. The file appears only when it is whole and has the
    `sha1_hash`, if one is given. A good file that is already there is kept unless `overwrite`, and also, with
    a warning, if the download fails. A broken connection is tried `retries` times in all. `log` shows a
    progress bar.
    """
    name = os.path.basename(urlsplit(url).path)
    target = name if path is None else os.path.expanduser(path)
    if not os.path.basename(target) or File.at(target).is_folder():
        target = os.path.join(target, name)
    if not os.path.basename(target):
        raise ArgumentError(f"download: {redacted(url)!r} ends with no file name. Give one in path.")
    file = File.at(target)
    present = file.is_file() and (not sha1_hash or check_sha1(target, sha1_hash))
    if present and not overwrite:
        return target
    with file.reading("cannot be written"), _staged(file) as draft:
        web = urlsplit(url).scheme in ("http", "https")
        failure = _fetch(url, draft, retries, verify_ssl, log) if web else _copy(url, draft)
        if failure is None and sha1_hash and not check_sha1(draft, sha1_hash):
            failure = f"what came does not have the SHA-1 {sha1_hash}"
        if failure is None and file.is_local:
            draft.replace(file.path)
        elif failure is None:
            write_together({file: File.at(draft).pieces()})
        elif present:
            warnings.warn(f"{redacted(url)} could not be downloaded ({failure}); using {file}", stacklevel=2)
        else:
            fix = f"fetch it some other way and save it as {file.path if file.is_local else file}"
            raise file.error(f"could not be downloaded from {url} ({failure}); {fix}")
    return target


def _copy(url: str, draft: Path) -> str | None:
    """None, or why a file that is not on the web could not be read."""
    try:
        with draft.open("wb") as stream:
            stream.writelines(File.at(url).pieces())
    except FileError as error:
        return str(error).removeprefix(f"{redacted(url)}: ")
    return None


def _fetch(url: str, draft: Path, attempts: int, verify: bool, progress: bool) -> str | None:
    """None, or why the last attempt failed."""
    import pooch
    import requests

    failure = None
    for _ in range(max(attempts, 1)):
        try:
            pooch.HTTPDownloader(progress, 1 << 16, timeout=_TIMEOUT, verify=verify)(url, str(draft), None)
        except requests.HTTPError as error:
            failure = f"the server answered {error.response.status_code} {error.response.reason}"
            if error.response.status_code < 500:
                break
        except requests.Timeout:
            return f"no answer in {_TIMEOUT} s"
        except requests.RequestException as error:
            failure = type(error).__name__
        else:
            return None
    return failure


def extract_archive(file: PathLike, target_dir: PathLike, overwrite: bool = True) -> None:
    """Unpack a `.zip`, `.tar`, `.tar.gz`, `.tgz` or `.gz` file, unless the folder exists and not `overwrite`.

    An archive with a link, a device or a path that leads out of the folder is refused before anything is
    written. A new local folder appears only when it is complete. Both paths may be fsspec URLs.
    """
    folder, archive = File.at(target_dir), File.at(file)
    if folder.exists() and not overwrite:
        return
    with (
        archive.reading(_DAMAGED),
        archive.on_disk() as stream,
        _members(archive, stream) as members,
    ):
        target = Path(folder.path).resolve() if folder.is_local else None
        for name, _, _ in members:
            linked_out = target is not None and not (target / name).resolve().is_relative_to(target)
            if linked_out or ".." in Path(name).parts or Path(name).anchor:
                raise archive.error(
                    f"holds {quoted(name)}, which lies outside the folder that it is unpacked in"
                )
        if target is not None:
            _unpack(archive, members, target)
        else:
            files = {Path(name).as_posix(): opener for name, _, opener in members if opener is not None}
            write_together({folder.child(name): _pieces(archive, opener) for name, opener in files.items()})


def _pieces(archive: File, opener: Callable[[], Any]) -> Iterator[bytes]:
    with archive.reading(_DAMAGED), opener() as source:
        yield from iter(partial(source.read, 1 << 20), b"")


def _unpack(archive: File, members: list[Member], target: Path) -> None:
    with _draft(target / "inside" if target.exists() else target) as draft:
        needed, free = sum(size for _, size, _ in members), shutil.disk_usage(draft.parent).free
        if needed > free:
            raise archive.error(f"unpacks to {needed:,} bytes, but {free:,} are free in {target.parent}")
        draft.mkdir()
        for name, _, opener in members:
            (draft / name if opener is None else (draft / name).parent).mkdir(parents=True, exist_ok=True)
            if opener is not None:
                with opener() as source, open(draft / name, "wb") as copy:
                    shutil.copyfileobj(source, copy)
        if target.exists():
            shutil.copytree(draft, target, copy_function=os.replace, dirs_exist_ok=True)
        else:
            draft.rename(target)


@contextmanager
def _members(archive: File, stream: IO[bytes]) -> Iterator[list[Member]]:
    """Each member's name, its size if that is known, and a way to open it unless it is a folder."""
    name = archive.base_name
    if name.lower().endswith(".zip"):
        with zipfile.ZipFile(stream) as zipped:
            yield [
                (m.filename, m.file_size, None if m.is_dir() else partial(zipped.open, m))
                for m in zipped.infolist()
            ]
    elif archive.suffix in (".tar", ".tgz"):
        with tarfile.open(fileobj=stream) as tar:
            for member in tar:
                if not (member.isfile() or member.isdir()):
                    raise archive.error(
                        f"holds {quoted(member.name)}, a link or a device; unpack it yourself"
                    )
            yield [(m.name, m.size, None if m.isdir() else partial(tar.extractfile, m)) for m in tar]
    elif name.lower().endswith(".gz"):
        yield [(name[:-3], 0, partial(gzip.open, stream))]
    else:
        raise archive.error("is not named as an archive: .zip, .tar, .tar.gz, .tgz or .gz")

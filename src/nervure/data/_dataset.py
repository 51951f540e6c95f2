"""The base classes of data sets, with DGL's life cycle and folders."""

import hashlib
import os
from collections.abc import Callable
from typing import Any

from nervure.data._download import PathLike, download, download_dir, extract_archive
from nervure.io._files import File

Transform = Callable[[Any], Any] | None


def _digest(value: object) -> str:
    return hashlib.sha1(str(value).encode(), usedforsecurity=False).hexdigest()[:8]


class DGLDataset:
    """A data set that is ready when its constructor returns.

    The constructor calls `load` if `has_cache()` and not `force_reload`. Otherwise, or if `load` fails, it
    calls `download` unless `raw_path` exists, then `process` and `save`. A subclass overrides those that it
    needs, with `__getitem__` and `__len__`, and finds `transform` in `self._transform`.

    `raw_dir` is by default `$DGL_DOWNLOAD_DIR` or `~/.dgl`, and `save_dir` is by default `raw_dir`.
    `hash_key` holds the options on which a cache depends.
    """

    def __init__(
        self,
        name: str,
        url: str | None = None,
        raw_dir: PathLike | None = None,
        save_dir: PathLike | None = None,
        hash_key: Any = (),
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform = None,
    ) -> None:
        # Subclasses written for DGL read these names.
        self._name, self._url, self._hash_key, self._hash = name, url, hash_key, _digest(hash_key)
        self._force_reload, self._verbose, self._transform = force_reload, verbose, transform
        self._raw_dir = download_dir() if raw_dir is None else raw_dir
        self._save_dir = self._raw_dir if save_dir is None else save_dir
        self._load()

    def _load(self) -> None:
        if not self._force_reload and self.has_cache():
            try:
                return self.load()
            except Exception as error:
                if self.verbose:
                    print(f"{self.name}: the cache is not usable ({error}); building it again")
        self._download()
        self.process()
        self.save()

    def _download(self) -> None:
        if not File.at(self.raw_path).exists():
            folder = File.at(self.raw_dir)
            with folder.reading("cannot be made; give another raw_dir"):
                folder.make_folder()
            self.download()

    def download(self) -> None:
        """Put the raw files in `raw_path`."""

    def process(self) -> None:
        """Build the items from the raw files."""

    def save(self) -> None:
        """Store what `process` built, in `save_path`."""

    def load(self) -> None:
        """Restore what `save` stored."""

    def has_cache(self) -> bool:
        """Whether there is something for `load`."""
        return False

    def __getitem__(self, idx: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__.")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__.")

    def _folder_name(self) -> str:
        return self.name if self._url is None else f"{self.name}_{_digest(self._url)}"

    @property
    def name(self) -> str:
        return self._name

    @property
    def url(self) -> str | None:
        return self._url

    @property
    def raw_dir(self) -> PathLike:
        return self._raw_dir

    @property
    def raw_path(self) -> str:
        """The folder in `raw_dir` that is named after `name` and, if there is one, `url`."""
        return os.path.join(self.raw_dir, self._folder_name())

    @property
    def save_dir(self) -> PathLike:
        return self._save_dir

    @property
    def save_path(self) -> str:
        """The same name in `save_dir`."""
        return os.path.join(self.save_dir, self._folder_name())

    @property
    def verbose(self) -> bool:
        return self._verbose

    @property
    def hash(self) -> str:
        """Eight hexadecimal digits that stand for `hash_key`."""
        return self._hash

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r}, items={len(self)})"


class DGLBuiltinDataset(DGLDataset):
    """A data set whose `url` is a zip archive, which is kept in `raw_dir` and unpacked in `raw_path`."""

    def __init__(
        self,
        name: str,
        url: str | None,
        raw_dir: PathLike | None = None,
        hash_key: Any = (),
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform = None,
    ) -> None:
        super().__init__(name, url, raw_dir, None, hash_key, force_reload, verbose, transform)

    @property
    def _archive(self) -> str:
        return f"{self.name}.zip"

    def download(self) -> None:
        if self.url is not None:
            path = os.path.join(self.raw_dir, self._archive)
            extract_archive(download(self.url, path, overwrite=False), self.raw_path)

"""Trained weights in a safetensors file or in a model hub's folder."""

import os
from collections.abc import Collection
from typing import Any

import numpy as np

from nervure.io._checkpoint import read_state
from nervure.io._files import File, quoted


def _only_file(folder: File) -> File:
    files = [file for file in folder.children() if file.suffix == ".safetensors"]
    files = [file for file in files if file.stem == "model"] or files
    if not files:
        raise folder.error("holds no .safetensors file; .bin and .pth files are pickles, which are not read")
    if len(files) > 1:
        raise folder.error(
            f"holds both {quoted(files[0].name)} and {quoted(files[1].name)}; give the path of one"
        )
    return files[0]


class Weights:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        place = File.at(path)
        self._file = _only_file(place) if place.is_folder() else place
        self._arrays = read_state(self._file)
        if isinstance(self._arrays, dict) and isinstance(self._arrays.get("weights"), dict):
            self._arrays = self._arrays["weights"]  # as the command stores them, beside their recipe
        if not isinstance(self._arrays, dict) or not all(
            isinstance(x, np.ndarray) for x in self._arrays.values()
        ):
            raise self._file.error("is not a model's weights, which are arrays by name")

    def shape(self, name: str, rank: int) -> tuple[int, ...]:
        if name not in self._arrays or self._arrays[name].ndim != rank:
            raise self._file.error(
                f"has no {rank}-D array {name!r}; the names must be those of torchvision and timm"
            )
        return self._arrays[name].shape

    def load_into(self, model: Any, title: str, fresh: Collection[str] = ()) -> None:
        """Fill all of `model` but the entries in `fresh`. Older files have no counts of batches."""
        wanted = model.state_dict()
        arrays = {name: array for name, array in self._arrays.items() if name not in fresh}
        for name in {**wanted, **arrays}:
            if name in fresh or (name not in arrays and name.endswith(".num_batches_tracked")):
                continue
            found, needed = (
                tuple(side[name].shape) if name in side else "absent" for side in (arrays, wanted)
            )
            if found != needed:
                raise self._file.error(
                    f"is not for a {title}: {quoted(name)} is {found} here, and {needed} in that"
                )
            if not np.isfinite(arrays[name]).all():
                raise self._file.error(f"{quoted(name)} holds NaN or infinity")
        model.load_state_dict(arrays, strict=False)

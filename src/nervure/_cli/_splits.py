"""Dividing labelled samples into training, validation and test parts."""

from collections.abc import Callable, Mapping
from itertools import combinations
from typing import Any

import numpy as np

from nervure.data import DataLoader
from nervure.errors import FileError

PARTS = ("train", "val", "test")
_WORDS = dict(zip(PARTS, ("training", "validation", "test"), strict=True))
_HELD_OUT = 0.2


def hold_out(
    rows: np.ndarray, classes: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """`rows` less `count` random ones, and those. Each class gives its share, and its last row last."""
    rows = rng.permutation(rows)
    rows = rows[np.argsort(classes[rows], kind="stable")]
    _, starts, sizes = np.unique(classes[rows], return_index=True, return_counts=True)
    rank = (np.arange(len(rows)) - np.repeat(starts, sizes) + 1) / np.repeat(sizes, sizes)
    rows = rows[np.lexsort((rng.random(len(rows)), rank))]
    return np.sort(rows[count:]), np.sort(rows[:count])


def split_nodes(
    source: str,
    classes: np.ndarray,
    masks: Mapping[str, np.ndarray],
    seed: int,
    notes: list[str],
    unit: str = "nodes",
) -> tuple[dict[str, np.ndarray], list[str]]:
    """The nodes of each part, and the parts that the data did not give. A class of -1 is no label."""
    labelled = classes >= 0
    given = {part: mask for part in PARTS if (mask := masks.get(f"{part}_mask")) is not None and mask.any()}
    for a, b in combinations(given, 2):
        if shared := np.count_nonzero(given[a] & given[b]):
            raise FileError(
                f"{source}: {shared:,} nodes are in both the {a} and the {b} split; put each in one"
            )
    for part, mask in given.items():
        if not (mask & labelled).any():
            raise FileError(f"{source}: no node of the {part} split has a label")
        if blank := np.count_nonzero(mask & ~labelled):
            notes.append(f"Left out {blank:,} nodes of the {part} split that have no label.")
    parts = {part: np.flatnonzero(mask & labelled) for part, mask in given.items()}
    made = [part for part in PARTS if part not in parts]
    spare = np.flatnonzero(labelled & ~np.any([np.zeros_like(labelled), *given.values()], axis=0))
    rng = np.random.default_rng(seed)
    if "train" not in parts:
        parts["train"] = spare
    elif "test" not in parts and len(spare):
        parts["test"] = spare
    count = max(1, round(_HELD_OUT * len(parts["train"])))
    for part in PARTS:
        if part not in parts:
            parts["train"], parts[part] = hold_out(parts["train"], classes, count, rng)
    if not all(map(len, parts.values())):
        raise FileError(
            f"{source}: {np.count_nonzero(labelled)} labelled {unit} leave none to train on, "
            "after one for validation and one for the test; label more"
        )
    return {part: parts[part] for part in PARTS}, made


def folds(classes: np.ndarray, count: int, seed: int) -> list[dict[str, np.ndarray]]:
    """`count` splits, in which each labelled row is tested once and the next fold is for validation."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(classes >= 0))
    rows = rows[np.argsort(classes[rows], kind="stable")]  # dealt in turn, each class is spread evenly
    places = [(np.arange(len(rows)) - fold) % count for fold in range(count)]
    return [
        {"train": np.sort(rows[at > 1]), "val": np.sort(rows[at == 1]), "test": np.sort(rows[at == 0])}
        for at in places
    ]


def loader(rows: np.ndarray, size: int, batch: Callable[[np.ndarray], Any], *, shuffle: bool) -> DataLoader:
    """`batch` of each `size` of the `rows`. Training drops a last one that is alone: batch norm needs two."""
    alone = shuffle and len(rows) > size and len(rows) % size == 1
    return DataLoader(rows, size, shuffle, drop_last=alone, transform=batch)


def described(sizes: Mapping[str, int], made: list[str], seed: int, unit: str) -> str:
    counts = f"{sizes['train']:,} training, {sizes['val']:,} validation and {sizes['test']:,} test {unit}"
    if not made:
        return f"Using the data's split: {counts}."
    missing = "" if len(made) == len(PARTS) else " or ".join(_WORDS[part] for part in made) + " "
    return f"The data has no {missing}split, so one was made with seed {seed}: {counts}."

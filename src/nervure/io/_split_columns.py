"""The columns of a table that put its rows in the training, validation or test split."""

import numpy as np

from nervure.io._graph_data import MASKS
from nervure.io._table import MISSING, Table, distinct, first, key

SPLITS = dict(
    zip(
        MASKS,
        [("train", "training"), ("val", "valid", "validation", "dev"), ("test", "testing")],
        strict=True,
    )
)
_NO_SPLIT = MISSING | {"unused", "unlabelled", "unlabeled"}
_TRUE = {"1", "1.0", "true", "t", "yes", "y"}
_FALSE = {"0", "0.0", "false", "f", "no", "n", ""}
_SPLIT_NAMES = {"split", "set", "subset", "partition"}


def _words(table: Table, column: int, known: set[str], expected: str) -> tuple[list[str], np.ndarray]:
    words, codes = distinct(table.text(column))
    words = [word.lower() for word in words]
    for code, word in enumerate(words):
        if word not in known:
            raise table.error(first(codes == code), column, f"is not {expected}")
    return words, codes


def _read_split(table: Table, column: int) -> dict[str, np.ndarray]:
    """A mask (R,) for each part that a column of train, val and test names."""
    words, codes = _words(table, column, _NO_SPLIT.union(*SPLITS.values()), "train, val, test or empty")
    masks = {name: np.array([word in part for word in words], bool)[codes] for name, part in SPLITS.items()}
    return {name: mask for name, mask in masks.items() if mask.any()}


def _read_mask(table: Table, column: int) -> np.ndarray:
    words, codes = _words(table, column, _TRUE | _FALSE, "true, false, 1 or 0")
    return np.array([word in _TRUE for word in words], bool)[codes]


def take_masks(table: Table, free: dict[int, None]) -> dict[str, np.ndarray]:
    """The masks (R,) that a `split` column, or a column for each part, gives. Those leave `free`."""
    fix = "rename or delete one"
    masks = {}
    for mask, words in SPLITS.items():
        keys = {form.format(word) for word in words for form in ("{}", "{}mask", "is{}")}
        if (column := table.take(free, keys, fix)) is not None:
            masks[mask] = _read_mask(table, column)
    if (column := table.take(free, {"split"} if table.find({"split"}) else _SPLIT_NAMES, fix)) is None:
        return masks
    split = _read_split(table, column)
    for mask, values in masks.items():
        if not np.array_equal(values, split.get(mask, np.zeros_like(values))):
            raise table.file.error(f"{table.title(column)} and the column for {mask} disagree; delete one")
    return masks | split


def take_edge_masks(table: Table, free: dict[int, None]) -> dict[str, np.ndarray]:
    """As `take_masks`, of the plainest columns only: an edge's `train` or `split` may be a railway's."""

    def is_plain(column: int) -> bool:
        if (name := key((table.names or [])[column])) != "split":
            return name.endswith("mask")
        words = {word.lower() for word in distinct(table.text(column))[0]}
        return any(words.intersection(part) for part in SPLITS.values())

    plain = list(filter(is_plain, free)) if table.names else []
    masks = take_masks(table, left := dict.fromkeys(plain))
    for column in set(plain) - left.keys():
        del free[column]
    return masks

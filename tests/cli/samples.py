"""Small data sets that a model can learn, and what the command writes."""

import csv
import subprocess
import sys

import numpy as np

from tests.io.images import write_idx_set

CLASSES = ("north", "south", "west")


def write_graph(folder, ids=None, classes=CLASSES, columns=("id", "a", "b", "c", "label"), **extra):
    """90 nodes whose features and neighbours both hint at their class."""
    rng = np.random.default_rng(0)
    ids, label = ids or [str(1000 - 7 * node) for node in range(90)], np.arange(90) % 3
    a, b, c = (np.eye(3)[label] + rng.normal(0, 0.3, (90, 3))).T
    table = {"id": ids, "a": 500 + 100 * a, "b": b, "c": c, "label": [classes[k] for k in label], **extra}
    edges = [(ids[node], ids[(node + step) % 90]) for node in range(90) for step in (3, 9)]
    folder.mkdir(exist_ok=True)
    for name, rows in (
        ("nodes.csv", [columns, *zip(*map(table.get, columns), strict=True)]),
        ("edges.csv", [("source", "target"), *edges]),
    ):
        with open(folder / name, "w", newline="", encoding="utf-8") as stream:
            csv.writer(stream, quoting=csv.QUOTE_ALL).writerows(rows)
    return {node: classes[k] for node, k in zip(ids, label, strict=True)}


def stripes(count, seed, side=12):
    """Noisy images (count, side, side) of level, upright or no stripes, and their labels."""
    labels, lines = np.arange(count, dtype=np.uint8) % 3, np.indices((side, side)) // 2 % 2
    pattern = np.stack([*lines, 0 * lines[0]])[labels]
    return (150 * pattern + np.random.default_rng(seed).integers(100, size=pattern.shape)).astype(
        "u1"
    ), labels


def write_images(folder, side=12):
    write_idx_set(folder, "train", *stripes(150, 0, side))
    write_idx_set(folder, "t10k", *stripes(30, 1, side))


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def predictions(path):
    return {row["id"]: row["prediction"] for row in rows_of(path)}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def in_a_process(prelude, line):
    """Run the command as its script does, after some Python."""
    script = f"import os, signal, sys\n{prelude}\nfrom nervure._cli import main\nsys.exit(main())"
    return subprocess.run([sys.executable, "-c", script, *line.split()], capture_output=True, text=True)

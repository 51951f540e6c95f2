"""Classifying each point of a cloud, a few blocks at a time."""

from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nervure import dense, nn, optim
from nervure._cli import _points_geometry as geometry
from nervure._cli import _splits
from nervure._cli._output import check_flags
from nervure._cli._points_blocks import NONE, Scene, fixed_blocks, random_blocks, votes
from nervure._cli._points_networks import FlatPointNet2, PointUNet
from nervure._cli._points_tiles import ATTRIBUTES, Tile, read_tiles
from nervure._cli._settings import Settings
from nervure._cli._task import Task
from nervure.errors import ArgumentError, FileError
from nervure.io._files import File, machine_memory
from nervure.io._points import PointCloud, named

_BLOCK = 4096  # points
_FEWEST_LABELS, _MOST_CLASSES, _DEEPEST = 64, 256, 8
_HELD_OUT = {"val": 0.04, "test": 0.15}
_MOST_VALIDATION_BLOCKS = 32
_OUTLIER = 8  # spreads from the mean, at which a feature is cut off
_CHOOSE = "choose the attributes with --features, when training"


class Tiles(NamedTuple):
    train: list[Tile]
    test: list[Tile]
    options: dict[str, Any]


def read(path: str, options: dict[str, Any]) -> Tiles:
    check_flags(options, ["label", "features", "unlabelled", "test"], "point clouds")
    return Tiles(read_tiles(path), read_tiles(options["test"]) if "test" in options else [], options)


def sample(settings: Settings, classes: int) -> Tiles:
    """Random points in a slab, enough to fill a block."""
    rng, count = np.random.default_rng(0), _BLOCK
    cloud = PointCloud(rng.random((count, 3)) * [30, 30, 3], {"label": np.arange(count) % classes})
    return Tiles([Tile(File.at("random.ply"), cloud)], [], {})


def _attributes(data: Tiles) -> list[str]:
    """Those of --features, or the usual ones that every file has and that vary."""
    if "features" in data.options:
        names = [name for name in data.options["features"] if name.lower() not in ("", "none")]
        for tile in data.train:
            if clash := named(dict.fromkeys(names), [tile.label_name(data.options)]):
                raise ArgumentError(f"--features names {clash!r}, which holds the classes; leave it out")
        return names
    label = {data.options.get("label", ""): None}
    return [
        name
        for name in ATTRIBUTES
        if not named(label, [name])
        and all(named(tile.cloud.attributes, [name]) for tile in (*data.train, *data.test))
        and any(np.ptp(tile.attribute(name, _CHOOSE)) for tile in data.train)
    ]


def _classes(source: str, codes: list[np.ndarray]) -> np.ndarray:
    classes = np.setdiff1d(np.concatenate([np.unique(part) for part in codes]), NONE)
    if not 2 <= len(classes) <= _MOST_CLASSES:
        raise FileError(
            f"{source}: needs labels of 2 to {_MOST_CLASSES} classes, but has {len(classes):,}; "
            "see --label and --unlabelled"
        )
    if (count := _labelled(codes)) < _FEWEST_LABELS:
        raise FileError(f"{source}: {count} labelled points are too few; label {_FEWEST_LABELS} or more")
    return classes


def _labelled(labels: list[np.ndarray]) -> int:
    return sum(int(np.count_nonzero(part != NONE)) for part in labels)


def _scale(features: np.ndarray, recipe: dict[str, Any]) -> np.ndarray:
    features -= recipe["mean"]
    features /= recipe["spread"]
    return np.ascontiguousarray(features.clip(-_OUTLIER, _OUTLIER, out=features))


def scene_of(tile: Tile, recipe: dict[str, Any]) -> Scene:
    points = tile.points(recipe["voxel_size"])
    return Scene(points, _scale(tile.features(recipe["attributes"], points, _CHOOSE), recipe))


def _training_scenes(tiles: list[Tile], recipe: dict[str, Any]) -> list[Scene]:
    """The scenes, whose means and spreads go into the recipe."""
    points = [tile.points(recipe["voxel_size"]) for tile in tiles]
    features = [
        tile.features(recipe["attributes"], p, _CHOOSE) for tile, p in zip(tiles, points, strict=True)
    ]
    step = -(-sum(map(len, points)) // 2**20)
    measured = np.concatenate([part[::step] for part in features], dtype=np.float64)
    spread = measured.std(axis=0).astype(np.float32)
    recipe.update(mean=measured.mean(axis=0).astype(np.float32), spread=np.where(spread > 1e-6, spread, 1))
    return [Scene(p, _scale(part, recipe)) for p, part in zip(points, features, strict=True)]


def _hold_out(
    scenes: list[Scene], codes: list[np.ndarray], parts: list[str], block: int, seed: int
) -> dict[str, list[tuple[int, np.ndarray]]]:
    """Random patches for each part, as a scene's number and rows. Single points would be too easy a test."""
    size = min(block // 2, _labelled(codes) // 16)
    cells = [(i, rows) for i, scene in enumerate(scenes) for rows in scene.cells(size)]
    cells = [cells[i] for i in np.random.default_rng(seed).permutation(len(cells))]
    cells = [(i, rows) for i, rows in cells if (codes[i][rows] != NONE).any()]
    counts = {part: max(1, round(_HELD_OUT[part] * len(cells))) for part in parts}
    counts["val"] = min(counts["val"], _MOST_VALIDATION_BLOCKS)
    return {part: [cells.pop() for _ in range(count)] for part, count in counts.items()}


def _measured(model: Any, recipe: dict[str, Any], tests: list[tuple[Scene, np.ndarray]]) -> dict[str, Any]:
    """The figures of what `predict` would write. A class that training never saw counts as missed."""
    classes, found, truth = np.array(recipe["classes"]), [], []
    for scene, codes in tests:
        wanted = codes != NONE
        shares = votes(model, scene, recipe["block"], len(classes), wanted=wanted, jointly=True)
        found.append(classes[shares[wanted].argmax(1)])
        truth.append(codes[wanted])
    guess, right = np.concatenate(found), np.concatenate(truth)
    iou = {
        str(code): np.count_nonzero((guess == code) & (right == code))
        / np.count_nonzero((guess == code) | (right == code))
        for code in np.unique(right)
    }
    return {
        "accuracy": float(np.mean(guess == right)),
        "miou": float(np.mean(list(iou.values()))),
        "iou": iou,
    }


def _check_size(settings: Settings, block: int) -> None:
    hidden, levels, blocks = settings.hidden or 1, settings.layers or 1, settings.batch_size or 1
    if levels > _DEEPEST:
        raise ArgumentError(f"--layers is at most {_DEEPEST} for --model {settings.model}, got {levels}")
    weights = 60 * hidden**2 * levels**3 if settings.model == "unet" else 3 * hidden**2 * 4**levels
    if (size := 16 * weights + 300 * blocks * block * hidden) > machine_memory():
        raise ArgumentError(
            f"training would take about {size / 2**30:,.0f} GiB, but this machine has "
            f"{machine_memory() / 2**30:,.0f} GiB; lower --hidden, --layers or --batch-size"
        )


def prepare(source: str, data: Tiles, settings: Settings) -> Task:
    codes, test_codes = ([tile.labels(data.options) for tile in tiles] for tiles in (data.train, data.test))
    classes, total = _classes(source, codes), sum(map(len, codes))
    if data.test and not _labelled(test_codes):
        raise FileError(f"{data.options['test']}: has no labelled points; see --label and --unlabelled")
    block, batch_size = min(_BLOCK, max(map(len, codes))), settings.batch_size or 1
    _check_size(settings, block)
    recipe: dict[str, Any] = {
        "settings": asdict(settings),
        "classes": classes.tolist(),
        "attributes": _attributes(data),
        "spacing": geometry.spacing([tile.points() for tile in data.train]),
        "block": block,
    }
    recipe["voxel_size"] = settings.voxel_size or recipe["spacing"] or 1.0
    notes = [
        f"{source}: {total:,} points in {len(codes):,} file(s), {total - _labelled(codes):,} unlabelled; "
        f"classes {', '.join(map(str, classes))}.",
        f"Using voxels of {recipe['voxel_size']:g}, and {', '.join(['shape', *recipe['attributes']])}.",
    ]
    if seen := [tile.file for tile in data.test if any(tile.file.path == t.file.path for t in data.train)]:
        notes.append(f"warning: {seen[0]} is training data too, so the test's figures will be too high.")
    scenes = _training_scenes(data.train, recipe)
    tests = [(scene_of(tile, recipe), part) for tile, part in zip(data.test, test_codes, strict=True)]
    made = ["val"] if tests else ["val", "test"]
    held = _hold_out(scenes, codes, made, block, settings.seed)
    labels = [np.where(part == NONE, NONE, np.searchsorted(classes, part)) for part in codes]
    validation = [(scenes[i], rows, labels[i][rows]) for i, rows in held["val"]]
    if not tests:
        tests = [(scene, np.full(len(scene.points), NONE)) for scene in scenes]
        for i, rows in held["test"]:
            tests[i][1][rows] = codes[i][rows]
    for i, rows in (cell for cells in held.values() for cell in cells):
        labels[i][rows] = NONE
    parts = {"train": labels, "val": [part[2] for part in validation], "test": [part[1] for part in tests]}
    sizes = {name: _labelled(part) for name, part in parts.items()}
    notes.append(_splits.described(sizes, made, settings.seed, "points"))

    model = build(recipe)
    train = random_blocks(scenes, labels, block, batch_size, augment=bool(settings.augment))
    optimizer = optim.AdamW(model.parameters(), settings.lr, weight_decay=settings.weight_decay)
    scheduler = optim.lr_scheduler.OneCycleLR(
        optimizer, settings.lr, settings.epochs * len(train), pct_start=0.15
    )
    return Task(
        recipe,
        model,
        train,
        fixed_blocks(validation, block, batch_size),
        partial(_measured, model, recipe, tests),
        fitting={"optimizer": optimizer, "scheduler": scheduler},
        loss=partial(dense.cross_entropy, weight=_class_weights(labels, len(classes))),
        metrics={"accuracy": dense.accuracy},
        split={**sizes, "made": made},
        arrays=[*labels, *(array for scene in scenes for array in (scene.points, scene.features))],
        notes=notes,
    )


def _class_weights(labels: list[np.ndarray], classes: int) -> np.ndarray:
    """Rare classes weigh a little more, which trades some accuracy for mean IoU."""
    counts = np.sum([np.bincount(part[part != NONE], minlength=classes) for part in labels], axis=0)
    return ((counts / counts.sum() + 0.01) ** -0.3).astype(np.float32)


def build(recipe: dict[str, Any]) -> nn.Module:
    settings = recipe["settings"]
    network = PointUNet if settings["model"] == "unet" else FlatPointNet2
    return network(len(recipe["mean"]), len(recipe["classes"]), settings["hidden"], settings["layers"])

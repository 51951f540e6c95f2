"""Classifying images, a batch at a time."""

import math
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from nervure import dense, models, nn, optim
from nervure._cli import _splits
from nervure._cli._output import check_flags
from nervure._cli._settings import Settings
from nervure._cli._task import Task, check_fits
from nervure._runtime.random import generator
from nervure._training import predict
from nervure.data import DataLoader
from nervure.errors import FileError
from nervure.io import Images, read_images
from nervure.io._files import File
from nervure.io._read_images import find_splits

ImageSplits = dict[str, Images]

_LARGEST_SMALL_SIDE = 64
_MOST_HELD_OUT = {"val": 2000, "test": 10000}
_MEASURED = 10000  # images from which the mean and the spread are taken


def read(path: str, options: dict[str, Any]) -> ImageSplits:
    """Each split of a folder, or the one that `options` names. A single file counts as "train"."""
    check_flags(options, ["label", "num_classes", "split"], "images")
    place = File.at(path)
    if "split" in options or not place.is_folder():
        return {options.get("split", "train"): read_images(path, **options)}
    return {split: read_images(path, **options, split=split) for split in find_splits(place)}  # type: ignore[arg-type]


def sample(settings: Settings, classes: int) -> ImageSplits:
    """Random images of the shape of MNIST's, or for the deeper networks of CIFAR's."""
    shape = (1, 28, 28) if settings.model in ("mlp", "lenet") else (3, 32, 32)
    images = np.random.default_rng(0).integers(256, size=(200, *shape), dtype=np.uint8)
    return {"train": Images(images, np.arange(len(images)) % classes, list(map(str, range(classes))))}


def _shown(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))


def _class_names(source: str, data: ImageSplits) -> list[str]:
    if "train" not in data or data["train"].labels is None:
        raise FileError(
            f"{source}: has no labelled training images; IDX labels go in train-labels-idx1-ubyte"
        )
    train, test = data["train"], data.get("test", data["train"])
    if test.images.shape[1:] != train.images.shape[1:]:
        shapes = (_shown(part.images.shape[1:]) for part in (train, test))
        raise FileError("{}: its training images are {}, but its test images are {}".format(source, *shapes))
    if len(np.unique(data["train"].labels)) < 2:
        raise FileError(f"{source}: needs training images of two classes or more, but has one")
    if test.labels is not None and test.labels.max() >= len(train.class_names):
        raise FileError(
            f"{source}: the label of test image {test.labels.argmax()} is {test.labels.max()}, outside the "
            f"training labels, 0 to {len(train.class_names) - 1}; correct it, or give --num-classes"
        )
    return train.class_names


def _divided(source: str, data: ImageSplits, seed: int) -> tuple[dict[str, Any], list[str]]:
    """The images and labels of each part, and the parts that the data did not give."""
    images, labels = data["train"].images, np.asarray(data["train"].labels)
    parts = {"test": data["test"][:2]} if "test" in data and data["test"].labels is not None else {}
    made = [part for part in _MOST_HELD_OUT if part not in parts]
    rows, rng = np.arange(len(images)), np.random.default_rng(seed)
    for part in made:
        rows, held = _splits.hold_out(rows, labels, min(-(-len(images) // 10), _MOST_HELD_OUT[part]), rng)
        parts[part] = images[held], labels[held]
    if len(rows) < 2:
        raise FileError(f"{source}: {len(images)} images are too few to train, validate and test on")
    return {"train": (images[rows], labels[rows]), "val": parts["val"], "test": parts["test"]}, made


def _shifted(images: np.ndarray) -> np.ndarray:
    """Each image (N, C, H, W) moved by up to a twelfth of its side. Half of colour images are mirrored."""
    count, channels, *sides = images.shape
    reach = min(sides) // 12
    padded = np.pad(images, [(0, 0), (0, 0), (reach, reach), (reach, reach)], "edge")
    down, right = generator().integers(2 * reach + 1, size=(2, count))
    views = np.lib.stride_tricks.sliding_window_view(padded, sides, (2, 3))
    moved = views[np.arange(count), :, down, right]
    if channels == 3:
        mirrored = generator().random(count) < 0.5
        moved[mirrored] = moved[mirrored, :, :, ::-1]
    return moved


def _batch(recipe: dict[str, Any], augment: bool, batch: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    x = (_shifted(batch[0]) if augment else batch[0]).astype(np.float32, order="C")
    x -= recipe["mean"]
    x /= recipe["spread"]
    for axis, times in enumerate(recipe["repeats"], 1):
        x = x if times == 1 else x.repeat(times, axis)
    return x, *batch[1:]


def _loader(recipe: dict[str, Any], arrays: tuple[np.ndarray, ...], *, training: bool = False) -> DataLoader:
    settings = recipe["settings"]
    size = settings["batch_size"]
    return DataLoader(
        arrays,
        size,
        shuffle=training,
        drop_last=training and len(arrays[0]) % size == 1,  # one image has no batch statistics
        transform=partial(_batch, recipe, training and settings["augment"]),
    )


def prepare(source: str, data: ImageSplits, settings: Settings) -> Task:
    names = _class_names(source, data)
    parts, made = _divided(source, data, settings.seed)
    images = parts["train"][0]
    shape, measured = images.shape[1:], images[:: -(-len(images) // _MEASURED)]
    mean = measured.mean((0, 2, 3), np.float64, keepdims=True).astype(np.float32)
    spread = measured.std((0, 2, 3), np.float64, keepdims=True).astype(np.float32)
    recipe: dict[str, Any] = {
        "settings": asdict(settings),
        "class_names": names,
        "shape": shape,
        "repeats": (1, 1, 1),  # of each channel, row and column
        "small_images": max(shape[1:]) <= _LARGEST_SMALL_SIDE,
        "mean": mean,
        "spread": np.where(spread > 0, spread, 1),
    }
    sizes = {part: len(labels) for part, (_, labels) in parts.items()}
    notes = [
        f"{source}: {sum(sizes.values()):,} images of {_shown(shape)}, {len(names):,} classes.",
        _splits.described(sizes, made, settings.seed, "images"),
    ]
    check_fits(settings, min(settings.batch_size or 1, len(images)), math.prod(shape), len(names))
    model = _pretrained(source, settings, recipe) if settings.weights else build(recipe)
    train = _loader(recipe, parts["train"], training=True)
    optimizer = optim.AdamW(model.parameters(), settings.lr, weight_decay=settings.weight_decay)
    scheduler = optim.lr_scheduler.OneCycleLR(optimizer, settings.lr, settings.epochs * len(train))
    return Task(
        recipe,
        model,
        train,
        _loader(recipe, parts["val"]),
        _loader(recipe, parts["test"]),
        fitting={"optimizer": optimizer, "scheduler": scheduler},
        loss=dense.cross_entropy,
        metrics={"accuracy": dense.accuracy},
        split={**sizes, "made": made},
        arrays=[*parts["train"], *parts["val"]],
        notes=notes,
    )


def _pretrained(source: str, settings: Settings, recipe: dict[str, Any]) -> nn.Module:
    """A ResNet from `--weights`, whose first layer the recipe then follows."""
    depth = int(settings.model.removeprefix("resnet"))
    model = models.ResNet(depth, len(recipe["class_names"]), weights=settings.weights)
    channels, *sides = recipe["shape"]
    if channels not in (1, model.in_channels):
        raise FileError(f"{source}: has {channels} channels, but the weights are for {model.in_channels}")
    # The large form shrinks an image 32-fold, which would leave its last filters nothing to see.
    zoom = 1 if model.small_images else -(-_LARGEST_SMALL_SIDE // max(sides))
    recipe.update(repeats=(model.in_channels // channels, zoom, zoom), small_images=model.small_images)
    return model


def build(recipe: dict[str, Any]) -> nn.Module:
    settings, classes, shape = recipe["settings"], len(recipe["class_names"]), recipe["shape"]
    name, dropout = settings["model"], settings["dropout"]
    family = name.rstrip("0123456789")
    stem = {"in_channels": shape[0] * recipe["repeats"][0], "small_images": recipe["small_images"]}
    if name == "mlp":
        return models.MLP(math.prod(shape), settings["hidden"], classes, settings["layers"], dropout)
    if name == "lenet":
        return models.LeNet(classes, in_channels=shape[0], image_size=shape[1:])
    if name == "alexnet":
        return models.AlexNet(classes, dropout, **stem)
    if family == "vgg":
        return models.VGG(int(name.removeprefix(family)), classes, dropout, batch_norm=True, **stem)
    return models.ResNet(int(name.removeprefix(family)), classes, **stem)


def scored(
    model: Any,
    source: str,
    data: ImageSplits,
    recipe: dict[str, Any],
    notes: list[str],
    batch_size: int | None,
) -> tuple[np.ndarray, np.ndarray]:
    """The place (N,) of each image in its file, from 0, and its scores (N, C)."""
    if len(data) > 1:
        notes.append("These are the folder's test images; --split train takes the others.")
    images = data["test" if "test" in data else "train"].images
    if images.shape[1:] != recipe["shape"]:
        found, trained = _shown(images.shape[1:]), _shown(recipe["shape"])
        raise FileError(f"{source}: has images of {found}, but the model was trained on {trained}")
    if batch_size:
        recipe = {**recipe, "settings": {**recipe["settings"], "batch_size": batch_size}}
    return np.arange(len(images)), predict(model, _loader(recipe, (images,)))

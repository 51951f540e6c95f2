"""The models that the command trains, with their default settings."""

from dataclasses import dataclass, replace
from typing import Any

from nervure._cli._output import flag
from nervure.errors import ArgumentError


@dataclass(frozen=True)
class Settings:
    """All that decides a run, beside its data. None marks what does not apply to a model."""

    model: str
    kind: str
    epochs: int
    lr: float
    weight_decay: float
    dropout: float | None = None
    hidden: int | None = None  # 0 leaves it to the number of classes
    layers: int | None = None
    patience: int | None = None
    directed: bool | None = None
    batch_size: int | None = None
    augment: bool | None = None
    weights: str | None = None
    voxel_size: float | None = None  # 0: from the spacing of the points
    seed: int = 0


def _graph(model: str, epochs: int, lr: float, dropout: float, patience: int) -> Settings:
    return Settings(model, "graphs", epochs, lr, 5e-4, dropout, 0, 2, patience, directed=False)


def _image(model: str, lr: float, **others: Any) -> Settings:
    return Settings(model, "images", 10, lr, 0.05, batch_size=128, augment=True, **others)


def _points(model: str, epochs: int, hidden: int, batch_size: int) -> Settings:
    sizes: dict[str, Any] = {"hidden": hidden, "layers": 4, "batch_size": batch_size, "voxel_size": 0.0}
    return Settings(model, "points", epochs, 0.01, 0.05, augment=True, **sizes)


MODELS = {
    settings.model: settings
    for settings in (
        _graph("gcn", 100, 0.03, 0.5, 50),
        _graph("sage", 100, 0.03, 0.5, 50),
        _graph("gat", 150, 0.02, 0.6, 50),
        _graph("gatv2", 150, 0.02, 0.6, 50),
        _image("mlp", 3e-3, dropout=0.1, hidden=256, layers=3),
        _image("lenet", 5e-3),
        _image("alexnet", 1e-3, dropout=0.5),
        *(_image(f"vgg{depth}", 1e-3, dropout=0.5) for depth in (11, 13, 16, 19)),
        *(_image(f"resnet{depth}", 3e-3, weights="") for depth in (18, 34, 50, 101, 152)),
        _points("unet", 100, 16, 4),
        _points("pointnet2", 40, 32, 4),
    )
}


def choose(model: str, **flags: Any) -> Settings:
    """The defaults of `model`, changed by the flags that are not None."""
    name = model.lower().replace("-", "").replace("_", "")
    name = {"graphsage": "sage", "vgg": "vgg11", "resnet": "resnet18"}.get(name, name)
    if name not in MODELS:
        raise ArgumentError(f"unknown model {model!r}; --model is one of {', '.join(MODELS)}")
    given = {key: value for key, value in flags.items() if value is not None}
    for key in given:
        if getattr(MODELS[name], key) is None:
            raise ArgumentError(f"{flag(key)} does not apply to --model {name}")
    return replace(MODELS[name], **given)

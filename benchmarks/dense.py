"""Workloads of dense layers and networks: the built-in engine against PyTorch, on the same code."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from benchmarks import networks
from benchmarks.workload import OURS, Arrays, Case, Source, Workload, generator, normal, weights

Shape = tuple[int, ...]


class Engine:
    """The few names that differ between nervure and PyTorch."""

    def __init__(self, name: str) -> None:
        self.root = import_module(name)
        self.functional = self.root.dense if name == OURS else self.root.nn.functional
        self.grad = self.root.grad if name == OURS else self.root.autograd.grad
        self.tensor = self.root.tensor

    def set_weights(self, module: Any) -> dict[str, Any]:
        """Give `module` the weights that every library uses, and return its parameters by name."""
        parameters = dict(module.named_parameters())
        state = {name: self.tensor(weights(name, tuple(p.shape))) for name, p in parameters.items()}
        module.load_state_dict(state, strict=False)
        return parameters


def _forward_backward(
    engine: Engine, forward: Callable[[], Any], leaves: dict[str, Any], upstream: Any
) -> Case:
    inputs = list(leaves.values())

    def run() -> tuple[Any, ...]:
        y = forward()
        return y, *engine.grad(y, inputs, upstream)

    names = ["output", *(f"gradient of {name}" for name in leaves)]
    return Case(run, lambda values: dict(zip(names, values, strict=True)))


def _layer(name: str, kind: str, arguments: tuple, arrays: Arrays, channels_last: bool = False) -> Case:
    engine = Engine(name)
    module = getattr(engine.root.nn, kind)(*arguments)
    parameters = engine.set_weights(module)
    x, upstream = engine.tensor(arrays["x"]), engine.tensor(arrays["upstream"])
    if channels_last:
        module, x, upstream = (v.to(memory_format=engine.root.channels_last) for v in (module, x, upstream))
    x.requires_grad = True
    return _forward_backward(engine, partial(module, x), {"x": x, **parameters}, upstream)


def _cross_entropy(name: str, arrays: Arrays) -> Case:
    engine = Engine(name)
    x, label = engine.tensor(arrays["x"], requires_grad=True), engine.tensor(arrays["label"])
    return _forward_backward(engine, partial(engine.functional.cross_entropy, x, label), {"x": x}, None)


def _training(name: str, network: Callable[[Any], Any], arrays: Arrays) -> Case:
    engine = Engine(name)
    model = network(engine.root)
    parameters = engine.set_weights(model)
    x, label = engine.tensor(arrays["x"]), engine.tensor(arrays["label"])
    optimizer = engine.root.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def step() -> Any:
        optimizer.zero_grad()
        loss = engine.functional.cross_entropy(model(x), label)
        loss.backward()
        optimizer.step()
        return loss

    def collect(loss: Any) -> dict[str, Any]:
        return {"loss": loss, **parameters, **{f"gradient of {k}": p.grad for k, p in parameters.items()}}

    return Case(step, collect)


def _with_upstream(shape: Shape, output: Shape, source: Source) -> Arrays:
    batch = source.size(shape[0])
    return {"x": normal("x", batch, *shape[1:]), "upstream": normal("upstream", batch, *output[1:])}


def _with_labels(shape: Shape, classes: int, source: Source) -> Arrays:
    batch = source.size(shape[0])
    return {"x": normal("x", batch, *shape[1:]), "label": generator("label").randint(classes, size=batch)}


def _both(build: Callable[..., Case], *arguments: Any) -> dict[str, Any]:
    return {name: partial(build, name, *arguments) for name in (OURS, "torch")}


def layer(
    name: str, kind: str, arguments: tuple, shape: Shape, output: Shape = (), **targets: Any
) -> Workload:
    """Forward and backward of `nn.KIND(*arguments)`. A convolution's peer also runs channels last."""
    libraries = _both(_layer, kind, arguments)
    if kind == "Conv2d":
        libraries["torch/channels_last"] = partial(libraries["torch"], channels_last=True)
    return Workload(f"dense_{name}", partial(_with_upstream, shape, output or shape), libraries, **targets)


def training(network: Callable[[Any], Any], shape: Shape, classes: int, **targets: Any) -> Workload:
    """One step of SGD with momentum on the cross entropy."""
    inputs = partial(_with_labels, shape, classes)
    return Workload(f"dense_{network.__name__}_step", inputs, _both(_training, network), **targets)


IMAGES = (32, 64, 56, 56)

WORKLOADS = [
    layer("conv2d", "Conv2d", (64, 64, 3, 1, 1), IMAGES, speedup=1),
    layer("layer_norm", "LayerNorm", (768,), (8192, 768), speedup=1.2),
    layer("group_norm", "GroupNorm", (32, 64), IMAGES, speedup=1.2),
    layer("batch_norm", "BatchNorm2d", (64,), IMAGES, speedup=1.2),
    layer("gelu", "GELU", (), IMAGES, speedup=1.2),
    layer("max_pool", "MaxPool2d", (2,), IMAGES, (32, 64, 28, 28), speedup=2),
    Workload(
        "dense_cross_entropy", partial(_with_labels, (4096, 10_000), 10_000), _both(_cross_entropy), speedup=2
    ),
    layer("linear_tall", "Linear", (128, 128), (170_000, 128), speedup=1),
    training(networks.mlp, (128, 784), 10, speedup=1.2),
    # Rounding flips a few ReLUs and pooling winners, and each flip changes the gradients of all layers below.
    training(networks.lenet, (128, 1, 28, 28), 10, speedup=1.5, memory=1, tolerance=2e-3),
    training(networks.resnet18, (16, 3, 224, 224), networks.RESNET_CLASSES, memory=1, tolerance=2e-2),
]

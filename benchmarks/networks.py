"""The networks of the training workloads. Each function takes the module `nervure` or `torch`."""

from collections import OrderedDict
from typing import Any

from benchmarks.workload import OURS

RESNET_CLASSES = 1000


def mlp(root: Any) -> Any:
    nn = root.nn
    return nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))


def lenet(root: Any) -> Any:
    nn = root.nn
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )


def resnet18(root: Any) -> Any:
    if root.__name__ == OURS:
        return root.models.resnet18(num_classes=RESNET_CLASSES)
    return _torch_resnet18(root.nn)


def _torch_resnet18(nn: Any) -> Any:
    """With torchvision's parameter names. It works in place wherever it can, which saves PyTorch memory."""

    def conv(inputs: int, outputs: int, size: int, stride: int) -> Any:
        return nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)

    class Block(nn.Module):
        def __init__(self, inputs: int, outputs: int) -> None:
            super().__init__()
            stride = outputs // inputs
            self.conv1, self.bn1 = conv(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
            self.conv2, self.bn2 = conv(outputs, outputs, 3, 1), nn.BatchNorm2d(outputs)
            shortcut = (conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)) if stride > 1 else ()
            self.downsample = nn.Sequential(*shortcut)

        def forward(self, x: Any) -> Any:
            hidden = self.bn1(self.conv1(x)).relu_()
            return self.bn2(self.conv2(hidden)).add_(self.downsample(x)).relu_()

    parts = OrderedDict(
        conv1=conv(3, 64, 7, 2),
        bn1=nn.BatchNorm2d(64),
        relu=nn.ReLU(inplace=True),
        pool=nn.MaxPool2d(3, 2, 1),
    )
    for stage, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        parts[f"layer{stage}"] = nn.Sequential(Block(inputs, outputs), Block(outputs, outputs))
    parts.update(mean=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(512, RESNET_CLASSES))
    return nn.Sequential(parts)

"""Ready models for graphs and images. `nervure.torch.models` has the same ones for PyTorch."""

from nervure.models._graph import GAT, GCN, GATv2, GraphSAGE
from nervure.models._plain import MLP, VGG, AlexNet, LeNet
from nervure.models._resnet import ResidualBlock, ResNet, resnet18, resnet34, resnet50, resnet101, resnet152
from nervure.models._unet import SparseUNet

__all__ = [
    "GAT",
    "GCN",
    "MLP",
    "VGG",
    "AlexNet",
    "GATv2",
    "GraphSAGE",
    "LeNet",
    "ResNet",
    "ResidualBlock",
    "SparseUNet",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
]

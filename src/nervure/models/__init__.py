"""Ready models for graphs, images and point clouds. `nervure.torch.models` has the same ones for PyTorch."""

from nervure.models._graph import GAT, GCN, GIN, RGCN, GATv2, GraphClassifier, GraphSAGE
from nervure.models._plain import MLP, VGG, AlexNet, LeNet
from nervure.models._pointnet import PointNet2
from nervure.models._resnet import ResidualBlock, ResNet, resnet18, resnet34, resnet50, resnet101, resnet152
from nervure.models._unet import SparseUNet

__all__ = [
    "GAT",
    "GCN",
    "GIN",
    "MLP",
    "RGCN",
    "VGG",
    "AlexNet",
    "GATv2",
    "GraphClassifier",
    "GraphSAGE",
    "LeNet",
    "PointNet2",
    "ResNet",
    "ResidualBlock",
    "SparseUNet",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
]

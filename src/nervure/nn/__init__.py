"""Layers on the built-in engine. `nervure.torch.nn` has each of them as a `torch.nn.Module`."""

from nervure.nn import init, utils
from nervure.nn._activations import (
    ELU,
    GELU,
    Dropout,
    Hardsigmoid,
    LeakyReLU,
    LogSoftmax,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softsign,
    Tanh,
)
from nervure.nn._containers import ModuleDict, ModuleList, Sequential
from nervure.nn._conv import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from nervure.nn._ctc import CTCLoss
from nervure.nn._embedding import Embedding
from nervure.nn._graph_attention import DotGatConv, GATConv, GATv2Conv
from nervure.nn._graph_conv import GINConv, GINEConv, GraphConv, SAGEConv
from nervure.nn._graph_edge_conv import EdgeConv
from nervure.nn._linear import Flatten, Identity, Linear
from nervure.nn._module import Module
from nervure.nn._norm import (
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    GroupNorm,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
    LayerNorm,
    RMSNorm,
)
from nervure.nn._parameter import Parameter
from nervure.nn._point_search import FixedRadiusSearch, KNNSearch, RadiusSearch
from nervure.nn._pool import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveAvgPool3d,
    AdaptiveMaxPool1d,
    AdaptiveMaxPool2d,
    AdaptiveMaxPool3d,
    AvgPool1d,
    AvgPool2d,
    AvgPool3d,
    MaxPool1d,
    MaxPool2d,
    MaxPool3d,
)
from nervure.nn._recurrent import GRU, LSTM, RNN
from nervure.nn._recurrent_cells import GRUCell, LSTMCell, RNNCell

__all__ = [
    "ELU",
    "GELU",
    "GRU",
    "LSTM",
    "RNN",
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "CTCLoss",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "DotGatConv",
    "Dropout",
    "EdgeConv",
    "Embedding",
    "FixedRadiusSearch",
    "Flatten",
    "GATConv",
    "GATv2Conv",
    "GINConv",
    "GINEConv",
    "GRUCell",
    "GraphConv",
    "GroupNorm",
    "Hardsigmoid",
    "Identity",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "KNNSearch",
    "LSTMCell",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "Module",
    "ModuleDict",
    "ModuleList",
    "Parameter",
    "RMSNorm",
    "RNNCell",
    "RadiusSearch",
    "ReLU",
    "SAGEConv",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softsign",
    "Tanh",
    "init",
    "utils",
]

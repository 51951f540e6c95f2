"""Operators on dense arrays, with the signatures of `torch.nn.functional`, in any of the frameworks."""

from nervure.dense._activations import elu, gelu, hardsigmoid, leaky_relu, relu, sigmoid, silu, softsign, tanh
from nervure.dense._conv import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d
from nervure.dense._cross_entropy import cross_entropy, nll_loss
from nervure.dense._dropout import dropout
from nervure.dense._embedding import embedding
from nervure.dense._linear import linear
from nervure.dense._losses import binary_cross_entropy, binary_cross_entropy_with_logits, l1_loss, mse_loss
from nervure.dense._metrics import accuracy, confusion_matrix, iou
from nervure.dense._norm import (
    apply_norm,
    batch_norm,
    group_norm,
    instance_norm,
    layer_norm,
    norm_statistics,
    rms_norm,
)
from nervure.dense._pool import (
    adaptive_avg_pool,
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    sum_pool,
)
from nervure.dense._roi_align import roi_align
from nervure.dense._selection import argmax, argmin, topk
from nervure.dense._softmax import log_softmax, softmax
from nervure.dense._spatial_softmax import spatial_softmax

__all__ = [
    "accuracy",
    "adaptive_avg_pool",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "apply_norm",
    "argmax",
    "argmin",
    "avg_pool",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "confusion_matrix",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cross_entropy",
    "dropout",
    "elu",
    "embedding",
    "gelu",
    "group_norm",
    "hardsigmoid",
    "instance_norm",
    "iou",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "max_pool",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "mse_loss",
    "nll_loss",
    "norm_statistics",
    "relu",
    "rms_norm",
    "roi_align",
    "sigmoid",
    "silu",
    "softmax",
    "softsign",
    "spatial_softmax",
    "sum_pool",
    "tanh",
    "topk",
]

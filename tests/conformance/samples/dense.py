from functools import partial

import numpy as np

from nervure import dense
from tests.conformance.sample import Sample, integers, normal, uniform

ROWS, MAPS = normal(5, 7), {1: normal(2, 4, 9), 2: normal(2, 4, 6, 5), 3: normal(2, 4, 3, 4, 5)}
LABELS, CHANNELS = integers(7, 5), [uniform(4), normal(4)]


def sample(name, inputs, constants=(), note="", flags=None, **options):
    function = partial(getattr(dense, name), **options)
    return Sample(
        f"dense.{name} {note}".strip(), lambda *xs: function(*xs), inputs, [*constants], **flags or {}
    )


def by_rank(rank):
    x = MAPS[rank]
    return [
        sample(f"conv{rank}d", [x, normal(6, 4, *[3] * rank), normal(6)], padding=1),
        sample(f"conv_transpose{rank}d", [x, normal(4, 3, *[2] * rank)], stride=2, flip=True),
        sample(f"max_pool{rank}d", [x], kernel_size=2, return_indices=rank == 1),
        sample(f"avg_pool{rank}d", [x], kernel_size=2),
        sample(f"adaptive_max_pool{rank}d", [x], output_size=2),
        sample(f"adaptive_avg_pool{rank}d", [x], output_size=2),
    ]


ACTIVATIONS = "elu", "gelu", "hardsigmoid", "leaky_relu", "relu", "sigmoid", "silu", "softsign", "tanh"
SAMPLES = [
    *[sample(name, [ROWS]) for name in (*ACTIVATIONS, "softmax", "log_softmax")],
    *by_rank(1),
    *by_rank(2),
    *by_rank(3),
    sample("max_pool", [MAPS[2]], kernel_size=2, ties="share"),
    sample("avg_pool", [MAPS[2]], kernel_size=3, padding=1),
    sample("sum_pool", [MAPS[2]], kernel_size=2),
    sample("adaptive_max_pool", [MAPS[2]], output_size=3),
    sample("adaptive_avg_pool", [MAPS[2]], output_size=3),
    sample("conv_transpose1d", [MAPS[1], normal(4, 3, 2), normal(3)], note="half"),
    sample("linear", [ROWS, normal(3, 7), normal(3)]),
    sample("dropout", [ROWS], seed=7),
    Sample("dense.embedding", lambda table, ids: dense.embedding(ids, table, 2), [normal(7, 3)], [LABELS]),
    Sample("dense.batch_norm", lambda x, *p: dense.batch_norm(x, None, None, *p, True), [MAPS[2], *CHANNELS]),
    Sample(
        "dense.batch_norm running",
        lambda x, weight, bias, mean, variance: dense.batch_norm(x, mean, variance, weight, bias),
        [MAPS[2], *CHANNELS],
        [normal(4, seed=1), uniform(4, seed=1)],
    ),
    Sample("dense.instance_norm", lambda x, *p: dense.instance_norm(x, None, None, *p), [MAPS[2], *CHANNELS]),
    Sample("dense.group_norm", lambda x, *p: dense.group_norm(x, 2, *p), [MAPS[2], *CHANNELS]),
    Sample("dense.layer_norm", lambda x, *p: dense.layer_norm(x, 7, *p), [ROWS, uniform(7), normal(7)]),
    Sample("dense.rms_norm", lambda x, weight: dense.rms_norm(x, 7, weight), [ROWS, uniform(7)]),
    sample("norm_statistics", [MAPS[2]], num_groups=2),
    sample("apply_norm", [MAPS[2], normal(4, seed=1), uniform(4, seed=1), *CHANNELS]),
    sample("cross_entropy", [ROWS], [LABELS]),
    sample("cross_entropy", [ROWS, uniform(5, 7), uniform(7)], note="soft", label_smoothing=0.1),
    sample("nll_loss", [ROWS], [LABELS], reduction="none"),
    sample("mse_loss", [ROWS, uniform(5, 7)]),
    Sample(
        "dense.l1_loss", lambda x, y, w: dense.l1_loss(x, y, weight=w), [ROWS], [uniform(5, 7), uniform(7)]
    ),
    sample("binary_cross_entropy", [uniform(5, 7, seed=1)], [uniform(5, 7)]),
    Sample(
        "dense.binary_cross_entropy_with_logits",
        lambda x, y, w: dense.binary_cross_entropy_with_logits(x, y, pos_weight=w),
        [ROWS],
        [uniform(5, 7), uniform(7)],
    ),
    *[sample(name, [], [ROWS, LABELS]) for name in ("accuracy", "confusion_matrix", "iou")],
    sample("argmax", [], [ROWS], dim=1, keepdim=True),
    sample("argmin", [], [ROWS]),
    sample("topk", [ROWS], k=2, dim=0),
    sample("spatial_softmax", [MAPS[2], uniform(4)]),
    sample("roi_align", [MAPS[2]], [np.float32([[0, 0, 1, 3, 4], [1, 1, 1, 4, 5]])], output_size=2),
]

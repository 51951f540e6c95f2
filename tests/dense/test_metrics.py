import numpy as np
import pytest

from nervure import dense
from nervure.errors import ArgumentError, DTypeError
from tests.dense.elementwise import both_engines, normal, to_numpy

PREDICTED, TRUE = np.array([0, 0, 1, 2, 2, 1]), np.array([0, 1, 1, 2, 0, -100])
SCORES = np.eye(4, dtype=np.float32)[PREDICTED]


@both_engines
def test_a_worked_case_from_scores_and_from_labels(tensor):
    for input in (tensor(SCORES, requires_grad=True), tensor(PREDICTED), SCORES):
        assert dense.accuracy(input, TRUE).item() == 3 / 5
        assert dense.accuracy(input, TRUE, reduction="sum").item() == 3
        np.testing.assert_array_equal(to_numpy(dense.iou(input, TRUE, 4)), [1 / 3, 1 / 2, 1 / 2, np.nan])
        counts = [[1, 0, 1, 0], [1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0]]
        assert dense.confusion_matrix(input, TRUE, 4).tolist() == counts


def test_images_with_a_mask_match_a_count_by_hand():
    scores, mask = normal(2, 20, 5, 7), normal(2, 5, 7) > 0
    true = np.random.default_rng(0).integers(20, size=mask.shape, dtype=np.uint8)
    counts = np.zeros((20, 20), int)
    for n, y, x in zip(*np.nonzero(mask & (true != 3)), strict=True):
        counts[true[n, y, x], scores[n, :, y, x].argmax()] += 1
    options = {"mask": mask, "ignore_index": 3}

    np.testing.assert_array_equal(dense.confusion_matrix(scores, true, **options), counts)
    assert dense.accuracy(scores, true, **options) == counts.trace() / counts.sum()
    union = counts.sum(0) + counts.sum(1) - counts.diagonal()
    present = union > 0
    np.testing.assert_allclose(
        dense.iou(scores, true, **options)[present], counts.diagonal()[present] / union[present]
    )


def test_one_hot_targets():
    assert dense.accuracy(SCORES[:5], np.eye(4)[TRUE[:5]]) == 3 / 5


def test_nothing_kept():
    assert np.isnan(dense.accuracy(SCORES[:0], TRUE[:0]))
    assert dense.accuracy(SCORES, TRUE, mask=np.zeros(6, bool), reduction="sum") == 0
    assert np.isnan(dense.iou(SCORES[:0], TRUE[:0])).all()


def test_bad_arguments():
    with pytest.raises(ArgumentError, match=r"accuracy: target\[3\] is 2, but the classes are 0 to 1"):
        dense.accuracy(SCORES[:, :2], TRUE)
    with pytest.raises(ArgumentError, match=r"iou: input\[2\] is 5"):
        dense.iou(5 * PREDICTED, TRUE, 3)
    with pytest.raises(ArgumentError, match=r"of shape \(6,\), got int64 of shape \(6, 1\)"):
        dense.accuracy(SCORES, TRUE[:, None])
    with pytest.raises(ArgumentError, match="num_classes must be from 1 to 16384, got None"):
        dense.confusion_matrix(PREDICTED, TRUE)
    with pytest.raises(ArgumentError, match="num_classes is 3, but input has scores for 4"):
        dense.iou(SCORES, TRUE, 3)
    with pytest.raises(DTypeError, match=r"num_classes must be an integer, got 4\.0"):
        dense.iou(PREDICTED, TRUE, 4.0)

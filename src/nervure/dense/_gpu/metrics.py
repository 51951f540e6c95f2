"""Scores of a classifier. Samples that are left out count for zero, so that no size depends on the data."""

from torch import Tensor

from nervure._device import checks
from nervure._device.ops import entry
from nervure._op import Spec


def _pairs(
    caller: str, input: Tensor, target: Tensor, mask: Tensor | None, ignored: int, classes: int | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The predicted and the true label of each sample, and whether it is kept."""
    predicted, true = (x.argmax(1) if x.is_floating_point() else x.long() for x in (input, target))
    kept = true != ignored if mask is None else (true != ignored) & mask
    if classes is not None:
        true = checks.indices(caller, "target", true * kept, classes)
        if not input.is_floating_point():
            predicted = checks.indices(caller, "input", predicted * kept, classes)
    return predicted.reshape(-1), true.reshape(-1), kept.reshape(-1)


def _counts(labels: Tensor, kept: Tensor, length: int) -> Tensor:
    return labels.new_zeros(length).index_add_(0, labels, kept.long())


@entry("PyTorch", strided=True)
def label_hits(
    spec: Spec, input: Tensor, target: Tensor, mask: Tensor | None, *, ignore_index: int, mean: bool
) -> Tensor:
    classes = input.shape[1] if input.is_floating_point() else None
    predicted, true, kept = _pairs("accuracy", input, target, mask, ignore_index, classes)
    hits = ((predicted == true) & kept).sum()
    return hits.double() / kept.sum() if mean else hits


@entry("PyTorch", strided=True)
def label_tally(
    spec: Spec, input: Tensor, target: Tensor, mask: Tensor | None,
    *, caller: str, ignore_index: int, classes: int,
) -> Tensor:  # fmt: skip
    classes = spec.shape[0]
    predicted, true, kept = _pairs(caller, input, target, mask, ignore_index, classes)
    if caller == "confusion_matrix":
        return _counts(true * classes + predicted, kept, classes * classes).view(spec.shape)
    both = _counts(true, kept & (predicted == true), classes)
    return both.double() / (_counts(true, kept, classes) + _counts(predicted, kept, classes) - both)

"""The CTC loss as a layer."""

from collections.abc import Sequence

from nervure._op import Array
from nervure.nn._module import Module
from nervure.sequence._ctc_loss import ctc_loss


class CTCLoss(Module):
    """`nervure.sequence.ctc_loss` with its options fixed. It is called as `torch.nn.CTCLoss` is."""

    def __init__(
        self,
        blank: int = 0,
        reduction: str = "mean",
        zero_infinity: bool = False,
        *,
        from_logits: bool = False,
    ) -> None:
        super().__init__()
        self.blank, self.reduction = blank, reduction
        self.zero_infinity, self.from_logits = zero_infinity, from_logits

    def forward(
        self,
        log_probs: Array,
        targets: Array,
        input_lengths: Array | Sequence[int],
        target_lengths: Array | Sequence[int],
    ) -> Array:
        arrays = self._array(log_probs), targets, input_lengths, target_lengths
        return ctc_loss(*arrays, self.blank, self.reduction, self.zero_infinity, from_logits=self.from_logits)

    def extra_repr(self) -> str:
        names = ("blank", "reduction", "zero_infinity", "from_logits")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

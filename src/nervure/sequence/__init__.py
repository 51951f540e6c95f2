"""Connectionist temporal classification (CTC) and recurrent networks. Arrays are time first."""

from nervure.sequence._ctc_align import Alignment, ctc_align
from nervure.sequence._ctc_decode import Hypotheses, ctc_beam_search, ctc_greedy
from nervure.sequence._ctc_loss import ctc_loss
from nervure.sequence._recurrent import gru, lstm, rnn
from nervure.sequence._scan import scan

__all__ = [
    "Alignment",
    "Hypotheses",
    "ctc_align",
    "ctc_beam_search",
    "ctc_greedy",
    "ctc_loss",
    "gru",
    "lstm",
    "rnn",
    "scan",
]

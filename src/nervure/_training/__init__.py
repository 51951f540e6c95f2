"""The trainer, for models of either engine."""

from nervure._training._fit import fit
from nervure._training._history import History
from nervure._training._predict import predict
from nervure._training._summary import summary

__all__ = ["History", "fit", "predict", "summary"]

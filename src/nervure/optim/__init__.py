"""Optimisers for the built-in engine, with the arguments and the numbers of `torch.optim`."""

from nervure.optim import lr_scheduler
from nervure.optim._optimizer import Optimizer
from nervure.optim._rules import SGD, Adagrad, Adam, AdamW, RMSprop

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]

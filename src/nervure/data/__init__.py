"""Loaders that cut a data set into batches."""

from nervure.data._loader import DataLoader

__all__ = ["DataLoader"]

"""`dgl.dataloading.negative_sampler`."""

from nervure.graph.dataloading import negative_sampler as _home
from nervure.graph.dataloading.negative_sampler import *  # noqa: F403
from nervure.graph.dataloading.negative_sampler import _BaseNegativeSampler as _BaseNegativeSampler

__all__ = list(_home.__all__)

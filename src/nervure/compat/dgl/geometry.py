"""`dgl.geometry`."""

from nervure.graph.geometry import farthest_point_sampler

__all__ = ["farthest_point_sampler"]

"""`dgl.partition`."""

from nervure.graph.transforms import metis_partition, metis_partition_assignment, partition_graph_with_halo

__all__ = ["metis_partition", "metis_partition_assignment", "partition_graph_with_halo"]

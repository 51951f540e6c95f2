"""`dgl.propagate`."""

from nervure.graph.traversal import prop_edges, prop_edges_dfs, prop_nodes, prop_nodes_bfs, prop_nodes_topo

__all__ = ["prop_edges", "prop_edges_dfs", "prop_nodes", "prop_nodes_bfs", "prop_nodes_topo"]

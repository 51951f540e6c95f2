"""`dgl.nn.pytorch.conv`."""

from nervure.torch.nn import DotGatConv, EdgeConv, GATConv, GATv2Conv, GINConv, GINEConv, GraphConv, SAGEConv

__all__ = ["DotGatConv", "EdgeConv", "GATConv", "GATv2Conv", "GINConv", "GINEConv", "GraphConv", "SAGEConv"]

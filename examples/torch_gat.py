"""Train a graph attention network under `torch.compile`, on a new graph at every step.

    python examples/torch_gat.py [--bfloat16]

Each graph has three communities, and a node's features say only a little about its own.
"""

import argparse
from collections.abc import Callable

import torch

import nervure as nv
from nervure.torch import nn

FEATURES, CLASSES = 16, 3


class Network(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.GATConv(FEATURES, 8, num_heads=4), nn.GATConv(32, CLASSES, num_heads=1)

    def forward(self, g: nv.graph.Graph, x: torch.Tensor) -> torch.Tensor:
        return self.second(g, nv.dense.elu(self.first(g, x).flatten(1)))[:, 0]


def communities(nodes: int) -> tuple[nv.graph.Graph, torch.Tensor, torch.Tensor]:
    labels = torch.arange(nodes) % CLASSES
    src, dst = torch.randint(nodes, (2, 20 * nodes))
    kept = (labels[src] == labels[dst]) | (torch.rand(len(src)) < 0.1)
    g = nv.graph.graph((src[kept], dst[kept]), num_nodes=nodes).add_self_loop()
    return g, torch.randn(nodes, FEATURES) + torch.eye(FEATURES)[labels], labels


def train(wrap: Callable[[Network], Callable], steps: int = 100, bfloat16: bool = False) -> list[float]:
    """The loss at each step of the network that `wrap` compiles."""
    torch.manual_seed(0)
    network = Network()
    model, optimizer, losses = wrap(network), torch.optim.Adam(network.parameters(), 0.01), []
    for step in range(steps):
        g, x, labels = communities(300 + step)
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            loss = nv.dense.cross_entropy(model(g, x), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--bfloat16", action="store_true", help="train in mixed precision")
    found = train(lambda model: torch.compile(model, fullgraph=True), bfloat16=parser.parse_args().bfloat16)
    for number, value in list(enumerate(found, 1))[9::10]:
        print(f"step {number}: loss {value:.4f}")

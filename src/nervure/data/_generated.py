"""Sets that NetworkX makes, so nothing is downloaded."""

from typing import Any

import numpy as np

from nervure._op import Array
from nervure.data._dataset import Transform
from nervure.data._published import OneGraph, Published, adjacency_order
from nervure.errors import ArgumentError


def _ends(nx_graph: Any) -> np.ndarray:
    """Both directions of every edge (2, E), with the nodes numbered as the graph lists them."""
    number = {node: i for i, node in enumerate(nx_graph)}
    pairs = [(number[u], number[v]) for u, v in nx_graph.edges()]
    src, dst = np.array(pairs, np.int64).reshape(-1, 2).T
    return np.stack(adjacency_order(np.arange(len(number)), src, dst, directed=False))


class KarateClubDataset(OneGraph):
    """Zachary's 34 club members, with the side that each took in `ndata["label"]`."""

    num_classes = 2

    def __init__(self, transform: Transform = None, *, framework: str | None = None) -> None:
        super().__init__("karate_club", None, None, False, False, transform, framework)

    def process(self) -> None:
        club = self._library("networkx").karate_club_graph()
        label = np.array([side != "Mr. Hi" for _, side in club.nodes(data="club")], np.int64)
        src, dst = _ends(club)
        self.graphs = [self._graph(src, dst, len(club), {"label": label})]


class MiniGCDataset(Published):
    """Random graphs of about `min_num_v` to `max_num_v` nodes, with loops. An item is a graph and its class.

    The classes are cycle, star, wheel, lollipop, hypercube, grid, clique and circular ladder. A `seed` gives
    DGL's graphs, and None draws from `numpy.random`. Nothing is saved, whatever `save_graph` says.
    """

    num_classes = 8

    def __init__(
        self, num_graphs: int, min_num_v: int, max_num_v: int, seed: int | None = 0, save_graph: bool = True,
        force_reload: bool = False, verbose: bool = False, transform: Transform = None,
        *, framework: str | None = None,
    ) -> None:  # fmt: skip
        if num_graphs < 0 or not 0 < min_num_v < max_num_v:
            raise ArgumentError(
                "MiniGCDataset needs num_graphs >= 0 and 0 < min_num_v < max_num_v, "
                f"got {num_graphs}, {min_num_v} and {max_num_v}."
            )
        key = num_graphs, min_num_v, max_num_v, seed
        self.num_graphs, self.min_num_v, self.max_num_v, self.seed = key
        super().__init__("minigc", None, None, force_reload, verbose, transform, framework, key)

    def process(self) -> None:
        nx = self._library("networkx")
        draw = (np.random if self.seed is None else np.random.RandomState(self.seed)).randint

        def side(nodes: int) -> int:
            if nodes < 6:
                raise ArgumentError(
                    f"MiniGCDataset drew {nodes} nodes for a lollipop or a grid. Use min_num_v >= 6."
                )
            return int(draw(2, nodes // 2))

        shapes = [
            nx.cycle_graph,
            lambda nodes: nx.star_graph(nodes - 1),
            nx.wheel_graph,
            lambda nodes: nx.lollipop_graph(nodes - (tail := side(nodes)), tail),
            lambda nodes: nx.hypercube_graph(nodes.bit_length() - 1),
            lambda nodes: nx.grid_graph([rows := side(nodes), nodes // rows]),
            nx.complete_graph,
            lambda nodes: nx.circular_ladder_graph(nodes // 2),
        ]
        each = self.num_graphs // len(shapes)
        labels = np.repeat(np.arange(len(shapes)), [each] * 7 + [self.num_graphs - 7 * each])
        self.graphs, self.labels = [], self._array(labels)
        for label in labels:
            shape = shapes[label](int(draw(self.min_num_v, self.max_num_v)))
            src, dst = np.hstack([_ends(shape), np.tile(np.arange(len(shape)), (2, 1))])
            self.graphs.append(self._graph(src, dst, len(shape), {}))

    def __getitem__(self, idx: Any) -> tuple[Any, Array]:
        return super().__getitem__(idx), self.labels[self._place(idx)]

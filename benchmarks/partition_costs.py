"""What a rank holds and sends when it trains GraphSAGE on a partitioned graph, and a projection from that.

It assumes even parts, nodes of equal degree, and cut edges that end anywhere in the other parts. Hubs are
drawn more than once and are cached, so a graph that has them sends less. `benchmarks.partitions` checks it.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

from benchmarks import report

WORD = 4  # bytes in an id, a count or a float32


def _distinct(draws: float, among: float) -> float:
    return among * -math.expm1(-draws / among)


@dataclass(frozen=True)
class Job:
    nodes: int
    edges: int  # with the reverses that training adds
    width: int
    classes: int
    parts: int
    cut: float  # the share of the edges
    hidden: int = 64
    batch: int = 1024  # of one rank
    fanouts: tuple[int, ...] = (10, 10)

    @property
    def own(self) -> float:
        return self.nodes / self.parts

    @property
    def others(self) -> float:
        return self.nodes - self.own

    @property
    def halo(self) -> float:
        return _distinct(self.cut * self.edges / self.parts, self.others)

    @property
    def cached(self) -> float:
        return min(self.own / 4, self.halo)

    @property
    def cached_edges(self) -> float:
        """The share of the cut edges whose source is cached. Those with the most such edges are."""
        mean, room, covered = self.cut * self.edges / self.parts / self.others, self.cached / self.others, 0.0
        for count in range(int(mean * 3) + 30, 0, -1):  # how many a node has follows Poisson's law
            taken = min(room, math.exp(count * math.log(mean) - mean - math.lgamma(count + 1)))
            room, covered = room - taken, covered + taken * count
        return covered / mean

    def gradient_bytes(self) -> float:
        widths = [self.width, *[self.hidden] * (len(self.fanouts) - 1), self.classes]
        weights = sum((2 * inputs + 1) * outputs for inputs, outputs in pairwise(widths))
        return 2 * (self.parts - 1) / self.parts * WORD * weights

    def sampled_bytes(self) -> float:
        """What a rank sends in a step. By symmetry it answers as much as it asks."""
        near, far, sent, from_own = float(self.batch), 0.0, 0.0, 0.0
        for fanout in reversed(self.fanouts):
            drawn = min(fanout, self.edges / self.nodes)
            sent += far * WORD * (2 + drawn)  # a node, its count of neighbours, and those
            back = self.cut / (self.parts - 1)
            from_own = near * drawn * self.cut
            home, away = near * drawn - from_own + far * drawn * back, from_own + far * drawn * (1 - back)
            near, far = near + _distinct(home, self.own - near), far + _distinct(away, self.others - far)
        # Own nodes draw from the halo alone, of which the cache is a part.
        direct = min(1.0, from_own / away) if away else 0.0
        hits = direct * self.cached_edges + (1 - direct) * self.cached / self.others
        return sent + far * (1 - hits) * WORD * (1 + self.width) + self.gradient_bytes()

    def full_bytes(self) -> float:
        """The same for a step on the whole graph: each hidden layer's halo, forwards and backwards."""
        return 2 * (len(self.fanouts) - 1) * self.halo * WORD * self.hidden + self.gradient_bytes()

    def held_bytes(self) -> float:
        """The data of a rank that samples: features and their cache, edges, and its maps of ids."""
        rows = (self.own + self.cached) * WORD * self.width
        return rows + self.edges / self.parts * (WORD + 1) + (self.own + self.halo) * 3 * WORD


def projection() -> str:
    """A billion edges, with one rank on each host and links of 10 Gbit/s."""
    rows = []
    for hosts in (16, 64):
        for cut in (0.1, 0.3):
            job = Job(50_000_000, 1_000_000_000, 128, 16, hosts, cut)
            sampled, full = job.sampled_bytes(), job.full_bytes()
            rows.append(
                [
                    *(str(hosts), f"{cut:.0%}", f"{job.held_bytes() / 1e9:.2f} GB"),
                    *(f"{sampled / 1e6:.1f} MB", report.duration(sampled / 1.25e9)),
                    *(
                        f"{job.halo / 1e6:.1f} million",
                        f"{full / 1e9:.2f} GB",
                        report.duration(full / 1.25e9),
                    ),
                ]
            )
    header = ["Hosts", "Cut", "Data held", "Sampled step", "On the wire", "Halo", "Full step", "On the wire"]
    return report.table(header, rows)


if __name__ == "__main__":
    print(projection())

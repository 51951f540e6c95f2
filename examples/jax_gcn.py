"""Train a two-layer graph convolutional network in JAX, with the whole step under `jit`.

    python examples/jax_gcn.py

The graph has three communities, and a node's features say only a little about its own.
"""

from typing import Any

import jax
import numpy as np

import nervure as nv

NODES, FEATURES, HIDDEN, CLASSES, RATE = 600, 16, 32, 3, 0.5


def communities() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Sources, destinations, features and labels."""
    rng = np.random.default_rng(0)
    labels = np.arange(NODES) % CLASSES
    src, dst = rng.integers(NODES, size=(2, 20 * NODES))
    kept = (labels[src] == labels[dst]) | (rng.random(len(src)) < 0.1)
    features = rng.standard_normal((NODES, FEATURES)) + np.eye(FEATURES)[labels]
    return src[kept], dst[kept], features.astype(np.float32), labels


def initial_weights() -> list[np.ndarray]:
    rng, shapes = np.random.default_rng(1), [(FEATURES, HIDDEN), (HIDDEN, CLASSES)]
    return [(rng.standard_normal(shape) / shape[0] ** 0.5).astype(np.float32) for shape in shapes]


def train(steps: int = 100) -> list[float]:
    """The loss at each step."""
    src, dst, features, labels = communities()
    g = nv.graph.graph((src, dst), num_nodes=NODES).add_self_loop()  # built once, outside `jit`
    left, right = (
        degrees[:, None].astype(np.float32) ** -0.5 for degrees in (g.out_degrees(), g.in_degrees())
    )

    def convolve(x: Any, weight: Any) -> Any:
        return nv.graph.ops.copy_u_sum(g, (x @ weight) * left) * right

    def loss(weights: list[Any], x: Any) -> Any:
        return nv.dense.cross_entropy(convolve(jax.nn.relu(convolve(x, weights[0])), weights[1]), labels)

    @jax.jit
    def step(weights: list[Any], x: Any) -> tuple[list[Any], Any]:
        value, grads = jax.value_and_grad(loss)(weights, x)
        return [weight - RATE * grad for weight, grad in zip(weights, grads, strict=True)], value

    weights, losses = initial_weights(), []
    for _ in range(steps):
        weights, value = step(weights, features)
        losses.append(float(value))
    return losses


if __name__ == "__main__":
    for number, value in list(enumerate(train(), 1))[9::10]:
        print(f"step {number}: loss {value:.4f}")

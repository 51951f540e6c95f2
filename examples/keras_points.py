"""Teach a Keras network of continuous convolutions to find the rim of a disc of points.

    python examples/keras_points.py

Every point has the same feature, so only the shape of its neighbourhood can tell. A step is one cloud, and
no two clouds need have the same size.
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import nervure as nv

EXTENT, WIDTH = 0.6, 16
Cloud = tuple[tuple[np.ndarray, np.ndarray], np.ndarray]  # (features, positions), labels


def discs(count: int, seed: int) -> Iterator[Cloud]:
    """Discs of about one density, anywhere. A point's label says whether it is near the edge."""
    rng = np.random.default_rng(seed)
    for radius in rng.uniform(0.7, 1.2, count):
        size = int(600 * radius**2)
        distance, angle = radius * np.sqrt(rng.random(size)), rng.uniform(0, 2 * np.pi, size)
        flat = np.stack([distance * np.cos(angle), distance * np.sin(angle), 0 * angle], axis=1)
        positions = (flat + rng.standard_normal(3)).astype(np.float32)
        yield (np.ones((size, 1), np.float32), positions), (distance > radius - 0.2).astype(np.int32)


def dataset(count: int, seed: int) -> tf.data.Dataset:
    signature = (tf.TensorSpec((None, 1)), tf.TensorSpec((None, 3))), tf.TensorSpec((None,), tf.int32)
    clouds = tf.data.Dataset.from_generator(lambda: discs(count, seed), output_signature=signature)
    return clouds.apply(tf.data.experimental.assert_cardinality(count))


@keras.saving.register_keras_serializable("example")
def window(squared: tf.Tensor) -> tf.Tensor:
    return 1 - squared


def network() -> keras.Model:
    features, positions = keras.Input((1,)), keras.Input((3,))  # Keras's batch axis counts the points
    x = features
    for _ in range(2):
        wide = keras.initializers.RandomNormal(stddev=1)  # the layer averages, which shrinks its input
        layer = nv.keras.ContinuousConv(
            WIDTH, [1, 4, 4], "relu", kernel_initializer=wide, window_function=window
        )
        x = layer(x, positions, positions, extents=EXTENT)
    return keras.Model((features, positions), keras.layers.Dense(2)(x))


def main(arguments: Sequence[str] | None = None) -> float:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--clouds", type=int, default=100, help="how many to train on")
    clouds = parser.parse_args(arguments).clouds
    keras.utils.set_random_seed(0)

    model = network()
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.02), loss, metrics=["accuracy"])
    model.fit(dataset(clouds, seed=0), shuffle=False, verbose=2)

    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder) / "rim.keras")
        loaded = keras.models.load_model(Path(folder) / "rim.keras")
    _, accuracy = loaded.evaluate(dataset(10, seed=1), verbose=0)
    print(f"The saved model labels {accuracy:.1%} of the points of new clouds correctly.")
    return accuracy


if __name__ == "__main__":
    main()

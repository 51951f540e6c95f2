"""What the conformance suite runs: a public function on small inputs."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def uniform(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(0.1, 0.9, shape).astype(np.float32)


def integers(high, *shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(high, size=shape)


@dataclass
class Sample:
    """`function(*inputs, *constants)` returns an array, or tuples of them. Only `inputs` get gradients.

    Every array reaches it in the framework under test. What it closes over stays NumPy's.
    """

    name: str  # of the public function, as in "dense.relu"; anything after a space tells its samples apart
    function: Callable
    inputs: list = field(default_factory=list)
    constants: list = field(default_factory=list)
    half: bool = True  # whether `inputs` may be float16 or bfloat16
    twice: bool = True  # whether it has a second derivative
    sized: bool = True  # whether the shapes of its results follow from those of its arguments
    refused: dict = field(default_factory=dict)  # routes that cannot run it, and a pattern of the error

    @property
    def arrays(self):
        return [*self.inputs, *self.constants]

    def rounded(self, dtype, back=None):
        """The arrays, with the inputs in a half dtype, or by way of it in `back`."""
        return [*[x.astype(dtype).astype(back or dtype) for x in self.inputs], *self.constants]

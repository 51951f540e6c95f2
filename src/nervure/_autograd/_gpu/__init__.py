"""The work on the PyTorch tensor that a `Tensor` holds on a GPU. Each module is imported at its first use.

An operand here is such a tensor or a 0-D NumPy array: single numbers stay on the host, and travel as the
arguments of a launch.
"""

from nervure._lazy import exports

__getattr__, __dir__ = exports(
    __name__,
    {name: f".{name}" for name in ("arrays", "clipping", "elementwise", "indexing", "linalg", "memory")},
)

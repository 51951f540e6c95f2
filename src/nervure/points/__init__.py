"""Point clouds, with the names of Open3D's ML ops. A batch is concatenated, and row splits delimit it."""

from nervure.points._ragged_tensor import RaggedTensor

__all__ = [
    "RaggedTensor",
]

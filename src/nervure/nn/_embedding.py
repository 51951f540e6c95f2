"""The embedding layer."""

from typing import Any

from nervure._op import Array
from nervure.dense._embedding import embedding, padding_row
from nervure.nn._module import Module


class Embedding(Module):
    """A trained vector for each id, from integers (...) to (..., embedding_dim).

    `weight` is (num_embeddings, embedding_dim) and starts standard normal. Row `padding_idx` starts at zero
    and gets no gradient.
    """

    def __init__(
        self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None, *, dtype: Any = None
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.weight = self._parameter((num_embeddings, embedding_dim), dtype)
        self.padding_idx = (
            None if padding_idx is None else padding_row("Embedding", padding_idx, num_embeddings)
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the table afresh."""
        self._init.normal_(self.weight)
        if self.padding_idx is not None:
            with self._no_grad():
                self.weight[self.padding_idx] = 0

    def forward(self, input: Array) -> Array:
        return embedding(self._array(input), self.weight, self.padding_idx)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}"

"""The built-in autograd engine: an eager `Tensor` and its tape. It knows no op family."""

# Methods of Tensor reach these modules through the package.
from nervure._autograd import _elementwise, _indexing, _inplace, _operands, _reductions, _walk, namespace  # noqa: F401
from nervure._autograd._autocast import autocast
from nervure._autograd._creation import tensor
from nervure._autograd._tape import is_grad_enabled, mark_written, no_grad, record
from nervure._autograd._tensor import Tensor
from nervure._autograd._walk import grad

__all__ = [
    "Tensor",
    "autocast",
    "grad",
    "is_grad_enabled",
    "mark_written",
    "namespace",
    "no_grad",
    "record",
    "tensor",
]

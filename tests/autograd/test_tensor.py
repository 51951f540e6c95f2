import copy
import pickle

import numpy as np
import pytest
import torch

import nervure as nv
from nervure.errors import ArgumentError, DTypeError


class Weight(nv.Tensor):
    def __init__(self, data):
        super().__init__(data, requires_grad=True)
        self.label = "weight"


def test_tensor_copies_and_chooses_dtypes():
    source = np.ones(2)
    x = nv.tensor(source)
    source[0] = 5
    assert x.tolist() == [1, 1]
    inputs = [source, [source], [1, 0.5], 0.5, [], [1], True, x, source.astype(">f8")]
    assert "".join(nv.tensor(data).dtype.char for data in inputs) == f"ddfff{np.dtype('i8').char}?dd"


def test_python_protocols():
    x = nv.tensor([[1.5, 2.0]], requires_grad=True)
    assert (len(x), x.size, x.size(), x.size(-1), x.ndim, x.device) == (1, 2, (1, 2), 2, 2, "cpu")
    assert (float(x[0, 0]), int(x[0, 0]), bool(x[0, 0]), f"{x.sum():.2f}") == (1.5, 1, True, "3.50")
    assert "abc"[nv.tensor(1)] == "b"
    assert 2 in x
    assert x in {x}
    assert repr(x) == "tensor([[1.5, 2. ]], requires_grad=True)"
    assert (x * np.float64(2)).dtype == (np.float64(2) * x).dtype == np.float32


@pytest.mark.parametrize("op", ["+", "-", "*", "/", "**", "@", "%"])
def test_ndarray_on_the_left_keeps_the_gradient(op):
    assert eval(f"a {op} x", {"a": np.ones(2), "x": nv.tensor([1.0, 2.0], requires_grad=True)}).requires_grad


def test_memory_is_shared_with_numpy_and_torch():
    x = nv.tensor([1.0])
    views = x.numpy(), np.asarray(x), torch.from_dlpack(x), x.__array_namespace__().from_dlpack(x)
    x += 1
    assert [view.item() for view in views] == [2] * 4


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_subclass_survives_copying_as_a_new_leaf(duplicate):
    w = Weight([3.0])
    twin = duplicate(w)
    (twin * twin).backward()
    assert (type(twin), twin.label, twin.grad.item(), w.grad) == (Weight, "weight", 6, None)
    assert type(w * 2) is type(w[0]) is type(w.detach()) is nv.Tensor


def test_dtype_queries():
    x = nv.tensor([1.0])
    xp = x.__array_namespace__()
    assert xp.finfo(x).eps == xp.finfo(xp.float32).eps == 2**-23
    assert xp.iinfo(xp.int8).max == 127
    assert xp.isdtype(x.dtype, "real floating")


@pytest.mark.parametrize(
    ("statement", "error", "words"),
    [
        ("np.asarray(x)", DTypeError, "detach"),
        ("np.exp(x)", DTypeError, "detach"),
        ("np.from_dlpack(x)", DTypeError, "detach"),
        ("nv.tensor([1], requires_grad=True)", DTypeError, "int64"),
        ("nv.tensor('a')", DTypeError, "booleans, integers or floats"),
        ("nv.tensor([[1], [1, 2]])", ArgumentError, "Cannot make a tensor"),
        ("x.to('cuda:999')", nv.errors.DeviceError, "cuda:999"),
        ("x.to(device='gpu')", ArgumentError, "'cpu', 'cuda'"),
        ("x + x.T", ArgumentError, r"\(2, 3\) and \(3, 2\)"),
        ("x @ x", ArgumentError, "matmul"),
        ("x & x", DTypeError, "float32"),
        ("x.sum(2)", ArgumentError, "axis 2"),
        ("x.reshape(4)", ArgumentError, "reshape"),
        ("x[:0].amax(0)", ArgumentError, "no elements"),
        ("x[[2]]", IndexError, "out of bounds"),
        ("x[x]", DTypeError, "integers or booleans"),
        ("bool(x)", ArgumentError, "one element"),
        ("x.backward()", ArgumentError, "needs a gradient"),
        ("x.backward(x[0])", ArgumentError, "must have shape"),
        ("x.detach().sum().backward()", ArgumentError, "does not require grad"),
        ("x.grad = x[0]", ArgumentError, "shape"),
        ("(x * 2).requires_grad_(False)", ArgumentError, "leaf"),
        ("copy.deepcopy(x * 2)", ArgumentError, "tape"),
        ("x += 1", ArgumentError, "no_grad"),
        ("x[0] = 1", ArgumentError, "no_grad"),
        ("(x * 2)[0][1] = 1", ArgumentError, "view"),
        ("x.long().div_(2)", DTypeError, "cannot hold"),
        ("x.detach()[0].add_(x.detach())", ArgumentError, "broadcast"),
        ("x.detach().expand(2, 2, 3).zero_()", ArgumentError, "read-only"),
    ],
)
def test_bad_input_is_refused(statement, error, words):
    x = nv.tensor([[1.0] * 3] * 2, requires_grad=True)
    with pytest.raises(error, match=words):
        exec(statement, {"x": x, "np": np, "nv": nv, "copy": copy})
    assert x.tolist() == [[1] * 3] * 2

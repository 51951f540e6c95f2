import threading

import numpy as np
import pytest

import nervure as nv
from nervure._frameworks import apply
from nervure._op import Op, Spec
from nervure.errors import DTypeError


def ones(dtype="float32"):
    return nv.tensor(np.eye(2) + 1, dtype=dtype, requires_grad=np.dtype(dtype).kind != "i")


def product_dtype():
    return (ones() @ ones()).dtype.name


def probe(**options):
    """An op that is not registered, and the dtypes that its kernel and its rule meet."""
    seen = []

    def first(x: Spec, y: Spec, weight: Spec, ids: Spec, absent: Spec | None) -> Spec:
        return Spec(x.shape, x.dtype)

    def kernel(out, *arrays):
        seen.append([a.dtype.name for a in arrays[:4]])
        out[...] = arrays[0]

    op = Op(first, kernel, False, **options)

    @op.vjp("x", "y", "weight")
    def _(grad):
        seen.append(product_dtype())
        return [grad.float()] * 3

    return op, seen


@pytest.mark.parametrize(
    ("options", "given", "want"),
    [
        ({"half": ("x", "y"), "lowers": True}, "float32 float32 float16", "bfloat16 bfloat16 float32"),
        ({"half": ("x", "y"), "lowers": True}, "float64 float64 float64", "float64 float64 float64"),
        ({"half": ("x", "y")}, "float32 float32 float32", "float32 float32 float32"),
        ({"half": ("x", "y")}, "float32 bfloat16 float32", "bfloat16 bfloat16 float32"),
        ({}, "bfloat16 float16 float32", "float32 float32 float32"),
    ],
)
def test_an_op_gets_what_it_declares_and_its_rule_is_left_alone(options, given, want):
    op, seen = probe(**options)
    x, y, weight = map(ones, given.split())
    with nv.autocast():
        apply(op, x, y.detach().numpy(), weight, ones("int64"), None).sum().backward()
        assert product_dtype() == "bfloat16"
    assert seen == [[*want.split(), "int64"], "float32"]
    assert (x.grad.dtype, weight.grad.dtype) == (x.dtype, weight.dtype)
    assert x.grad.tolist() == weight.grad.tolist() == [[1, 1], [1, 1]]


@pytest.mark.parametrize("low", ["bfloat16", np.float16])
def test_products_are_lowered(low):
    a, b = ones(), ones()
    with nv.autocast(low):
        for out in (a @ b, a.detach().numpy() @ b, a.mm(b.half()), a.addmm(a, b), a[None] @ b[0]):
            assert out.dtype == low
        assert (a + b).dtype == (a @ b).inv().dtype == np.float32
        assert (ones("float64") @ b).dtype == np.float64
        assert (ones("int64") @ ones("int64")).dtype == np.int64
        loss = (a @ b).sum()
    loss.backward()
    assert (a.grad.dtype, a.grad.tolist()) == (np.float32, [[3, 3], [3, 3]])


def test_blocks_nest_and_end_at_an_error():
    @nv.autocast("float16")
    def failing():
        raise KeyError(product_dtype())

    with nv.autocast():
        with nv.autocast(enabled=False):
            assert product_dtype() == "float32"
        with pytest.raises(KeyError, match="'float16'"):
            failing()
        assert product_dtype() == "bfloat16"
    assert product_dtype() == "float32"


def test_threads_that_share_one_instance_keep_their_own_settings():
    shared, found = nv.autocast("float16"), []

    def work():
        found.append(product_dtype())
        with shared:
            found.append(product_dtype())
        found.append(product_dtype())

    with nv.autocast():
        with shared:
            (thread := threading.Thread(target=work)).start()
            thread.join()
            found.append(product_dtype())
        found.append(product_dtype())
    assert found == ["float32", "float16", "float32", "float16", "bfloat16"]


@pytest.mark.parametrize(
    ("dtype", "match"), [("float32", "got 'float32'"), ("cpu", "got 'cpu'"), (ones, r"write @autocast\(\)")]
)
def test_other_dtypes_are_refused(dtype, match):
    with pytest.raises(DTypeError, match=match):
        nv.autocast(dtype)

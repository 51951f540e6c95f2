import gc
import subprocess
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import nervure as nv
from nervure._frameworks import apply, named, owner
from nervure._primitives.matmul import matmul
from nervure.errors import ArgumentError, DTypeError, NervureError
from tests.frameworks.sample_ops import Shuffle, product, sample_partial, sample_shuffle, sample_three

A, B = np.arange(1.0, 7).reshape(2, 3), np.arange(7.0, 13).reshape(2, 3)
MAKERS = {"numpy": np.array, "nervure": nv.tensor, "torch": torch.tensor}


@pytest.fixture(params=[nv, torch], ids=["nervure", "torch"])
def engine(request):
    root = request.param
    return SimpleNamespace(
        tensor=root.tensor,
        leaf=lambda x: root.tensor(x, requires_grad=True),
        grad=nv.grad if root is nv else torch.autograd.grad,
        no_grad=root.no_grad,
        modified=(ArgumentError, RuntimeError)[root is torch],
    )


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("order", [1, -1])
def test_numpy_goes_with_any_framework(name, order):
    out = product(*(MAKERS[name](A), B)[::order], 2.0)
    assert type(out) is type(MAKERS[name](A))
    assert out.tolist() == (2 * A * B).tolist()


def test_two_frameworks_do_not_mix():
    with pytest.raises(DTypeError, match="a is a nervure tensor but b is a torch one"):
        product(nv.tensor(A), torch.tensor(B))
    with pytest.raises(DTypeError, match=r"b must be a NumPy array, .* got list"):
        product(A, B.tolist())
    with pytest.raises(DTypeError, match="a is float64, b is float32"):
        product(torch.tensor(A), B.astype("f"))


@pytest.mark.parametrize("name", MAKERS)
def test_conversions_share_memory(name):
    bridge, x = named(name), A.copy()
    assert owner(bridge.from_numpy(x)) is bridge
    assert np.shares_memory(bridge.to_numpy(bridge.from_numpy(x)), x)


def awkward(kind, folder):
    if kind == "mapped":
        np.save(folder / "b.npy", B)
        return np.load(folder / "b.npy", mmap_mode="r")
    return {
        "columns": np.asfortranarray(B),
        "reversed": B[::-1, ::-1].copy()[::-1, ::-1],
        "read-only": np.frombuffer(B.tobytes()).reshape(B.shape),
        "unaligned": np.frombuffer(b"\0" + B.tobytes(), offset=1).reshape(B.shape),
    }[kind]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["columns", "reversed", "read-only", "unaligned", "mapped"])
def test_awkward_constants_and_strided_tensors(engine, kind, tmp_path):
    b, base = awkward(kind, tmp_path), engine.leaf(np.repeat(A.T, 2, 0))
    assert type(product(b, b)) is np.ndarray
    out = product(base[::2].T, b)
    out.sum().backward()  # whose gradient has strides of 0
    assert out.tolist() == (A * B).tolist()
    assert (base.grad[::2].T.tolist(), base.grad[1::2].sum().item()) == (B.tolist(), 0)
    assert nv.dense.linear(engine.tensor(A), b).tolist() == (A @ B.T).tolist()


def test_a_saved_input_that_was_modified_is_noticed(engine):
    a, b = engine.leaf(A), engine.tensor(B)
    out = product(a, b)
    b[0] += 1
    with pytest.raises(engine.modified, match=r"modified (in place|by an inplace)"):
        out.sum().backward()


def test_a_saved_output_that_was_modified_is_noticed(engine):
    out = apply(sample_three, engine.leaf(A))[0]
    with engine.no_grad():
        out *= 2
    with pytest.raises(engine.modified, match=r"modified (in place|by an inplace)"):
        out.sum().backward()


def test_a_numpy_input_may_be_reused_after_it_was_saved(engine):
    a, b = engine.leaf(A), B.copy()
    out = product(a, b)
    b[...] = 0
    out.sum().backward()
    assert a.grad.tolist() == B.tolist()


@pytest.mark.parametrize(("function", "expected"), [(product, B), (nv.dense.linear, [B.sum(0)] * 2)])
def test_what_no_gradient_reads_is_not_kept(engine, function, expected):
    a = engine.leaf(A)
    hidden = a * 1
    out = function(hidden, engine.tensor(B))
    with engine.no_grad():
        hidden += 1
    out.sum().backward()
    np.testing.assert_array_equal(a.grad.numpy(), expected)


def test_a_result_dies_without_the_cycle_collector(engine):
    gc.disable()
    try:
        alive = weakref.ref(apply(sample_three, engine.leaf(A))[0])
        assert alive() is None
    finally:
        gc.enable()


def test_nothing_is_recorded_without_need(engine):
    assert not product(engine.tensor(A), B).requires_grad
    with engine.no_grad():
        assert not product(engine.leaf(A), B).requires_grad


def test_derivatives_of_any_order(engine):
    x = engine.leaf(A)
    level = product(product(x, x), x, 2.0)
    for expected in (6 * A**2, 12 * A):
        (level,) = engine.grad(level.sum(), x, create_graph=True)
        assert level.tolist() == expected.tolist()
    assert engine.grad(level.sum(), x)[0].tolist() == [[12] * 3] * 2


def test_several_outputs_of_which_some_are_unused(engine):
    x = engine.leaf(A)
    exp, double, peak = apply(sample_three, x)
    assert (peak.item(), peak.requires_grad) == (5, False)
    assert engine.grad(double.sum(), x, retain_graph=True)[0].tolist() == [[2] * 3] * 2
    (slope,) = engine.grad(exp.sum(), x, create_graph=True)
    np.testing.assert_allclose(engine.grad(slope.sum(), x)[0].numpy(), np.exp(A))


def test_a_bundle_reaches_the_rule(engine):
    x, order = engine.leaf(A[0]), Shuffle(np.array([2, 0, 1]), np.array([1, 2, 0]))
    out = apply(sample_shuffle, x, order)
    out.backward(engine.tensor(B[0]))
    assert (out.tolist(), x.grad.tolist()) == ([3, 1, 2], [8, 9, 7])


def test_a_missing_derivative_raises_and_is_never_zero(engine):
    x, y = engine.leaf(A), engine.leaf(B)
    assert engine.grad(apply(sample_partial, x, B, form="smooth").sum(), x)[0].sum().item() == 6
    with pytest.raises(NervureError, match="sample_partial has no derivative with respect to y"):
        apply(sample_partial, x, y, form="smooth").sum().backward()
    with pytest.raises(NervureError, match="with respect to x"):
        apply(sample_partial, x, B, form="never").sum().backward()
    (slope,) = engine.grad((apply(sample_partial, x, B, form="once") ** 2).sum(), x, create_graph=True)
    with pytest.raises(NervureError, match="with respect to x"):
        slope.sum().backward()


@pytest.mark.parametrize("flip_a", [False, True])
@pytest.mark.parametrize("flip_b", [False, True])
def test_every_form_of_the_product_is_twice_differentiable(flip_a, flip_b):
    shapes = (
        (3, 2) if flip_a else (2, 2, 3),
        (4, 3) if flip_b else (3, 4),
        (4,),
        (2, 4) if flip_a else (2, 2, 4),
    )
    torch.manual_seed(0)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]

    def function(*operands):
        return matmul(*operands, flip_a=flip_a, flip_b=flip_b)

    a, b, bias, addend = inputs
    torch.testing.assert_close(
        function(*inputs), (a.T if flip_a else a) @ (b.T if flip_b else b) + bias + addend
    )
    assert torch.autograd.gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs)


def test_torch_never_loses_a_tangent_silently():
    x = torch.tensor(A)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="no forward-mode"):
        product(forward_ad.make_dual(x, x), B)
    with pytest.raises(NotImplementedError, match="no forward-mode"):
        torch.func.jacfwd(lambda x: product(x, x))(x)
    with pytest.raises(NotImplementedError, match="no forward-mode"):
        torch.func.jvp(lambda x: torch.ops.nervure.sample_product(x, x, 1.0), (x,), (x,))


def test_torch_tensors_that_kernels_cannot_read():
    convert = torch.Tensor.to_sparse
    with pytest.raises(DTypeError, match="read dense tensors on the CPU"):
        product(convert(torch.tensor(A)), B)


def test_a_lazily_negated_torch_tensor():
    negated = torch.complex(torch.tensor(A), torch.tensor(A)).conj().imag
    assert negated.is_neg()
    assert product(negated, B).tolist() == (-A * B).tolist()


def test_no_framework_is_imported_unasked():
    code = """if True:
        import sys, numpy as np, nervure as nv
        assert not {"numba", "scipy", "torch"} & set(sys.modules)
        nv.dense.linear(np.ones((2, 2)), nv.tensor(np.ones((2, 2)), requires_grad=True)).sum().backward()
        assert not {"torch", "tensorflow", "jax"} & set(sys.modules)
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_without_pytorch_numpy_works_and_asking_for_it_names_the_extra():
    code = """
import sys
sys.modules["torch"] = None
import nervure as nv
print(nv.graph.graph([(0, 1)]).in_degrees())
nv.graph.graph([(0, 1)], framework="torch")
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "[0 1]\n"
    assert "MissingExtraError" in done.stderr
    assert "nervure[torch]" in done.stderr

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

import nervure as nv
from nervure.errors import ArgumentError, DTypeError


def listing(outputs, inputs, entries, channels, seed=0):
    """A list in which rows repeat both elements and points, and the output of each entry."""
    rng = np.random.default_rng(seed)
    entries *= bool(inputs and outputs)
    owners = np.sort(rng.integers(max(outputs, 1), size=entries))
    arrays = {
        "filters": rng.normal(size=(2, 3, *channels)),
        "inp_features": rng.normal(size=(inputs, channels[0])),
        "neighbors_index": rng.integers(max(inputs, 1), size=entries, dtype=np.int32),
        "neighbors_kernel_index": rng.integers(6, size=entries, dtype=np.uint8),
        "neighbors_importance": rng.integers(-1, 3, entries).astype(float),  # so that some sums are 0
        "neighbors_row_splits": np.searchsorted(owners, np.arange(outputs + 1)),
    }
    return {name: torch.tensor(array) for name, array in arrays.items()}, torch.tensor(owners)


def by_entry(a, owners, factors):
    matrices = a["filters"].flatten(0, 1)[a["neighbors_kernel_index"].long()]
    terms = torch.einsum("e,ei,eio->eo", factors, a["inp_features"][a["neighbors_index"].long()], matrices)
    return terms.new_zeros(len(a["neighbors_row_splits"]) - 1, terms.shape[1]).index_add(0, owners, terms)


@given(
    st.sampled_from([0, 1, 7, 1100]), st.sampled_from([0, 1, 9, 600]), st.sampled_from([0, 5, 3000]),
    st.tuples(st.sampled_from([0, 1, 5, 8, 13]), st.sampled_from([0, 5, 8, 37])),
    st.booleans(), st.booleans(), st.booleans(), st.booleans(), st.booleans(),
)  # fmt: skip
@example(1100, 600, 3000, (13, 37), False, True, True, True, False)
@example(1100, 600, 3000, (5, 8), True, True, True, True, False)  # weights without their sums
@example(7, 9, 3000, (5, 8), True, True, False, False, True)  # sums without weights
@example(7, 9, 3000, (5, 8), True, False, True, False, False)
def test_matches_a_sum_over_entries(
    outputs, inputs, entries, channels, transposed, normalize, weighted, important, summed
):
    a, owners = listing(outputs, inputs, entries, channels)
    leaves = a["filters"].requires_grad_(), a["inp_features"].requires_grad_()
    index, weights = a["neighbors_index"].long(), a["neighbors_importance"]
    if not weighted:
        a["neighbors_importance"], weights = torch.empty(0), torch.ones_like(weights)
    near, far = (index, owners) if transposed else (owners, index)
    importance = torch.linspace(0.5, 2, outputs if transposed else inputs, dtype=torch.float64)
    sums = weights.new_zeros(inputs if transposed else outputs).index_add(0, near, weights)
    a["out_importance" if transposed else "inp_importance"] = importance if important else None
    inverse = {}
    if transposed:
        sums = torch.arange(inputs, dtype=torch.float64) if summed else sums
        a["inp_neighbors_importance_sum"] = sums if summed else torch.empty(0)
        a["inp_neighbors_row_splits"] = torch.searchsorted(index.sort()[0], torch.arange(inputs + 1))
        inverse = {"inp_neighbors_index": owners[index.argsort()]}
    name = "sparse_conv" + "_transpose" * transposed

    got = getattr(nv.points, name)(**a, **inverse, normalize=normalize)

    factors = weights * (importance[far] if important else 1)
    want = by_entry(a, owners, factors / (torch.where(sums == 0, 1, sums)[near] if normalize else 1))
    upstream = torch.arange(want.numel(), dtype=torch.float64).cos().reshape(want.shape)
    gradients = torch.autograd.grad(want, leaves, upstream)
    alone = getattr(nv.points, f"{name}_backprop_filter")(
        **a, out_features_gradient=upstream, normalize=normalize
    )
    ours = got, alone, *torch.autograd.grad(got, leaves, upstream)
    torch.testing.assert_close(ours, (want, gradients[0], *gradients), rtol=1e-10, atol=1e-10)


def test_an_element_repeated_in_a_row_gets_every_gradient():
    filters, x = nv.tensor(np.ones((1, 1, 1), np.float32), requires_grad=True), np.float32([[1], [10]])
    nv.points.sparse_conv(
        filters, x, None, np.arange(2), np.zeros(2, int), None, np.array([0, 2])
    ).sum().backward()
    assert filters.grad.item() == 11


def test_views_give_what_copies_give():
    a = {name: x.numpy() for name, x in listing(7, 9, 40, (5, 8))[0].items()}
    views = {
        name: np.repeat(x[::-1], 2, axis=-1)[::-1][..., ::2] if x.ndim > 1 else np.repeat(x, 2)[::2]
        for name, x in a.items()
    }
    got, want = (nv.points.sparse_conv(**each, inp_importance=None, normalize=True) for each in (views, a))
    np.testing.assert_array_equal(got, want)


def test_second_derivatives_and_one_compiled_graph():
    a, _ = listing(4, 3, 12, (5, 5))
    leaves = a.pop("filters").requires_grad_(), a.pop("inp_features").requires_grad_()

    def convolve(filters, x):
        return nv.points.sparse_conv(filters, x, None, **a, normalize=True)

    assert torch.autograd.gradgradcheck(convolve, leaves, fast_mode=True)
    results = [
        function(*leaves)
        for function in (convolve, torch.compile(convolve, fullgraph=True, backend="aot_eager"))
    ]
    torch.testing.assert_close(*[(y, *torch.autograd.grad(y.square().sum(), leaves)) for y in results])


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("neighbors_index", [0, 3], ArgumentError),
        ("neighbors_index", [-1, 0], ArgumentError),
        ("neighbors_index", [0, 2**32], ArgumentError),
        ("neighbors_index", [0.0, 1.0], DTypeError),
        ("neighbors_index", None, DTypeError),
        ("neighbors_kernel_index", [0, 6], ArgumentError),
        ("neighbors_kernel_index", [0], ArgumentError),
        ("neighbors_row_splits", [0, 1, 3], ArgumentError),
        ("neighbors_row_splits", [0, 1, 1], ArgumentError),
        ("neighbors_row_splits", [0, 3, 2], ArgumentError),
        ("neighbors_row_splits", np.zeros(0, int), ArgumentError),
        ("neighbors_importance", [1.0], ArgumentError),
        ("neighbors_importance", np.ones(2, np.float32), DTypeError),
        ("inp_features", np.ones((3, 4)), ArgumentError),
        ("filters", np.ones(5), ArgumentError),
        ("filters", np.ones((6, 5, 8), np.float32), DTypeError),
    ],
)
def test_bad_input_is_named(name, value, error, transposed):
    a = {**listing(2, 3, 2, (5, 8))[0], name: None if value is None else np.array(value)}
    absent = [
        "out_importance",
        *(f"inp_neighbors_{end}" for end in ("index", "importance_sum", "row_splits")),
    ]
    convolve = nv.points.sparse_conv_transpose if transposed else nv.points.sparse_conv
    with pytest.raises(error, match=name):
        convolve(**a, **dict.fromkeys(absent if transposed else ["inp_importance"]))

"""Every declared op, backward kernels and builders of structure too, by itself on every bridge."""

from functools import partial

import jax
import numpy as np
import pytest
import torch

from nervure import _op
from nervure._frameworks import bridge_of, named
from tests.conformance import routes
from tests.conformance.engines import on_tensor
from tests.conformance.suite import OPS, assert_same, op_calls


@pytest.fixture
def enable_x64():
    """For every thread: older callbacks do not see the context manager's setting."""
    yield partial(jax.config.update, "jax_enable_x64")
    jax.config.update("jax_enable_x64", False)


def call_of(name):
    assert name in op_calls(), f"no sample reaches {name}: add one under tests/conformance/samples"
    return op_calls()[name]


def as_function(op, call):
    """The op as a function of its arrays, those with a gradient first, and the arrays."""
    places = [(i, None) for i in call.needs]
    for i, x in enumerate(call.arrays):
        if isinstance(x, tuple):
            places += [(i, j) for j, member in enumerate(x) if member is not None]
        elif x is not None and i not in call.needs:
            places.append((i, None))

    def function(*xs):
        arrays = [[None] * len(x) if isinstance(x, tuple) else None for x in call.arrays]
        for (i, j), x in zip(places, xs, strict=True):
            if j is None:
                arrays[i] = x
            else:
                arrays[i][j] = x
        arrays = [op.bundles[i](*x) if i in op.bundles else x for i, x in enumerate(arrays)]
        return bridge_of(op.name, first=xs[0]).run(op, arrays, call.attributes)

    return function, [call.arrays[i] if j is None else call.arrays[i][j] for i, j in places]


@pytest.mark.parametrize(
    "route", [x for x in routes.CASES if x.values[0] not in ("torch.compile", "torch.export")]
)
@pytest.mark.parametrize("name", OPS)
def test_values_and_gradients(name, route, enable_x64):
    op, call = OPS[name], call_of(name)
    function, arrays = as_function(op, call)
    count, specs = len(call.needs), op.describe(*call.arrays, **call.attributes)
    if route in routes.FIXED_SIZES and any(_op.UNKNOWN in x.shape for x in ([specs] if op.single else specs)):
        with pytest.raises(ValueError, match="depends on the data"):
            routes.ROUTES[route](function, arrays, count)
        return
    expected = on_tensor(function, arrays, count)
    enable_x64(any(x.dtype.itemsize == 8 for x in arrays))
    got = routes.ROUTES[route](function, arrays, count)
    assert_same(got[: op.outputs], expected[: op.outputs], 0)
    assert_same(got[op.outputs :], [] if route == "NumPy" else expected[op.outputs :])


@pytest.mark.slow
@pytest.mark.parametrize("name", OPS)
def test_opcheck(name):
    """Its schema, its fake form, its gradient's registration, and compilation with dynamic shapes."""
    op, call, flat = OPS[name], call_of(name), []
    from_numpy = named("torch").from_numpy
    for i, x in enumerate(call.arrays):
        for member in x if isinstance(x, tuple) else [x]:
            flat.append(
                None if member is None else from_numpy(np.array(member)).requires_grad_(i in call.needs)
            )
    arguments = (*flat, *[call.attributes[key] for key in op.attributes])
    assert set(torch.library.opcheck(getattr(torch.ops.nervure, name), arguments).values()) == {"SUCCESS"}

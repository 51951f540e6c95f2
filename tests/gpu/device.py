"""The device under test, and the comparison of a function on it with the same function on the CPU."""

import contextlib
import os
import warnings

import numpy as np
import torch

from nervure._device.tensors import array_over, tensor_of
from tests.conformance.engines import floating, leaves, loss
from tests.gpu import simulator

SIMULATED = os.environ["NERVURE_TEST_DEVICE"] == simulator.KIND
DEVICE = f"{os.environ['NERVURE_TEST_DEVICE']}:0"
# The interpreter's bfloat16 is wrong. `build.py` compiles each float16 launch for bfloat16 too.
HALVES = [torch.float16] if SIMULATED else [torch.float16, torch.bfloat16]
# Of the largest value: sums in another order, or a few roundings of a result and its gradient.
TOLERANCES = {torch.float64: 1e-11, torch.float32: 3e-5, torch.float16: 5e-3, torch.bfloat16: 4e-2}


def there(x):
    return (tensor_of(x) if isinstance(x, np.ndarray) else x).to(DEVICE)


@contextlib.contextmanager
def waits():
    """A list that, after the block, describes each time that the host waited for the device."""
    found, before = [], len(simulator.waits)
    if SIMULATED:
        yield found
        found += simulator.waits[before:]
        return
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("always", ".*synchroniz")
            yield found
    finally:
        torch.cuda.set_sync_debug_mode("default")
    found += [f"{x.filename}:{x.lineno}" for x in caught if "called a synchronizing" in str(x.message)]


def assert_close(got, expected, tolerance=3e-5):
    for mine, theirs in zip(leaves(got), leaves(expected), strict=True):
        assert str(mine.device) == DEVICE
        assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype)
        if theirs.is_floating_point():
            mine, theirs = mine.detach().cpu().double().numpy(), theirs.detach().double().numpy()
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
            np.testing.assert_allclose(mine, theirs, rtol=0, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(array_over(mine.cpu()), array_over(theirs))


def _with_gradients(function, xs, count, order):
    wanted = [x.requires_grad_() for x in xs[:count]]
    ys = grads = leaves(function(*xs))
    for left in reversed(range(order if count else 0)):
        total = loss([y.float() if y.element_size() < 4 else y for y in floating(grads)])
        grads = torch.autograd.grad(total, wanted, create_graph=bool(left), materialize_grads=True)
    return [*ys, *grads] if count else ys


def compare(function, inputs=(), constants=(), *, dtype=torch.float32, order=1, most_waits=0, tolerance=None):
    """`function(*inputs, *constants)` gives the CPU's results, and the CPU's gradients of `inputs`.

    The arrays are NumPy's, and `inputs` are cast to `dtype`. The host may wait `most_waits` times, or with
    None any number.
    """
    here = [*[tensor_of(x).to(dtype, copy=True) for x in inputs], *[tensor_of(x).clone() for x in constants]]
    moved = [there(x) for x in here]
    expected = _with_gradients(function, here, len(inputs), order)
    with waits() as found:
        got = _with_gradients(function, moved, len(inputs), order)
    assert_close(got, expected, TOLERANCES[dtype] if tolerance is None else tolerance)
    assert most_waits is None or len(found) <= most_waits, "\n".join(found)
    return got

"""An array as a careless caller might pass it."""

import numpy as np


def _with(x, at, value):
    y = x.copy()
    y.flat[at] = value
    return y


def of_shape(x):
    yield "with a leading axis", x[None]
    yield "with a trailing axis", x[..., None]
    yield "as one number", np.array(x.flat[0])
    if x.ndim > 1:
        yield "flat", x.ravel()
        yield "transposed", x.T
    for axis, size in enumerate(x.shape):
        yield f"shorter on axis {axis}", x.take(range(size - 1), axis)
        yield f"longer on axis {axis}", x.take([*range(size), -1], axis)
        yield f"empty on axis {axis}", x.take(range(0), axis)


def of_integers(x, rng):
    wide, inside = x.astype(np.int64), rng.integers(x.size)
    for value in (-1, -2, int(x.max()) + 1, 2**31 - 1, 2**32, 2**40, 2**63 - 1, -(2**63)):
        y = x if np.iinfo(x.dtype).min <= value <= np.iinfo(x.dtype).max else wide
        for at in {0, inside, x.size - 1}:
            yield f"with {value} at {at}", _with(y, at, value)
    yield "reversed", np.flip(x)
    yield "shuffled", rng.permutation(x.ravel()).reshape(x.shape)
    yield "of zeros", np.zeros_like(x)
    yield "negated", -wide
    # Lengths that add up to the right total, if the sum wraps round or negative ones count.
    yield "with a debt", _with(_with(wide, 0, wide.flat[0] + 1000), -1, wide.flat[-1] - 1000)
    if x.size > 2:
        wrapped = _with(_with(wide, 0, 2**63 - 1), 1, 2**63 - 1)
        yield "with a sum that wraps", _with(wrapped, 2, wide.ravel()[:3].sum() + 2)
    for dtype in ("i1", "u1", "i4", "i8", ">i8", "u8", "f4", "?"):
        yield f"as {dtype}", x.astype(dtype)
    yield "as u8 past int64", _with(x.astype("u8"), -1, 2**64 - 1)


def of_floats(x, rng):
    for value in (np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-45, 0):
        yield f"with one {value}", _with(x, rng.integers(x.size), value)
        yield f"full of {value}", np.full_like(x, value)
    yield "negated", np.array(-x)
    yield "far apart", np.array(x * np.float32(1e9))
    for dtype in ("i8", "?", "c8", ">f4"):
        yield f"as {dtype}", np.array(np.nan_to_num(x), dtype)


def variants(arrays, rng):
    """Pairs of a description and the arrays with that fault."""
    for place, x in enumerate(arrays):
        if x.size:
            for fault, y in [*of_shape(x), *(of_integers if x.dtype.kind in "iu" else of_floats)(x, rng)]:
                yield f"array {place} {fault}", [*arrays[:place], y, *arrays[place + 1 :]]
    # Arrays that are all empty along one size still agree, so they get past the checks of shapes.
    for size in sorted({size for x in arrays for size in x.shape}):
        cuts = [tuple(slice(0 if each == size else None) for each in x.shape) for x in arrays]
        yield f"every size {size} made 0", [np.array(x[cut]) for x, cut in zip(arrays, cuts, strict=True)]

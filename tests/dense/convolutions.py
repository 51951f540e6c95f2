"""Convolution by its definition, and random shapes for it."""

from itertools import product
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F
from hypothesis import assume
from hypothesis import strategies as st

from nervure import dense
from tests.dense.elementwise import normal


class Case(NamedTuple):
    shape: tuple[int, ...]  # of the input
    channels: int  # of the output
    kernel: tuple[int, ...]
    stride: int | tuple[int, ...] = 1
    padding: int | tuple[int, ...] = 0
    dilation: int | tuple[int, ...] = 1
    groups: int = 1
    output_padding: int | tuple[int, ...] | None = None  # None for the plain form

    @property
    def transposed(self):
        return self.output_padding is not None

    def arrays(self, dtype=np.float32):
        first, second = (self.shape[1], self.channels) if self.transposed else (self.channels, self.shape[1])
        shapes = self.shape, (first, second // self.groups, *self.kernel), (self.channels,)
        return [normal(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]

    def _call(self, library, *arrays):
        names = ["stride", "padding", "dilation", "groups", *["output_padding"] * self.transposed]
        function = getattr(library, f"conv{'_transpose' * self.transposed}{len(self.kernel)}d")
        return function(*arrays, **{name: getattr(self, name) for name in names})

    def ours(self, *arrays):
        return self._call(dense, *arrays)

    def theirs(self, *arrays):
        return self._call(F, *arrays)

    def _axes(self):
        settings = self.shape[2:], self.kernel, self.stride, self.padding, self.dilation
        return np.transpose(np.broadcast_arrays(*settings, self.output_padding or 0)).tolist()

    def size(self):
        if self.transposed:
            return [(n - 1) * s - 2 * p + (k - 1) * d + 1 + e for n, k, s, p, d, e in self._axes()]
        return [(n + 2 * p - (k - 1) * d - 1) // s + 1 for n, k, s, p, d, _ in self._axes()]

    def _meetings(self):
        """For each tap, the inputs and the outputs that it joins, as indices. Padding is in neither."""
        for tap in product(*map(range, self.kernel)):
            inputs, outputs = [], []
            for t, size, (n, _, s, p, d, _) in zip(tap, self.size(), self._axes(), strict=True):
                coarse = np.arange(n if self.transposed else size)
                fine = coarse * s - p + t * d
                inside = (fine >= 0) & (fine < (size if self.transposed else n))
                inputs.append((coarse if self.transposed else fine)[inside])
                outputs.append((fine if self.transposed else coarse)[inside])
            yield (..., *tap), (..., *np.ix_(*inputs)), (..., *np.ix_(*outputs))

    def by_definition(self, x, weight, bias, upstream):
        """The output, then the gradients of the input, the weight and the bias, in float64."""

        def grouped(array, axis):
            shape = array.shape
            return array.astype(np.float64).reshape(*shape[:axis], self.groups, -1, *shape[axis + 1 :])

        x, upstream, weight = grouped(x, 1), grouped(upstream, 1), grouped(weight, 0)
        y, dx, dw = np.zeros_like(upstream), np.zeros_like(x), np.zeros_like(weight)
        w, space = "gcf" if self.transposed else "gfc", "xyz"[: len(self.kernel)]
        with np.errstate(all="ignore"):
            for tap, inputs, outputs in self._meetings():
                y[outputs] += np.einsum(f"ngc{space},{w}->ngf{space}", x[inputs], weight[tap])
                dx[inputs] += np.einsum(f"ngf{space},{w}->ngc{space}", upstream[outputs], weight[tap])
                dw[tap] = np.einsum(f"ngc{space},ngf{space}->{w}", x[inputs], upstream[outputs])
            y = y.reshape(len(y), -1, *y.shape[3:]) + bias.reshape(-1, *[1] * len(space))
            db = np.einsum(f"ngf{space}->gf", upstream).ravel()
        return y, dx.reshape(self.shape), dw.reshape(-1, *dw.shape[2:]), db


@st.composite
def cases(draw):
    rank = draw(st.integers(1, 3))

    def axes(least, most):
        return draw(st.tuples(*[st.integers(least, most)] * rank))

    channels = st.sampled_from([1, 2, 3, 7, 9, 17, 35])
    groups, inputs, outputs = draw(
        st.tuples(st.sampled_from([1, 1, 2, 3]), channels, channels)
        | st.tuples(channels, st.just(1), st.integers(1, 2))
    )
    shape = (draw(st.integers(1, 3)), groups * inputs, *axes(1, (70, 21, 7)[rank - 1]))
    stride = axes(1, draw(st.sampled_from([1, 3])))
    extra = tuple(draw(st.integers(0, s - 1)) for s in stride) if draw(st.booleans()) else None
    kernel, dilation = axes(1, 6 - rank), axes(1, draw(st.sampled_from([1, 3])))
    case = Case(shape, groups * outputs, kernel, stride, axes(0, 4), dilation, groups, extra)
    assume(min(case.size()) > 0)
    return case


@st.composite
def three_by_threes(draw):
    """The shapes that Winograd's algorithm takes."""
    channels, sides = st.sampled_from([16, 17, 24, 35, 70]), st.integers(1, 19)
    shape = draw(st.tuples(st.integers(1, 3), channels, sides, sides))
    padding = draw(st.tuples(st.integers(0, 4), st.integers(0, 2)))
    case = Case(shape, draw(channels), (3, 3), 1, padding, 1, 1, draw(st.sampled_from([None, 0])))
    assume(min(case.size()) > 0)
    return case

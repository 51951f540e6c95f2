"""Ops that no small call of a public function reaches. A name with an underscore stays out of the table."""

import numpy as np

from nervure._frameworks import apply
from nervure._primitives.indirect_gemm import indirect_gemm, sort_pairs
from nervure.graph._frame import gather_rows
from nervure.graph._relation import no_empty_rows
from tests.conformance.sample import Sample, integers, normal

PAIRS = sort_pairs(integers(5, 9), integers(4, 9), integers(2, 9), 2)


SAMPLES = [
    Sample("_indirect_gemm", lambda a, w: indirect_gemm(a, w, PAIRS, 4), [normal(5, 3), normal(2, 3, 6)]),
    Sample("_gather_rows", lambda *xs: apply(gather_rows, *xs), [], [normal(5, 3), integers(5, 7)]),
    Sample(
        "_no_empty_rows", lambda ptr: apply(no_empty_rows, ptr, layer="a layer"), [], [np.array([0, 2, 3])]
    ),
]

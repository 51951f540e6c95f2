"""Ops that no small call of a public function reaches. A name with an underscore stays out of the table."""

import numpy as np

from nervure._frameworks import apply
from nervure.graph._relation import no_empty_rows
from nervure.graph._rows import gather_rows
from tests.conformance.sample import Sample, integers, normal

SAMPLES = [
    Sample("_gather_rows", lambda *xs: apply(gather_rows, *xs), [], [normal(5, 3), integers(5, 7)]),
    Sample(
        "_no_empty_rows", lambda ptr: apply(no_empty_rows, ptr, layer="a layer"), [], [np.array([0, 2, 3])]
    ),
]

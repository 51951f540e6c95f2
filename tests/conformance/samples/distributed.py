"""The exchange of rows between ranks, which in a lone process is a copy."""

from nervure._frameworks import apply
from nervure.distributed._exchange import exchange_rows
from tests.conformance.sample import Sample, normal

SAMPLES = [
    Sample("_exchange_rows", lambda x: apply(exchange_rows, x, sent=(5,), received=(5,)), [normal(5, 3)])
]

"""The counter-based generator: random bits that depend on a key and an item's number, and on nothing else."""

from typing import Any

from numba import types

from nervure._runtime.simd import item
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value, alike

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_ROUNDS = 13  # the fewest with which Threefry-2x32 passes BigCrush
_PARITY = 0x1BD11BDA


@traced
def random_bits(seed: Memory, low: Any, high: Any) -> tuple[Value, Value]:
    """Two uint32 words for the counter (`low`, `high`), in each lane if either is a vector.

    `seed` holds one int64, the key. This is Threefry-2x32 (Salmon et al., 2011): it needs only adds, shifts
    and XORs, which every vector unit has.
    """
    key = item(seed, 0)
    keys = [key.cast(types.uint32), (key >> 32).cast(types.uint32)]
    keys.append(keys[0] ^ keys[1] ^ _PARITY)
    a, b = alike(
        *(word.cast(types.uint32) if isinstance(word, Value) else word for word in (low, high, keys[0]))
    )[:2]
    a, b = a + keys[0], b + keys[1]
    for step in range(1, _ROUNDS + 1):
        turn = _ROTATIONS[(step - 1) % 8]
        a = a + b
        b = ((b << turn) | (b >> (32 - turn))) ^ a
        if step % 4 == 0:
            n = step // 4
            a, b = a + keys[n % 3], b + (keys[(n + 1) % 3] + n)
    return a, b


def threshold(probability: float) -> int:
    """The number that a random word is below with the given probability, to within 2**-32."""
    return min(round(probability * 2**32), 2**32 - 1)

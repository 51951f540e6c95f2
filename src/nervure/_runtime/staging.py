"""Widening a block of a half-precision operand into scratch, for products that read each element often."""

from typing import Any

from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic

from nervure._runtime import cpu
from nervure._runtime.halves import HalfType
from nervure._runtime.loops import loop
from nervure._runtime.simd import item, lesser_of, load, store
from nervure._runtime.tracing import Memory, traced


@traced
def is_half(array: Memory) -> int:
    """A constant, so the branch that it rules out leaves no code."""
    return int(array.half is not None)


@intrinsic
def _in_place_or(_: Any, array: Any, staged: Any) -> Any:
    chosen = int(isinstance(array.dtype, HalfType))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return impl_ret_borrowed(context, builder, signature.return_type, values[chosen])

    return (array, staged)[chosen](array, staged), emit


# In a kernel, `in_place_or(array, staged)` is `staged` if `array` is half precision, and otherwise `array`.
in_place_or: Any = _in_place_or


@traced
def copy_run(to: Memory, at: Any, source: Memory, first: Any, count: Any) -> None:
    """`to[at : at + count] = source[first : first + count]`, with a mask only where that is quick."""
    size, count = to.lanes, to.index(count)
    with to.builder.if_else((count >= size).parts[0], likely=True) as (vectors, elements):
        with vectors, loop(to, 0, count, size) as i:
            i = lesser_of(i, count - size)  # the last vector overlaps the one before
            store(to, at + i, load(source, first + i))
        with elements:
            if cpu.HAS_MASKED_HALVES:
                store(to, at, load(source, first, count), count)
            else:
                with loop(to, 0, count) as i:
                    store(to, at + i, item(source, first + i))

"""The changes of basis of Winograd's F(2 x 2, 3 x 3), with channels along the vectors.

A tile of 2 x 2 outputs takes 16 products for each pair of channels, where the definition takes 36. Larger
tiles take fewer still, but lose digits and mix inputs into outputs that do not depend on them.

A box is (images, top, left, height, width) in outputs, and `planes` is (elements from one image to the next,
height, width, padding above, padding to the left).
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from nervure._primitives._cpu.indirect_gemm_tile import panel_to_planes, planes_to_panel
from nervure._runtime.loops import loop
from nervure._runtime.simd import block, full, greater_of, item, lesser_of, load, prefetch_run, store, where
from nervure._runtime.tracing import Memory, traced
from nervure._runtime.values import Value

POINTS = 16
TOTAL = 5  # the point of a tile's gradient that is the sum of its four outputs
BOX_WORDS = 6  # its first image, and then the box
Basis = Callable[..., list[Value]]


def of_inputs(a: Value, b: Value, c: Value, d: Value) -> list[Value]:
    return [a - c, b + c, c - b, b - d]


def of_taps(a: Value, b: Value, c: Value) -> list[Value]:
    ends, middle = (a + c) * 0.5, b * 0.5
    return [a, ends + middle, ends - middle, c]


def to_outputs(a: Value, b: Value, c: Value, d: Value) -> list[Value]:
    return [a + (b + c), (b - c) - d]


def of_outputs(a: Value, b: Value) -> list[Value]:
    """The transpose of `to_outputs`."""
    return [a, a + b, a - b, -b]


def to_taps(a: Value, b: Value, c: Value, d: Value) -> list[Value]:
    """The transpose of `of_taps`."""
    mean = (b + c) * 0.5
    return [a + mean, (b - c) * 0.5, mean + d]


def both_axes(basis: Basis, square: list[Value]) -> list[Value]:
    """Change the basis of the rows of a square, then of its columns."""
    side = basis.__code__.co_argcount
    rows = [basis(*square[i : i + side]) for i in range(0, len(square), side)]
    columns = [basis(*column) for column in zip(*rows, strict=True)]
    return [value for row in zip(*columns, strict=True) for value in row]


class Window:
    """The part of a plane that a box's tiles of `side` x `side` meet, and its copy as a panel.

    Row 0 of the panel stands for every pixel outside the plane.
    """

    def __init__(self, panel: Memory, box: tuple[Any, ...], planes: tuple[Any, ...], side: int) -> None:
        self._panel, self._side, self.box = panel, side, box
        _, top, left, height, width = box
        self.image_pitch, rows, columns, above, before = map(panel.index, planes)
        self.plane, self._pitch = rows * columns, columns
        first = [greater_of(top - above, 0), greater_of(left - before, 0)]
        self._origin = [top - above - first[0], left - before - first[1]]
        reach = top - above + height + side - 2, left - before + width + side - 2
        ends = lesser_of(reach[0], rows), lesser_of(reach[1], columns)
        self._size = [greater_of(end - start, 0) for start, end in zip(first, ends, strict=True)]
        self._at = first[0] * columns + first[1]

    @contextmanager
    def _runs(self) -> Iterator[tuple[Value, Value, Value]]:
        """Yields the offset in the plane, the row of the panel and the length of each run of pixels."""
        rows, columns = self._size
        whole = columns == self._pitch
        with loop(self._panel, 0, where(whole, self._panel.index(1), rows)) as run:
            yield self._at + run * self._pitch, 1 + run * columns, where(whole, rows * columns, columns)

    def prefetch(self, array: Memory, first: Any, channels: int) -> None:
        with self._runs() as (at, _, count), loop(array, 0, channels) as channel:
            prefetch_run(array, first + channel * self.plane + at, count)

    def read(self, array: Memory, first: Any, channels: Any) -> None:
        store(self._panel, 0, full(array, 0))
        with self._runs() as (at, row, count):
            planes_to_panel(self._panel, row * array.lanes, array, first + at, self.plane, channels, count, 1)

    def write(self, array: Memory, first: Any, channels: Any) -> None:
        with self._runs() as (at, row, count):
            panel_to_planes(self._panel, row * array.lanes, array, first + at, self.plane, channels, count, 1)

    def _offsets(self, axis: int, corner: Value, pitch: Any) -> list[Value]:
        places = [self._origin[axis] + corner + i for i in range(self._side)]
        return [where((at >= 0) & (at < self._size[axis]), at * pitch, -(1 << 60)) for at in places]

    @contextmanager
    def tiles(self, image: Value) -> Iterator[tuple[Value, list[Value]]]:
        """Yields each tile's number in the box, and the offsets of its pixels in the panel."""
        panel, (*_, height, width) = self._panel, self.box
        down, across = (height + 1) >> 1, (width + 1) >> 1
        with loop(panel, 0, down) as i:
            rows = [at + panel.lanes for at in self._offsets(0, 2 * i, self._size[1] * panel.lanes)]
            with loop(panel, 0, across) as j:
                columns = self._offsets(1, 2 * j, panel.lanes)
                yield (image * down + i) * across + j, [greater_of(r + c, 0) for r in rows for c in columns]


def transform_box(
    points: Memory, pitch: Any, place: Callable[[Value, Value], Value], basis: Basis,
    panel: Memory, array: Memory, first: Any, planes: tuple[Any, ...], channels: Any, padded: Any,
    box: tuple[Any, ...],
) -> None:  # fmt: skip
    """Write point `p` of each tile at `points[p * pitch + place(tile, channel)]`, a vector at a time.

    Channels from `channels` up to `padded` repeat the last.
    """
    window = Window(panel, box, planes, basis.__code__.co_argcount)
    with loop(array, 0, box[0]) as image, loop(array, 0, padded, array.lanes) as channel:
        real = lesser_of(channel, channels - 1)
        at = first + image * window.image_pitch + real * window.plane
        window.read(array, at, channels - real)
        window.prefetch(array, at + array.lanes * window.plane, array.lanes)
        with window.tiles(image) as (tile, offsets):
            to = place(tile, channel)
            for point, value in enumerate(both_axes(basis, [load(panel, offset) for offset in offsets])):
                store(points, point * pitch + to, value)


@traced
def read_box(boxes: Memory, number: Value) -> tuple[Value, tuple[Value, ...]]:
    first, *box = (item(boxes, number * BOX_WORDS + word) for word in range(BOX_WORDS))
    return first, tuple(box)


def tile_count(box: tuple[Any, ...]) -> Value:
    images, _, _, height, width = box
    return images * ((height + 1) >> 1) * ((width + 1) >> 1)


def square_at(array: Memory, at: Any, pitch: Any, count: int, parts: int = 1) -> list[Value]:
    return [load(array, at + i * pitch, block(array, parts)) for i in range(count)]

"""When Winograd's algorithm applies, how it is cut into work, and its launches."""

import math
import os
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from nervure._primitives._cpu.indirect_gemm_tile import tile_parts, tile_rows
from nervure._runtime import cpu, memory
from nervure._runtime.kernel import Floats, Scratch
from nervure._runtime.launch import launch
from nervure.dense._cpu.conv import winograd, winograd_gradient
from nervure.dense._cpu.conv.geometry import (
    Geometry,
    Plan,
    all_finite,
    chunks_for,
    even,
    items_for,
    odd_pitch,
    partial_bytes,
    pieces,
    spelt,
    sum_of_chunks,
)
from nervure.dense._cpu.conv.winograd_transforms import POINTS

ENABLED = os.environ.get("NERVURE_WINOGRAD", "1") != "0"

_TILES = 96  # in a box: enough to repay reading the filters again
_GRADIENT_TILES = 128  # and to repay adding to the sums
_GRADIENT_CHANNELS = 96
_GRADIENT_COLUMNS = 128
_LEAST_CHANNELS = 16
_LEAST_COLUMNS = 128  # in an item, to repay transforming its inputs
_INPUT_CYCLES, _OUTPUT_CYCLES, _TAP_CYCLES = 50, 40, 34  # to transform a vector of tiles, or of taps
_PRODUCT_CYCLES = 0.55  # of one vector multiply-add


class Layout(NamedTuple):
    parts: int
    box: tuple[int, int, int]  # images, and tiles down and across
    channels: int  # input channels in an item
    together: int  # output channels in an item
    chunks: int
    items: int
    cycles: float
    panels: int  # of filters, or of their gradient, that are kept at once
    panel: int  # elements of the copy of a window, or of some filters
    points_pitch: int  # elements in one point of the inputs of a box
    filters_pitch: int  # of a panel of the filters, or of their gradient
    products_pitch: int  # of a panel of the outputs of a box, or of their gradient


def _counts(g: Geometry, box: tuple[int, int, int]) -> list[int]:
    return [pieces(g.batch, box[0]), pieces(g.target[0], 2 * box[1]), pieces(g.target[1], 2 * box[2])]


def _box(g: Geometry, tiles: int) -> tuple[int, int, int]:
    down, across = (pieces(size, 2) for size in g.target)
    # Two rows of tiles copy six rows of pixels, where one copies four.
    columns = even(across, tiles // min(2, down))
    rows = even(down, tiles // columns)
    return even(g.batch, tiles // (down * across)), rows, columns


@lru_cache(maxsize=256)
def _boxes(g: Geometry, box: tuple[int, int, int]) -> np.ndarray:
    steps = np.multiply(box, (1, 2, 2))
    corners = np.indices(_counts(g, box)).reshape(3, -1).T * steps
    sizes = np.minimum(steps, (g.batch, *g.target) - corners)
    return np.stack([corners[:, 0], sizes[:, 0], *corners.T[1:], *sizes.T[1:]], 1)


def _tiles(g: Geometry) -> int:
    return g.batch * math.prod(pieces(size, 2) for size in g.target)


def _wanted(g: Geometry) -> int:
    """Half the usual number of items, since each repeats some transforms."""
    return max(2, items_for(_tiles(g) * g.weights / g.lanes) // 2)


def _window(g: Geometry, box: tuple[int, int, int]) -> int:
    return g.lanes * (1 + (2 * box[1] + 2) * (2 * box[2] + 2))


def _forward_layout(g: Geometry, parts: int, thrift: int) -> Layout:
    rows, width, box = tile_rows(parts), parts * g.lanes, _box(g, _TILES // thrift)
    panels, boxes = pieces(g.out_channels, width), math.prod(_counts(g, box))
    channels, tiles = pieces(g.in_channels, g.lanes) * g.lanes, pieces(math.prod(box), rows) * rows
    together = even(panels, max(pieces(panels * boxes, _wanted(g)), _LEAST_COLUMNS // width))
    across, line = pieces(panels, together), cpu.CACHE_LINE // g.itemsize
    cycles = boxes * tiles * channels * POINTS * panels * parts * _PRODUCT_CYCLES
    cycles += _tiles(g) * (across * channels / g.lanes * _INPUT_CYCLES + panels * parts * _OUTPUT_CYCLES)
    return Layout(
        parts, box, channels, together * width, 1, boxes * across, cycles + g.weights / g.lanes * _TAP_CYCLES,
        panels, max(_window(g, box), 9 * winograd.FILTER_CHANNELS * width),
        odd_pitch(channels * tiles, line), odd_pitch(channels * width, line), odd_pitch(tiles * width, line),
    )  # fmt: skip


def _gradient_layout(g: Geometry, parts: int, thrift: int) -> Layout:
    rows, width, box = tile_rows(parts), parts * g.lanes, _box(g, _GRADIENT_TILES // thrift)
    panels, boxes, tiles = pieces(g.out_channels, width), math.prod(_counts(g, box)), math.prod(box)
    vectors = even(pieces(g.in_channels, g.lanes), _GRADIENT_CHANNELS // g.lanes // thrift)
    channels, together = vectors * g.lanes, even(panels, _GRADIENT_COLUMNS // width // thrift)
    down, across, line = (
        pieces(g.in_channels, channels),
        pieces(panels, together),
        cpu.CACHE_LINE // g.itemsize,
    )
    chunks = chunks_for(g, boxes, _wanted(g) // (down * across), thrift)
    products = (_tiles(g) + 4 * boxes) * down * pieces(channels, rows) * rows * POINTS * panels * parts
    cycles = products * _PRODUCT_CYCLES + chunks * g.weights / g.lanes * _TAP_CYCLES
    cycles += _tiles(g) * down * (across * vectors * _INPUT_CYCLES + panels * parts * _OUTPUT_CYCLES)
    return Layout(
        parts, box, channels, together * width, chunks, chunks * down * across, cycles,
        together, max(_window(g, box), 9 * channels * g.lanes), odd_pitch(channels * tiles, line),
        odd_pitch((channels + 1) * width, width), odd_pitch(tiles * width, line),
    )  # fmt: skip


def _shapes(g: Geometry) -> list[int]:
    padding = [2 - size if g.transposed else size for size in g.padding]
    return [g.in_channels, g.out_channels, *g.source, *g.target, *padding]


def _convolve(g: Geometry, how: Layout, x: Floats, y: Floats, weight: Floats, bias: Floats) -> bool:
    filters = memory.empty((how.panels, POINTS, how.filters_pitch), g.dtype)
    panel, trouble = Scratch(how.panel, g.dtype), np.empty(how.items, g.dtype)
    launch(
        winograd.transform_filters, how.panels * pieces(g.in_channels, winograd.FILTER_CHANNELS),
        2 * filters.size, filters, weight, panel, g.in_channels, g.out_channels, how.filters_pitch,
        int(g.transposed), parts=how.parts,
    )  # fmt: skip
    launch(
        winograd.convolve_tiles, how.items, int(how.cycles), x, y, filters, bias, _boxes(g, how.box), trouble,
        panel, Scratch(POINTS * how.points_pitch, g.dtype), Scratch(POINTS * how.products_pitch, g.dtype),
        *_shapes(g), how.points_pitch, how.filters_pitch, how.products_pitch, how.together, parts=how.parts,
    )  # fmt: skip
    return not trouble.any()


def _gradient(g: Geometry, how: Layout, x: Floats, y: Floats, weight: Floats, bias: Floats) -> bool:
    lanes, boxes = g.lanes, _boxes(g, how.box)
    width, channel, tile = how.parts * lanes, np.arange(how.channels), np.arange(math.prod(how.box))
    tables = channel * width, (channel & -lanes) * len(tile) + channel % lanes, tile * lanes, tile * width
    pitches = how.points_pitch, how.products_pitch, how.panels * how.filters_pitch
    scratch = [Scratch(size, g.dtype) for size in (how.panel, *[POINTS * pitch for pitch in pitches])]

    def fill(weights: np.ndarray, biases: np.ndarray) -> None:
        launch(
            winograd_gradient.correlate_tiles, how.items, int(how.cycles), x, y, weights, biases, boxes,
            *tables, *scratch, *_shapes(g), how.points_pitch, how.filters_pitch, how.products_pitch,
            how.together, pieces(len(boxes), how.chunks), parts=how.parts,
        )  # fmt: skip

    sum_of_chunks(how.chunks, fill, weight, bias)
    return all_finite(weight)


def plan(g: Geometry, gradient: bool, thrift: int) -> Plan | None:
    applies = g.kernel == (3, 3) and g.stride == g.dilation == (1, 1) and g.groups == 1
    if not (ENABLED and applies and min(g.in_channels, g.out_channels) >= _LEAST_CHANNELS):
        return None
    parts = tile_parts(g.out_channels, g.itemsize)
    how = (_gradient_layout if gradient else _forward_layout)(g, parts, thrift)
    elements = how.panel + POINTS * (how.points_pitch + how.products_pitch + how.panels * how.filters_pitch)
    pixels = how.box[0], 2 * how.box[1], 2 * how.box[2]
    return Plan(
        how.cycles,
        elements * g.itemsize + gradient * partial_bytes(g, how.chunks),
        f"Winograd, {tile_rows(parts)} {'channels' if gradient else 'tiles'} x {parts * g.lanes} channels",
        f"{how.items} {'sums over ' * gradient}boxes of {spelt(pixels)}",
        partial(_gradient if gradient else _convolve, g, how),
    )

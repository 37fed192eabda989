"""3x3 convolution with Winograd's minimal filtering: F(2, 3) and F(4, 3).

On integers it is exact. The weights are transformed with whole numbers, which scales the sums
by a known factor, and the factor is divided out modulo 2**32.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from nncompiler.ir import Array, Node
from nncompiler.ir.types import F32, I16, I32

from ..builder import Memory
from ..expression import Expression, Point
from ..index import Index, dot
from ..kernel_builder import KernelBuilder
from ..region import Region
from ..target import Target
from ..vector import Vec
from ..views import View
from .base import Kernel
from .contraction import window_demand
from .packing import pack_panels
from .schedule import Product, Tiling, choose_tiling
from .tile import Arithmetic, accumulate_tile, largest_sum

BYTES_PER_CYCLE = 6
"""From memory, for weights that the transform has made too large for the caches."""


def _input_2(d: Sequence[Vec]) -> list[Vec]:
    return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]]


def _output_2(m: Sequence[Vec]) -> list[Vec]:
    return [m[0] + m[1] + m[2], m[1] - m[2] + m[3]]


def _input_4(d: Sequence[Vec]) -> list[Vec]:
    even, odd = d[2].multiply_add(-4, d[4]), d[1].multiply_add(-4, d[3])
    outer, inner = d[4] - d[2], d[3] - d[1]
    first, last = (d[0] - d[2]).multiply_add(4, outer), inner.multiply_add(-4, d[5] - d[3])
    return [
        first,
        even + odd,
        even - odd,
        inner.multiply_add(2, outer),
        inner.multiply_add(-2, outer),
        last,
    ]


def _output_4(m: Sequence[Vec]) -> list[Vec]:
    sum_1, difference_1, sum_2, difference_2 = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return [
        m[0] + sum_1 + sum_2,
        difference_2.multiply_add(2, difference_1),
        sum_2.multiply_add(4, sum_1),
        m[5].multiply_add(4, difference_2.multiply_add(8, difference_1)),
    ]


@dataclass(frozen=True)
class Variant:
    """Computes `size` outputs from `size + 2` inputs along each axis, `scale` times too large."""

    size: int
    transform_input: Callable[[Sequence[Vec]], list[Vec]]
    transform_output: Callable[[Sequence[Vec]], list[Vec]]
    filter_matrix: tuple[tuple[int, int, int], ...]
    scale: int

    @property
    def span(self) -> int:
        return self.size + 2

    @property
    def lost_bits(self) -> int:
        """Only the odd part of the scale can be undone modulo 2**32."""
        return 2 * ((self.scale & -self.scale).bit_length() - 1)

    def transform_weights(self, weights: Array) -> Array:
        matrix = np.array(self.filter_matrix) / (self.scale if weights.dtype.kind == "f" else 1)
        both_axes = np.kron(matrix, matrix).astype(F32)
        return np.asarray(both_axes @ weights.reshape(9, -1).astype(F32)).reshape(
            -1, 1, *weights.shape[2:]
        )

    def is_exact_for(self, weights: Array) -> bool:
        growth = max(sum(map(abs, row)) for row in self.filter_matrix) ** 2
        fits_int16 = growth * max(-int(weights.min()), int(weights.max())) < 1 << 15
        return fits_int16 and largest_sum(weights, 255) < 1 << (31 - self.lost_bits)


VARIANTS = (
    Variant(2, _input_2, _output_2, ((2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)), 2),
    Variant(
        4,
        _input_4,
        _output_4,
        ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 6)),
        24,
    ),
)


def choose_variant(anchor: Node[Any], target: Target) -> Variant | None:
    """The quickest exact variant, or None if direct convolution is quicker."""
    op, (x, weights, *_) = anchor.op, anchor.inputs
    images, rows, columns, outputs = anchor.output.dims
    plain = op.strides == op.dilations == (1, 1) and weights.dims[:3] == (3, 3, x.dims[3])
    if not plain or target.lanes == 1 or any(v.constant is None for v in anchor.inputs[1:]):
        return None
    arithmetic, array = Arithmetic.choose(anchor, target.isa.dots), weights.require_constant()
    dot_, depth = arithmetic.dot, x.dims[3]
    on_bytes = x.dtype.itemsize == 1 and arithmetic.storage == I16 and anchor.output.dtype == I32
    if depth < 8 or not (x.dtype == F32 or (on_bytes and abs(op.zero_point) < 256)):
        return None

    def cycles(pixels: int, products: int, taps: int) -> float:
        product = Product(pixels, outputs, taps * -(-depth // dot_.group), dot_.instructions)
        compute = products * choose_tiling(product, target.lanes, target.isa.registers).cycles
        memory = products * taps * depth * outputs * dot_.weight.itemsize / BYTES_PER_CYCLE
        return max(compute, memory) + min(compute, memory) / 4

    best, least = None, 0.9 * cycles(images * rows * columns, 1, 9)
    for variant in VARIANTS:
        tiles = images * -(-rows // variant.size) * -(-columns // variant.size)
        transforms = 3 * tiles * variant.span**2 * (depth / dot_.group + outputs) / target.lanes
        estimate = cycles(tiles, variant.span**2, 1) + transforms
        if estimate < least and (x.dtype == F32 or variant.is_exact_for(array)):
            best, least = variant, estimate
    return best


class WinogradKernel(Kernel):
    """For each batch of tiles: transform the inputs, multiply, transform the products back."""

    kind = "winograd"

    @classmethod
    def suits(cls, anchor: Node[Any], target: Target) -> bool:
        return bool(anchor.output.type.size) and choose_variant(anchor, target) is not None

    def __init__(self, region: Region, target: Target) -> None:
        super().__init__(region, target)
        variant = choose_variant(self.anchor, target)
        assert variant
        self.variant, self.arithmetic = variant, Arithmetic.choose(self.anchor, target.isa.dots)
        self.weights = self.anchor.inputs[1].require_constant()
        images, rows, columns, self.outputs = self.anchor.output.dims
        self.depth = self.weights.shape[2]
        self.macs = region.result.type.size * 9 * self.depth
        self.grid = (images, -(-rows // variant.size), -(-columns // variant.size))
        demand = window_demand(self, (3, 3), self.arithmetic)
        # Tiles that hang over the edge read more of the border.
        extra = (0, -rows % variant.size, -columns % variant.size, 0)
        pads = tuple(
            (before, after + more) for (before, after), more in zip(demand.pads, extra, strict=True)
        )
        self.demands[0] = replace(demand, pads=pads)

    def _schedule(self, threads: int) -> tuple[int, int, Tiling]:
        """Tiles per batch, blocks of output channels per section, and the register tile."""
        dot_, target, tiles = self.arithmetic.dot, self.target, math.prod(self.grid)
        positions, steps = self.variant.span**2, -(-self.depth // dot_.group)

        def tiling(rows: int) -> Tiling:
            product = Product(rows, self.outputs, steps, dot_.instructions)
            return choose_tiling(product, target.lanes, target.isa.registers)

        weight_bytes = positions * steps * self.outputs * 4
        tile_bytes = positions * (steps + self.outputs) * 4
        if weight_bytes > 2 * target.level2_bytes:
            most = 64  # Every batch reads all the weights from far away.
        else:
            most = max(
                target.level2_bytes // (16 if weight_bytes < 64 * 1024 else 2) // tile_bytes, 8
            )
        batch = min(
            range(min(most, tiles) // 2 + 1, min(most, tiles) + 1),
            key=lambda size: (
                tiles // size * tiling(size).cycles + (tiles % size and tiling(tiles % size).cycles)
            ),
        )
        chosen = tiling(batch)
        blocks = -(-self.outputs // (chosen.vectors * target.lanes))
        block_bytes = positions * batch * chosen.vectors * target.lanes * 4
        limit = max(target.level2_bytes // 2 // block_bytes, 1)
        if -(-tiles // batch) < 2 * threads > 2:
            limit = min(limit, max(blocks // threads, 1))
        return batch, max(n for n in range(1, limit + 1) if blocks % n == 0), chosen

    def emit(self, expression: Expression, operands: Mapping[int, View], out: View) -> None:
        k, dot_, lanes = expression.k, self.arithmetic.dot, self.target.lanes
        tiles, positions = math.prod(self.grid), self.variant.span**2
        batch, per_section, tiling = self._schedule(k.threads)
        block, batches = tiling.vectors * lanes, -(-tiles // batch)
        panels = pack_panels(
            self.variant.transform_weights(self.weights), dot_.group, block, dot_.weight
        )
        sections = panels.shape[1] // per_section
        packed = np.ascontiguousarray(
            panels.reshape(positions, sections, per_section, -1).swapaxes(0, 1)
        )
        section_width = per_section * block
        # The extra cache line keeps the positions from falling into the same cache sets.
        plane, product_plane = batch * self.depth + 32, batch * section_width + 16
        transformed = k.scratch(dot_.input, positions * plane)
        products = k.scratch(self.arithmetic.accumulator, positions * product_plane)
        shares = k.threads if batches < 2 * k.threads and sections % k.threads == 0 else 1
        with k.units(batches * shares) as unit:
            number, share = unit.unravel((batches, shares))
            count = k.minimum(batch, tiles - number * batch) if tiles % batch else Index(batch)
            with k.loop(count) as tile:
                destination = transformed + tile * self.depth
                self._transform_input(k, operands[0], number * batch + tile, destination, plane)
            own = sections // shares
            with k.loop((share + 1) * own, share * own) as section:
                with k.loop(positions) as position:
                    weights = k.table(packed) + (section * positions + position) * packed[0, 0].size
                    planes = transformed + position * plane, products + position * product_plane
                    self._multiply(k, *planes, weights, packed, tiling, batch, count)
                with k.loop(count) as tile:
                    source = products + tile * section_width
                    place = (number * batch + tile).unravel(self.grid)
                    for channel, offset, width in self._channels(
                        k, section, section_width, sections
                    ):
                        self._transform_output(
                            expression, source + offset, product_plane, place, channel, width, out
                        )

    def _channels(self, k: KernelBuilder, section: Index, width: int, sections: int) -> Any:
        """The vectors of a section: each one's channel, offset in the section, and lanes."""
        step = self.target.width if self.arithmetic.accumulator == I32 else self.target.lanes
        last = self.outputs - (sections - 1) * width
        for _, count in k.tile_at(section, self.outputs, width) if last < width else [(0, width)]:
            for offset, lanes in k.tiles(count, step):
                yield section * width + offset, offset, lanes

    def _transform_input(
        self, k: KernelBuilder, x: View, tile: Index, destination: Memory, plane: int
    ) -> None:
        variant, span = self.variant, self.variant.span
        image, row, column = tile.unravel(self.grid)
        corner = (
            k.tensor(x) + dot((image, row * variant.size, column * variant.size), x.strides[:3])
        ).pinned()
        destination = destination.pinned()
        for channel, lanes in k.tiles(self.depth, self.target.lanes * 4 // x.storage.itemsize):
            rows = [
                variant.transform_input(
                    [corner.load(channel + dot((i, j), x.strides[1:3]), lanes) for j in range(span)]
                )
                for i in range(span)
            ]
            for j, down in enumerate(zip(*rows, strict=True)):
                for i, value in enumerate(variant.transform_input(down)):
                    destination.store(channel + (i * span + j) * plane, value)

    def _multiply(
        self,
        k: KernelBuilder,
        inputs: Memory,
        products: Memory,
        weights: Memory,
        packed: Array,
        tiling: Tiling,
        batch: int,
        count: Index,
    ) -> None:
        lanes, group, (*_, blocks, block_size) = (
            self.target.lanes,
            self.arithmetic.dot.group,
            packed.shape,
        )
        block, width = tiling.vectors * lanes, lanes * group
        steps, row_tiles = block_size // (block * group), -(-batch // tiling.rows)
        share = -(-block * group // row_tiles)
        streams = packed.nbytes > self.target.level2_bytes // 2
        with k.loop(blocks) as number:
            panel = (weights + number * block_size).pinned()
            for first, rows in k.tiles(batch, tiling.rows):
                # Rows past `count` in the last tile hold stale numbers, whose products go unread.
                with k.when(k.scalar(first) < k.scalar(count)):
                    ahead = (panel + block_size + first // tiling.rows * (share * steps)).pinned()

                    def load(step: Index, ahead: Memory = ahead) -> list[Vec]:
                        if streams:
                            ahead.prefetch(step * share)
                        return [
                            panel.load((step * tiling.vectors + v) * width, width)
                            for v in range(tiling.vectors)
                        ]

                    totals = [k.constant(0, self.arithmetic.accumulator, lanes)] * (
                        rows * tiling.vectors
                    )
                    starts = [(inputs + (first + row) * self.depth).pinned() for row in range(rows)]
                    accumulate_tile(k, self.arithmetic, totals, starts, self.depth, load)
                    for at, total in enumerate(totals):
                        row, vector = divmod(at, tiling.vectors)
                        products.store(
                            ((first + row) * blocks + number) * block + vector * lanes, total
                        )

    def _transform_output(
        self,
        expression: Expression,
        products: Memory,
        plane: int,
        place: Sequence[Index],
        channel: Index,
        lanes: int,
        out: View,
    ) -> None:
        k, variant, span, size = expression.k, self.variant, self.variant.span, self.variant.size
        products, (image, top, left) = (
            products.pinned(),
            (place[0], place[1] * size, place[2] * size),
        )
        with k.loop(span) as j:
            column = [products.load((j + i * span) * plane, lanes) for i in range(span)]
            for i, value in enumerate(variant.transform_output(column)):
                products.store((j + i * span) * plane, value)
        _, rows, columns, _ = out.shape
        complete = partial(self._unscale_and_add_bias, expression)
        with k.loop(k.minimum(size, rows - top) if rows % size else size) as i:
            row = [products.load((i * span + j) * plane, lanes) for j in range(span)]
            totals = variant.transform_output(row)
            indices = [(image, top + i, left + j, channel) for j in range(size)]
            inside = columns % size or size
            self.finish(expression, out, indices[:inside], totals[:inside], complete)
            if inside < size:
                with k.when(k.scalar(left + inside) < columns):
                    self.finish(expression, out, indices[inside:], totals[inside:], complete)

    def _unscale_and_add_bias(self, expression: Expression, total: Vec, point: Point) -> Vec:
        if not total.is_float:
            odd_part = self.variant.scale**2 >> self.variant.lost_bits
            inverse = int(np.uint32(pow(odd_part, -1, 1 << 32)).view(I32))
            total = (total * inverse if inverse != 1 else total) >> self.variant.lost_bits
        for bias in self.anchor.inputs[2:]:
            total += expression.at(bias, point)
        return total

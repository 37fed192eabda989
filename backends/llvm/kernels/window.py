"""Depthwise convolution and pooling: each channel on its own, so lanes are channels."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from nncompiler.ir import Array, Node
from nncompiler.ir.types import I16, I32, I64
from nncompiler.ops.reduction import identity_of

from ..builder import Memory
from ..elementwise import COMBINERS
from ..expression import Expression, Point
from ..index import Index, dot
from ..kernel_builder import KernelBuilder
from ..region import Region
from ..target import Target
from ..vector import Vec
from ..views import Demand, View
from .base import Kernel
from .contraction import window_demand
from .schedule import window_tile
from .tile import Arithmetic

LARGEST_UNROLLED_WINDOW = 9


class WindowKernel(Kernel):
    """for row: for tile of neighbouring pixels: for vector of channels: the window."""

    window: Sequence[int]
    width: int
    """Channels per step."""
    multiplier = 1

    def emit(self, expression: Expression, operands: Mapping[int, View], out: View) -> None:
        k, x, op = expression.k, operands[0], self.anchor.op
        images, rows, columns, channels = out.shape
        size = window_tile(columns, self.width // self.target.lanes, self.target)
        with k.units(images * rows) as unit, k.loop(-(-columns // size)) as tile:
            image, row = unit.unravel((images, rows))
            first = k.minimum(tile * size, columns - size) if columns % size else tile * size
            corner = dot((image, row * op.strides[0], first * op.strides[1]), x.strides[:3])
            for channel, lanes in k.tiles(channels, self.width):
                inputs = (k.tensor(x) + corner + channel // self.multiplier).pinned()
                totals = self.slide(expression, inputs, x, size, channel, lanes)
                indices = [(image, row, first + pixel, channel) for pixel in range(size)]
                self.finish(expression, out, indices, totals)

    @abstractmethod
    def slide(
        self,
        expression: Expression,
        inputs: Memory,
        x: View,
        pixels: int,
        channel: Index,
        lanes: int,
    ) -> list[Vec]:
        """The results for neighbouring pixels, the first of whose windows starts at `inputs`."""

    def reader(self, inputs: Memory, x: View, lanes: int) -> Callable[[int, int], Vec]:
        """Loads by row of the window and column of the image, once each: windows overlap."""
        row_step, repeat = x.strides[1] * self.anchor.op.dilations[0], self.multiplier

        @cache
        def read(row: int, column: int) -> Vec:
            loaded = inputs.load(row * row_step + column * x.strides[2], lanes // repeat)
            return loaded.shuffle(lane // repeat for lane in range(lanes))

        return read

    def column(self, pixel: int, tap: int) -> int:
        return int(pixel * self.anchor.op.strides[1] + tap * self.anchor.op.dilations[1])

    def window_parts(
        self, k: KernelBuilder, inputs: Memory, x: View, totals: list[Vec]
    ) -> Iterator[tuple[Memory, Index, int, int]]:
        """Unrolls as much of the window as is small: where a part starts, its tap, its size."""
        (height, width), op = self.window, self.anchor.op
        columns = width if width <= LARGEST_UNROLLED_WINDOW else 1
        rows = height if height * width <= LARGEST_UNROLLED_WINDOW else 1
        with (
            k.loop(height // rows, carry=totals) as down,
            k.loop(width // columns, carry=totals) as across,
        ):
            offset = dot((down * op.dilations[0], across * op.dilations[1]), x.strides[1:3])
            yield inputs + offset, down * width + across, rows, columns


class PoolKernel(WindowKernel):
    kind = "pool"

    def __init__(self, region: Region, target: Target) -> None:
        super().__init__(region, target)
        op, (x,) = self.anchor.op, self.anchor.inputs
        self.window, self.width = op.window, target.width
        pads = ((0, 0), *op.pads(x.dims[1:3], op.window), (0, 0))
        self.demands[0] = Demand(x.dtype, 0, pads, identity_of(op.kind, x.dtype))

    def slide(
        self,
        expression: Expression,
        inputs: Memory,
        x: View,
        pixels: int,
        channel: Index,
        lanes: int,
    ) -> list[Vec]:
        k, kind, dtype = expression.k, self.anchor.op.kind, self.anchor.output.dtype
        identity = k.constant(identity_of(kind, dtype), dtype, lanes)
        totals = [identity] * pixels
        for start, _, rows, columns in self.window_parts(k, inputs, x, totals):
            read = self.reader(start, x, lanes)
            for row, pixel, tap in np.ndindex(rows, pixels, columns):
                element, total = read(row, self.column(pixel, tap)).to(dtype), totals[pixel]
                totals[pixel] = element if total is identity else COMBINERS[kind](total, element)
        return totals


class DepthwiseKernel(WindowKernel):
    kind = "depthwise"

    @classmethod
    def suits(cls, anchor: Node[Any], target: Target) -> bool:
        x, weights, *_ = anchor.inputs
        if weights.dims[2] > 1 or x.dims[3] == 1:
            return False
        whole_vectors = target.lanes % (weights.dims[3] // x.dims[3]) == 0
        return whole_vectors and all(value.constant is not None for value in anchor.inputs[1:])

    def __init__(self, region: Region, target: Target) -> None:
        super().__init__(region, target)
        weights, pair_dot = self.anchor.inputs[1].require_constant(), target.isa.pair_dot
        *self.window, _, channels = weights.shape
        self.weights = np.ascontiguousarray(weights).reshape(-1, channels)
        self.multiplier = channels // self.anchor.inputs[0].dims[3]
        self.macs = region.result.type.size * len(self.weights)
        pairs = pair_dot and max(self.window) <= LARGEST_UNROLLED_WINDOW
        self.arithmetic = Arithmetic.choose(self.anchor, [pair_dot] if pair_dot and pairs else [])
        # Narrow steps leave registers for more pixels, but come back to each cache line.
        revisits_hurt = self.anchor.output.dims[2] >= 28 or channels % 256 == 0
        is_narrow = self.anchor.output.dtype.kind == "f" and not revisits_hurt
        self.width = target.lanes if is_narrow else target.width
        self.demands[0] = window_demand(self, self.window, self.arithmetic)
        self.term = self.arithmetic.constant_term(self.anchor, lambda _: self.weights.sum(0, I64))

    @property
    def work(self) -> int:
        return super().work + self.macs

    def slide(
        self,
        expression: Expression,
        inputs: Memory,
        x: View,
        pixels: int,
        channel: Index,
        lanes: int,
    ) -> list[Vec]:
        k, dot_ = expression.k, self.arithmetic.dot
        if dot_.group == 2:
            return self._slide_in_pairs(expression, inputs, x, pixels, channel, lanes)
        totals = [expression.constant(self.term, Point([channel], lanes))] * pixels
        channels = self.weights.shape[1]
        for start, first_tap, rows, columns in self.window_parts(k, inputs, x, totals):
            read, table = self.reader(start, x, lanes), k.table(self.weights) + channel
            for row in range(rows):
                taps = [first_tap + row * columns + tap for tap in range(columns)]
                weights = [table.load(tap * channels, lanes).to(dot_.weight) for tap in taps]
                for pixel, tap in np.ndindex(pixels, columns):
                    element = read(row, self.column(pixel, tap)).to(dot_.input)
                    totals[pixel] = dot_.accumulate(totals[pixel], element, weights[tap])
        return totals

    def _slide_in_pairs(
        self,
        expression: Expression,
        inputs: Memory,
        x: View,
        pixels: int,
        channel: Index,
        lanes: int,
    ) -> list[Vec]:
        """Two taps per multiply. Pairing rows lets neighbouring pixels share the interleaves."""
        k, dot_, (height, width) = expression.k, self.arithmetic.dot, self.window
        halves = _interleaved_channels(lanes, self.target.lanes)
        point = Point([channel], lanes)
        starts_from_term = self.term.dtype == I32
        first = [
            expression.constant(self.term, point, half)
            if starts_from_term
            else k.constant(0, I32, len(half))
            for half in halves
        ]
        totals = first * pixels
        packed = expression.derived(("pairs", lanes), lambda: self._pack_pairs(halves, lanes))
        step = 2 * len(halves[0])
        table = k.table(packed) + (
            channel // self.width * packed[0].size if lanes == self.width else 0
        )

        def multiply(
            start: Memory, weights: Memory, pairs: Sequence[tuple[tuple[int, int], ...]]
        ) -> None:
            read = self.reader(start, x, lanes)

            @cache
            def interleave(a: tuple[int, int], b: tuple[int, int], half: int) -> Vec:
                order = [lane + side * lanes for lane in halves[half] for side in (0, 1)]
                return read(*a).shuffle(order, read(*b))

            for pixel, number, half in np.ndindex(pixels, len(pairs), len(halves)):
                a, b = ((row, self.column(pixel, tap)) for row, tap in pairs[number])
                w = weights.load((number * len(halves) + half) * step, step)
                at = pixel * len(halves) + half
                totals[at] = dot_.accumulate(totals[at], interleave(a, b, half), w)

        row_step, pair_size = x.strides[1] * self.anchor.op.dilations[0], len(halves) * step
        if height > 1:
            with k.loop(height // 2, carry=totals) as down:
                pairs = [((0, tap), (1, tap)) for tap in range(width)]
                multiply(inputs + down * (2 * row_step), table + down * (width * pair_size), pairs)
        if height % 2:
            # An odd tap out joins the one before it: the next pixel needs that interleave too.
            seconds = [min(tap + 1, width - 1) for tap in range(0, width, 2)]
            pairs = [((0, max(second - 1, 0)), (0, second)) for second in seconds]
            multiply(
                inputs + (height - 1) * row_step, table + height // 2 * width * pair_size, pairs
            )
        order = [[lane for half in halves for lane in half].index(lane) for lane in range(lanes)]
        results = [
            totals[at].shuffle(order, totals[at + len(halves) - 1])
            for at in range(0, len(totals), len(halves))
        ]
        if starts_from_term:
            return results
        return [result.to(I64) + expression.constant(self.term, point) for result in results]

    def _pack_pairs(self, halves: Sequence[Sequence[int]], lanes: int) -> Array:
        """[block of channels, pair of taps, half, channel, tap of the pair]."""
        (height, width), channels = self.window, self.weights.shape[1]
        whole = channels // self.width * self.width
        chosen = self.weights[:, :whole] if lanes == self.width else self.weights[:, whole:]
        taps = chosen.reshape(height, width, -1, lanes)[..., np.array(halves)]
        rest = taps.shape[2:]
        paired_rows = taps[: height // 2 * 2].reshape(height // 2, 2, width, *rest).swapaxes(1, 2)
        last_row = taps[height // 2 * 2 :]
        if width % 2:
            last_row = np.insert(last_row, width - 1, 0, axis=1)
        pairs = np.concatenate([paired_rows.reshape(-1, 2, *rest), last_row.reshape(-1, 2, *rest)])
        return np.ascontiguousarray(pairs.transpose(2, 0, 3, 4, 1), I16)


def _interleaved_channels(channels: int, lanes: int) -> list[list[int]]:
    """The channel in each lane of the accumulators. x86 interleaves within 128-bit blocks."""
    if channels <= lanes:
        return [[lane % channels for lane in range(lanes)]]
    return [
        [(lane // 4 * 8 + half * 4 + lane % 4) % channels for lane in range(lanes)]
        for half in (0, 1)
    ]

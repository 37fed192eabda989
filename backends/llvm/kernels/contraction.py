"""Direct convolution and matrix multiplication: one loop nest, with no im2col copy."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from nncompiler import ops
from nncompiler.ir import Array
from nncompiler.ir.types import F16, F32, I8, I16, I64

from ..builder import Memory
from ..expression import Expression, Point
from ..index import Index, dot
from ..region import Region
from ..target import Target
from ..vector import Vec
from ..views import Demand, View, broadcast_strides
from .base import Kernel
from .packing import fits, pack_panels, pad_axis
from .schedule import Product, blocks_per_group, choose_tiling, overlaps
from .tile import Arithmetic, accumulate_tile, epilogue_vectors


@dataclass(frozen=True)
class Geometry:
    """A contraction as `batch x groups` products, each with a set of weights of its own.

    A row of the product is an output pixel. It reads `taps` runs of `depth` contiguous inputs.
    """

    batch: tuple[int, ...]
    pixels: tuple[int, ...]
    input_strides: tuple[int, ...]
    """Along the batch axes, then the pixel axes."""
    depth: int
    taps: tuple[int, int] = (1, 1)
    tap_strides: tuple[int, int] = (0, 0)
    groups: int = 1


class ContractionKernel(Kernel):
    def __init__(self, region: Region, target: Target, shortest_run: int) -> None:
        super().__init__(region, target)
        dots = [each for each in target.isa.dots if each.group <= shortest_run]
        self.arithmetic = Arithmetic.choose(self.anchor, dots)
        self.weights = self.anchor.inputs[1].constant
        if self.weights is None:
            self.demands[1] = Demand.plain(self.anchor.inputs[1].type)

    @abstractmethod
    def geometry(self, x: View, out: View) -> Geometry: ...

    @abstractmethod
    def weight_sets(self, weights: Array, geometry: Geometry) -> Array:
        """The weights as [set, run, depth, channel of the group]."""

    @abstractmethod
    def weight_sums(self, weights: Array) -> Array:
        """The sum of the weights behind each output, shaped to broadcast against the result."""

    def emit(self, expression: Expression, operands: Mapping[int, View], out: View) -> None:
        _LoopNest(self, expression, operands, out).emit()


class _LoopNest:
    """for weight set: for group of channel blocks: for tile of pixels: for block in the group."""

    def __init__(
        self,
        kernel: ContractionKernel,
        expression: Expression,
        operands: Mapping[int, View],
        out: View,
    ) -> None:
        self.kernel, self.expression, self.k = kernel, expression, expression.k
        self.operands, self.out = operands, out
        self.shape = shape = kernel.geometry(operands[0], out)
        self.arithmetic, self.lanes = kernel.arithmetic, kernel.target.lanes
        self.pixels, self.channels = math.prod(shape.pixels), out.shape[-1] // shape.groups
        self.run_steps = -(-shape.depth // self.arithmetic.dot.group)
        self.steps = math.prod(shape.taps) * self.run_steps
        product = Product(
            self.pixels,
            self.channels,
            self.steps,
            self.arithmetic.dot.instructions,
            0 if self._pixels_are_evenly_spaced() else shape.pixels[-1],
        )
        registers = kernel.target.isa.registers * 4 // self.arithmetic.accumulator.itemsize
        self.tiling = choose_tiling(
            product, self.lanes, min(registers, kernel.target.isa.registers)
        )
        self.block = self.tiling.vectors * self.lanes
        self.blocks, self.tiles = (
            -(-self.channels // self.block),
            -(-self.pixels // self.tiling.rows),
        )
        self.packed = None if kernel.weights is None else self._pack(kernel.weights)
        self.block_bytes = (
            self.steps * self.block * 4 if self.packed is None else self.packed[0, 0].nbytes
        )
        self.per_group = blocks_per_group(self.blocks, self.block_bytes, self.tiles, kernel.target)
        term = self.arithmetic.constant_term(kernel.anchor, kernel.weight_sums)
        # Where it can, the constant term is the accumulators' first value.
        self.starts_from_term = term.ndim == 1 and term.dtype == self.arithmetic.accumulator
        self.term = (
            pad_axis(term.reshape(shape.groups, -1), 1, self.block)
            if self.starts_from_term
            else term
        )

    def _pixels_are_evenly_spaced(self) -> bool:
        pixels = self.shape.pixels
        if len(pixels) < 2 or pixels[-2] == 1:
            return True
        both = (self.shape.input_strides, self.out.strides[:-1])
        return all(strides[-2] == strides[-1] * pixels[-1] for strides in both)

    def _pack(self, weights: Array) -> Array:
        dot_, target = self.arithmetic.dot, self.kernel.target
        dtype = dot_.weight
        # Weights that are used only once or twice are bound by memory: keep them narrow.
        if self.tiles <= 2 and weights.size * dtype.itemsize > target.level2_bytes // 32:
            narrow = {F32: F16 if target.isa.converts_float16 else F32, I16: I8}.get(dtype, dtype)
            dtype = narrow if fits(weights, narrow) else dtype
        if dot_.group == 1 and dtype.kind != "f":
            dtype = min(dtype, weights.dtype, key=lambda each: each.itemsize)
        return pack_panels(
            self.kernel.weight_sets(weights, self.shape), dot_.group, self.block, dtype
        )

    def emit(self) -> None:
        k, shape = self.k, self.shape
        extents = (*shape.batch, shape.groups, -(-self.blocks // self.per_group), self.tiles)
        with k.units(math.prod(extents)) as unit:
            *batch, group, section, tile = unit.unravel(extents)
            for first, rows in self._pixel_tile(tile):
                pixels = [[*batch, *(first + row).unravel(shape.pixels)] for row in range(rows)]
                x = k.tensor(self.operands[0]) + group * (
                    self.operands[0].shape[-1] // shape.groups
                )
                inputs = [(x + dot(pixel, shape.input_strides)).pinned() for pixel in pixels]
                for block, count in self._blocks_of(section):
                    totals = self._multiply(inputs, batch, group, block, count, tile)
                    self._finish(totals, pixels, group * self.channels + block * self.block, count)

    def _pixel_tile(self, tile: Index) -> Iterator[tuple[Index, int]]:
        rows = self.tiling.rows
        if overlaps(self.pixels, rows):
            yield self.k.minimum(tile * rows, self.pixels - rows), rows
        else:
            yield from self.k.tile_at(tile, self.pixels, rows)

    def _blocks_of(self, section: Index) -> Iterator[tuple[Index, int]]:
        k, (whole, rest) = self.k, divmod(self.channels, self.block)
        first = section * self.per_group
        if whole:
            stop = first + self.per_group
            if rest or whole % self.per_group:
                stop = k.minimum(stop, whole)
            with k.loop(stop, first) as block:
                yield block, self.block
        if rest:
            with self._if_last(section):
                yield Index(whole), rest

    @contextmanager
    def _if_last(self, section: Index) -> Iterator[None]:
        if self.per_group >= self.blocks:
            yield
            return
        with self.k.when(self.k.scalar(section).equals((self.blocks - 1) // self.per_group)):
            yield

    def _multiply(
        self,
        inputs: Sequence[Memory],
        batch: Sequence[Index],
        group: Index,
        block: Index,
        count: int,
        tile: Index,
    ) -> list[Vec]:
        k, shape, vectors = self.k, self.shape, -(-count // self.lanes)
        if self.starts_from_term:
            term = k.table(self.term) + (group * self.blocks + block) * self.block
            first = [term.load(vector * self.lanes, self.lanes) for vector in range(vectors)]
        else:
            first = [k.constant(0, self.arithmetic.accumulator, self.lanes)] * vectors
        totals = first * len(inputs)
        if self.packed is None:
            load = self._plain_weights(batch, group, block, count)
        else:
            load = self._packed_weights(self.packed, batch, group, block, vectors, tile)
        with (
            k.loop(shape.taps[0], carry=totals) as down,
            k.loop(shape.taps[1], carry=totals) as across,
        ):
            rows = [row + dot((down, across), shape.tap_strides) for row in inputs]
            done = (down * shape.taps[1] + across) * self.run_steps
            accumulate_tile(
                k, self.arithmetic, totals, rows, shape.depth, lambda step: load(done + step)
            )
        return totals

    def _weight_set(self, batch: Sequence[Index], size: int) -> Index:
        """The offset of a batch's weights, which may be broadcast along some axes."""
        sizes = self.kernel.anchor.inputs[1].dims[:-2] if batch else ()
        strides = [
            size * math.prod(sizes[axis + 1 :]) * (sizes[axis] > 1) for axis in range(len(sizes))
        ]
        return dot(batch, broadcast_strides(strides, len(batch)))

    def _packed_weights(
        self,
        packed: Array,
        batch: Sequence[Index],
        group: Index,
        block: Index,
        vectors: int,
        tile: Index,
    ) -> Callable[[Index], list[Vec]]:
        dot_, block_size = self.arithmetic.dot, packed[0, 0].size
        offset = (
            self._weight_set(batch, packed[0].size) + (group * self.blocks + block) * block_size
        )
        panel = (self.k.table(packed) + offset).pinned()
        width, step_size = self.lanes * dot_.group, self.block * dot_.group
        # While a group is in use, its tiles take turns to fetch the next one from memory.
        share = -(-step_size // self.tiles)
        streams = self.per_group < self.blocks and self.tiles > 1
        ahead = (panel + self.per_group * block_size + tile * (share * self.steps)).pinned()

        def load(step: Index) -> list[Vec]:
            if streams:
                ahead.prefetch(step * share)
            stored = [
                panel.load(step * step_size + vector * width, width) for vector in range(vectors)
            ]
            return [w.widen_float16() if w.dtype == F16 else w.to(dot_.weight) for w in stored]

        return load

    def _plain_weights(
        self, batch: Sequence[Index], group: Index, block: Index, count: int
    ) -> Callable[[Index], list[Vec]]:
        weights, columns = self.operands[1], self.out.shape[-1]
        offset = (
            self._weight_set(batch, self.steps * columns)
            + group * self.channels
            + block * self.block
        )
        panel = (self.k.tensor(weights) + offset).pinned()

        def load(step: Index) -> list[Vec]:
            starts = range(0, count, self.lanes)
            parts = [panel.load(step * columns + at, min(self.lanes, count - at)) for at in starts]
            return [w.shuffle(lane % w.lanes for lane in range(self.lanes)) for w in parts]

        return load

    def _finish(
        self, totals: list[Vec], pixels: Sequence[Sequence[Index]], channel: Index, count: int
    ) -> None:
        vectors, target = len(totals) // len(pixels), self.kernel.target
        rows = [
            epilogue_vectors(totals[at : at + vectors], count, target)
            for at in range(0, len(totals), vectors)
        ]
        for number, pieces in enumerate(zip(*rows, strict=True)):
            indices = [[*pixel, channel + number * target.width] for pixel in pixels]
            self.kernel.finish(self.expression, self.out, indices, pieces, self._add_bias)

    def _add_bias(self, total: Vec, point: Point) -> Vec:
        if not self.starts_from_term:
            total = total.to(self.term.dtype) + self.expression.constant(self.term, point)
        for bias in self.kernel.anchor.inputs[2:]:
            if bias.constant is None:
                total += self.expression.at(bias, point)
        return total


class ConvKernel(ContractionKernel):
    kind = "conv"

    def __init__(self, region: Region, target: Target) -> None:
        assert region.anchor
        (x, weights, *_), op = region.anchor.inputs, region.anchor.op
        assert isinstance(op, ops.Conv)
        height, width, depth, _ = weights.dims
        # With few channels, a whole row of the window is read as one run.
        self.merges_columns = depth == x.dims[3] and op.dilations[1] == 1
        super().__init__(region, target, depth * width if self.merges_columns else depth)
        self.macs = region.result.type.size * height * width * depth
        demand = window_demand(self, (height, width), self.arithmetic)
        self.demands[0] = replace(demand, dense_axes=2 if depth < self.arithmetic.dot.group else 1)

    def geometry(self, x: View, out: View) -> Geometry:
        op, (height, width, depth, _) = self.anchor.op, self.anchor.inputs[1].dims
        image, rows, columns, _ = x.strides
        merges = self.merges_columns and columns == depth
        return Geometry(
            batch=(),
            pixels=out.shape[:3],
            input_strides=(image, rows * op.strides[0], columns * op.strides[1]),
            depth=depth * width if merges else depth,
            taps=(height, 1 if merges else width),
            tap_strides=(rows * op.dilations[0], columns * op.dilations[1]),
            groups=x.shape[3] // depth,
        )

    def weight_sets(self, weights: Array, geometry: Geometry) -> Array:
        runs = weights.reshape(math.prod(geometry.taps), geometry.depth, geometry.groups, -1)
        return runs.transpose(2, 0, 1, 3)

    def weight_sums(self, weights: Array) -> Array:
        return weights.sum(axis=(0, 1, 2), dtype=I64)


def window_demand(kernel: Kernel, window: Sequence[int], arithmetic: Arithmetic) -> Demand:
    """A border of zero points, so that no loop needs to test for the image's edge."""
    op, x = kernel.anchor.op, kernel.anchor.inputs[0]
    pads = ((0, 0), *op.pads(x.dims[1:3], window), (0, 0))
    return Demand(arithmetic.storage, arithmetic.bias, pads, op.zero_point)


class MatMulKernel(ContractionKernel):
    kind = "matmul"

    def __init__(self, region: Region, target: Target) -> None:
        assert region.anchor
        depth = region.anchor.inputs[0].dims[-1]
        super().__init__(region, target, depth)
        self.macs = region.result.type.size * depth
        self.demands[0] = Demand(self.arithmetic.storage, self.arithmetic.bias)

    def geometry(self, x: View, out: View) -> Geometry:
        shared = math.prod(self.anchor.inputs[1].dims[:-2]) == 1
        batch_axes = 0 if shared else len(out.shape) - 2
        strides = broadcast_strides(x.strides, len(out.shape))[:-1]
        return Geometry(out.shape[:batch_axes], out.shape[batch_axes:-1], strides, x.shape[-1])

    def weight_sets(self, weights: Array, geometry: Geometry) -> Array:
        return weights.reshape(math.prod(weights.shape[:-2]), 1, *weights.shape[-2:])

    def weight_sums(self, weights: Array) -> Array:
        return weights.sum(axis=-2, dtype=I64, keepdims=weights.ndim > 2)

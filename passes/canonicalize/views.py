"""Chains of reshapes, transposes and slices, and the simplest op for each rearrangement."""

from collections.abc import Sequence

import numpy as np

from nncompiler import Rewriter, ops, pattern
from nncompiler.ir import Node, Value
from nncompiler.ir.types import normalize_axis
from nncompiler.ops.shorthand import reshape, take_ranges, transpose

from .matching import is_static


def keeps_order(dims: Sequence[int], perm: Sequence[int]) -> bool:
    """Whether a transpose moves only axes of size 1, and so no element."""
    moved = [axis for axis in perm if dims[axis] != 1]
    return moved == sorted(moved)


def _is_per_channel(x: Value) -> bool:
    return x.type.quantization is not None and x.type.quantization.axis is not None


@pattern(ops.Reshape)
def merge_reshapes(node: Node[ops.Reshape], rewriter: Rewriter) -> Value | None:
    inner = node.inputs[0].produced_by(ops.Reshape)
    return rewriter.add(node.op, *inner.inputs) if inner else None


@pattern(ops.Transpose)
def merge_transposes(node: Node[ops.Transpose], rewriter: Rewriter) -> Value | None:
    if inner := node.inputs[0].produced_by(ops.Transpose):
        perm = tuple(inner.op.perm[axis] for axis in node.op.perm)
        return rewriter.add(ops.Transpose(perm), *inner.inputs)
    return None


@pattern(ops.Transpose)
def transpose_to_reshape(node: Node[ops.Transpose], rewriter: Rewriter) -> Value | None:
    (x,) = node.inputs
    if list(node.op.perm) == sorted(node.op.perm) and x.type == node.output.type:
        return x
    if is_static(node) and keeps_order(x.dims, node.op.perm) and not _is_per_channel(x):
        return reshape(x, node.output.dims)
    return None


@pattern(ops.Transpose)
def merge_transposes_around_unit_axes(
    node: Node[ops.Transpose], rewriter: Rewriter
) -> Value | None:
    """Two transposes also merge across a reshape that only adds or drops axes of size 1."""
    middle = node.inputs[0].produced_by(ops.Reshape)
    if not middle or not (first := middle.inputs[0].produced_by(ops.Transpose)):
        return None
    if not is_static(first) or not is_static(node) or _is_per_channel(node.output):
        return None
    (x,), before, after = first.inputs, first.output.dims, middle.output.dims
    if [size for size in before if size != 1] != [size for size in after if size != 1]:
        return None
    origins = (axis for axis in first.op.perm if x.dims[axis] != 1)
    origin_of = {axis: next(origins) for axis, size in enumerate(after) if size != 1}
    # Axes of size 1 stay where they are.
    moved = (origin_of[axis] for axis in node.op.perm if axis in origin_of)
    perm = [axis if size == 1 else next(moved) for axis, size in enumerate(x.dims)]
    return reshape(transpose(x, perm), node.output.dims)


def _ranges(op: ops.Slice) -> list[range]:
    axes = zip(op.starts, op.sizes, op.steps, strict=True)
    return [range(start, start + size * step, step) for start, size, step in axes]


@pattern(ops.Slice)
def merge_slices(node: Node[ops.Slice], rewriter: Rewriter) -> Value | None:
    """A slice of everything is nothing, and a slice of a slice is one slice."""
    (x,) = node.inputs
    if is_static(node) and _ranges(node.op) == list(map(range, x.dims)):
        return x
    if not (inner := x.produced_by(ops.Slice)) or not is_static(inner):
        return None
    ranges = [
        first[second.start :: second.step][: len(second)]
        for first, second in zip(_ranges(inner.op), _ranges(node.op), strict=True)
    ]
    return take_ranges(inner.inputs[0], ranges)


@pattern(ops.Gather)
def gather_to_slice(node: Node[ops.Gather], rewriter: Rewriter) -> Value | None:
    """Evenly spaced constant indices are a slice."""
    x, indices = node.inputs[0], node.inputs[1].constant
    if indices is None or not indices.size or not is_static(node) or _is_per_channel(x):
        return None
    axis, flat = normalize_axis(node.op.axis, x.rank), indices.ravel().astype(np.int64)
    step = int(flat[1] - flat[0]) if len(flat) > 1 else 1
    if not step or (np.diff(flat) != step).any() or flat.min() < 0 or flat.max() >= x.dims[axis]:
        return None
    ranges = list(map(range, x.dims))
    ranges[axis] = range(int(flat[0]), int(flat[-1]) + step, step)
    return reshape(take_ranges(x, ranges), node.output.dims)


PATTERNS = (
    merge_reshapes,
    merge_transposes,
    transpose_to_reshape,
    merge_transposes_around_unit_axes,
    merge_slices,
    gather_to_slice,
)

"""Ops that read or write at indices given at run time."""

import numpy as np

from nncompiler import ops
from nncompiler.errors import Error
from nncompiler.importers.tensorflow.rules.values import fill
from nncompiler.importers.tensorflow.table import converts, converts_to
from nncompiler.ir import Builder, Value
from nncompiler.ir.builder import Results
from nncompiler.ir.op import as_tuple
from nncompiler.ops import late_bound
from nncompiler.ops.shorthand import broadcast, concat, extent, reshape, select, take_range

converts_to(dict.fromkeys(("GatherNd", "ResourceGatherNd"), ops.GatherNd()), operands=2)
converts_to(
    {"TensorScatterAdd": ops.ScatterNd("add"), "TensorScatterUpdate": ops.ScatterNd("set")},
    operands=3,
)


@converts("Gather", "ResourceGather")
def gather(b: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    axis = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    return b.add(ops.BatchGather(axis, axis), x, indices)


@converts("GatherV2")
def gather_v2(b: Builder, x: Value, indices: Value, axis: Value, *, batch_dims: int = 0) -> Results:
    op = ops.BatchGather(0, batch_dims) if batch_dims else ops.Gather()
    return late_bound(b, op, x, indices, axis=axis)


@converts("ScatterNd")
def scatter_nd(b: Builder, indices: Value, updates: Value, shape: Value) -> Value:
    (zeros,) = as_tuple(fill(b, shape, b.constant(0, updates.dtype)))
    if indices.rank == 1 and zeros.rank:  # A vector holds one index for each update.
        indices = reshape(indices, (-1, 1))
    return b.add(ops.ScatterNd("add"), zeros, indices, updates)


@converts("TensorScatterSub")
def tensor_scatter_sub(b: Builder, x: Value, indices: Value, updates: Value) -> Value:
    return b.add(ops.ScatterNd("add"), x, indices, -updates)


@converts("SparseToDense")
def sparse_to_dense(
    b: Builder, indices: Value, shape: Value, values: Value, default: Value
) -> Value:
    (dense,) = as_tuple(fill(b, shape, default))
    indices = indices if indices.rank == 2 else reshape(indices, (-1, 1))
    return b.add(ops.ScatterNd("set"), dense, indices, broadcast(values, indices.dims[:1]))


@converts("UnsortedSegmentSum")
def unsorted_segment_sum(b: Builder, x: Value, segments: Value, count: Value) -> Value:
    size, row = count.require_constant("its number of segments").item(), x.dims[segments.rank :]
    # Rows with a negative segment are dropped: they go to a spare one at the front.
    rows = reshape(select(segments < 0, 0, segments + 1), (segments.type.size,))
    zeros = broadcast(b.constant(0, x.dtype), (size + 1, *row))
    sums = b.add(ops.Scatter("add"), zeros, rows, reshape(x, (*rows.dims, *row)))
    return take_range(sums, 0, 1, size)


@converts("OneHot")
def one_hot(
    b: Builder, indices: Value, depth: Value, on: Value, off: Value, *, axis: int = -1
) -> Results:
    return late_bound(b, ops.OneHot(0, axis), indices, on, off, depth=depth)


@converts("ReverseSequence")
def reverse_sequence(
    b: Builder, x: Value, lengths: Value, *, seq_dim: int, batch_dim: int = 0
) -> Value:
    return b.add(ops.ReverseSequence(seq_dim, batch_dim), x, lengths)


@converts("InvertPermutation")
def invert_permutation(b: Builder, x: Value) -> Value:
    return b.add(ops.Scatter("set"), x, x, np.arange(extent(x, 0), dtype=x.dtype))


@converts("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(b: Builder, *operands: Value, n: int) -> Value:
    indices, parts = operands[:n], operands[n:]
    if len(indices) != len(parts):
        raise Error(f"takes {2 * n} inputs, not {len(operands)}")
    rows = np.concatenate([index.require_constant("its indices").ravel() for index in indices])
    row = parts[0].dims[indices[0].rank :]
    flat = [reshape(x, (at.type.size, *row)) for at, x in zip(indices, parts, strict=True)]
    zeros = broadcast(b.constant(0, flat[0].dtype), (rows.max(initial=-1) + 1, *row))
    return b.add(ops.Scatter("set"), zeros, rows, concat(flat, 0))

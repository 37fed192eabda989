"""Random uses of the operators that move elements."""

import math

import numpy as np

from support.tflite_operators.model import (
    FLOAT,
    INTEGER,
    QUANTIZED,
    operator,
)


@operator("RESHAPE")
def _(m, kind, x):
    shape = [-1, *m.rng.permutation(x.shape).tolist()[1:]]
    return m.apply(kind, x, shape) if m.flag() else m.apply(kind, x, new_shape=shape)


@operator("SQUEEZE")
def _(m, kind, x):
    ones = [axis - m.pick([0, x.rank]) for axis, size in enumerate(x.shape) if size == 1]
    return m.apply(kind, x, squeeze_dims=ones[: m.between(0, 2)])


@operator("EXPAND_DIMS", ranks=(0, 4))
def _(m, kind, x):
    return m.apply(kind, x, m.between(-x.rank - 1, x.rank))


@operator("TRANSPOSE", ranks=(1, 5))
def _(m, kind, x):
    return m.apply(kind, x, [int(axis) - m.pick([0, x.rank]) for axis in m.rng.permutation(x.rank)])


@operator("CONCATENATION PACK", ranks=(1, 4))
def _(m, kind, x):
    others = [m.fresh(x.shape, x.dtype) for _ in range(m.between(0, 2))]
    count = {"values_count": 1 + len(others)} if kind == "PACK" else {}
    return m.apply(kind, x, *others, axis=m.between(-x.rank, x.rank - 1), **count)


@operator("UNPACK SPLIT SPLIT_V", ranks=(1, 4))
def _(m, kind, x):
    axis = m.between(-x.rank, x.rank - 1)
    size = x.shape[axis]
    if kind == "UNPACK":
        return m.apply(kind, x, results=[x.dtype] * size, num=size, axis=axis)
    if kind == "SPLIT":
        return m.apply(kind, axis, x, results=[x.dtype] * size, num_splits=size)
    return m.apply(kind, x, [m.between(1, size), -1], axis, results=[x.dtype] * 2, num_splits=2)


@operator("PAD PADV2", ranks=(1, 5))
def _(m, kind, x):
    value = [m.fresh((), x.dtype)] if kind == "PADV2" else []
    return m.apply(kind, x, m.rng.integers(0, 3, (x.rank, 2)).tolist(), *value)


@operator("MIRROR_PAD", ranks=(1, 5))
def _(m, kind, x):
    mode = m.pick(["REFLECT", "SYMMETRIC"])
    pads = [[m.between(0, size - (mode == "REFLECT")) for _ in "ab"] for size in x.shape]
    return m.apply(kind, x, pads, mode=mode)


@operator("TILE", (*QUANTIZED, "bool"), (1, 5))
def _(m, kind, x):
    return m.apply(kind, x, [m.between(1, 2) for _ in x.shape])


@operator("BROADCAST_TO", ranks=(0, 4))
def _(m, kind, x):
    return m.apply(kind, x, [2, *(3 if size == 1 else size for size in x.shape)])


@operator("REVERSE_V2", ranks=(1, 5))
def _(m, kind, x):
    return m.apply(kind, x, [m.between(-x.rank, x.rank - 1)])


@operator("REVERSE_SEQUENCE", INTEGER, (2, 5))
def _(m, kind, x):
    along, batch = m.rng.permutation(x.rank).tolist()[:2]
    lengths = m.indices(x.shape[along] + 1, x.shape[batch])
    return m.apply(kind, x, lengths, seq_dim=along, batch_dim=batch)


@operator("SPACE_TO_DEPTH DEPTH_TO_SPACE", QUANTIZED, (4, 4))
def _(m, kind, x):
    size = m.between(2, 3)
    factors = (1, size, size, 1) if kind == "SPACE_TO_DEPTH" else (1, 1, 1, size * size)
    return m.apply(kind, m.fresh(np.multiply(x.shape, factors), x.dtype), block_size=size)


@operator("SPACE_TO_BATCH_ND", QUANTIZED, (3, 4))
def _(m, kind, x):
    block = [m.between(1, 3) for _ in x.shape[2:]]
    pads = [[1, (-size - 1) % step] for size, step in zip(x.shape[1:], block, strict=False)]
    return m.apply(kind, x, block, pads)


@operator("BATCH_TO_SPACE_ND", QUANTIZED, (3, 4))
def _(m, kind, x):
    block = [m.between(2, 3) for _ in x.shape[2:]]
    x = m.fresh((x.shape[0] * math.prod(block), *x.shape[1:]), x.dtype)
    return m.apply(kind, x, block, [m.pick([[0, 0], [0, 1], [1, 0]]) for _ in block])


@operator("SHAPE RANK", ranks=(1, 5))
def _(m, kind, x):
    return m.apply(kind, x, results=["int32"], **({"out_type": "INT32"} if kind == "SHAPE" else {}))


@operator("FILL", INTEGER, (0, 0))
def _(m, kind, x):
    return m.apply(kind, m.shape(m.between(0, 5)), x)


@operator("RANGE", INTEGER, (0, 0))
def _(m, kind, x):
    bounds = np.array([-3, 8, 2], x.dtype) * m.pick([1, -1])
    return m.apply(kind, *bounds, results=[x.dtype])


@operator("BROADCAST_ARGS", ("int32",), (1, 5))
def _(m, kind, x):
    return m.apply(kind, *(m.feed(np.array(s, np.int32)) for s in (m.partner(x), x.shape)))


@operator("SLICE", ranks=(1, 5))
def _(m, kind, x):
    begin = [m.between(0, size - 1) for size in x.shape]
    sizes = [m.between(1, size - start) for size, start in zip(x.shape, begin, strict=True)]
    if m.flag():
        return m.apply(kind, x, m.feed(np.array(begin, np.int32)), sizes)
    return m.apply(kind, x, begin, [m.pick([size, -1]) for size in sizes])


@operator("STRIDED_SLICE", ranks=(1, 5))
def _(m, kind, x):
    strides = [m.pick([1, 1, 2, -1, -2]) for _ in x.shape]
    begin = [m.between(-size, size - 1) for size in x.shape]
    end = [start + step * m.between(1, 6) for start, step in zip(begin, strides, strict=True)]
    axis = m.between(0, x.rank - 1)
    shrink = (strides[axis] > 0 and m.flag()) << axis
    masks = {f"{name}_mask": m.between(0, 2**x.rank - 1) & ~shrink for name in ("begin", "end")}
    return m.apply(kind, x, begin, end, strides, shrink_axis_mask=shrink, **masks)


@operator("DYNAMIC_UPDATE_SLICE", (*INTEGER, "int8"), (1, 5))
def _(m, kind, x):
    update = m.fresh([m.between(1, size) for size in x.shape], x.dtype)
    return m.apply(kind, x, update, m.indices(4, x.rank))


@operator("GATHER", ranks=(1, 4))
def _(m, kind, x):
    axis = m.between(0, x.rank - 1)
    batch = m.between(0, axis)
    indices = m.indices(x.shape[axis], x.shape[:batch] + m.shape(m.between(0, 2)))
    return m.apply(kind, x, indices, axis=axis - m.pick([0, x.rank]), batch_dims=batch)


def coordinates(m, shape, count):
    return m.feed(m.rng.integers(0, shape, (count, len(shape))).astype(np.int32))


@operator("GATHER_ND", ranks=(1, 5))
def _(m, kind, x):
    return m.apply(kind, x, coordinates(m, x.shape[: m.between(1, x.rank)], 4))


@operator("SCATTER_ND", (*INTEGER, "bool"), (1, 4))
def _(m, kind, x):
    outer = m.shape(m.between(1, 2))
    indices = coordinates(m, outer, x.shape[0])
    return m.apply(kind, indices, x, outer + x.shape[1:], results=[x.dtype])


@operator("SPARSE_TO_DENSE", INTEGER, (1, 1))
def _(m, kind, x):
    shape = m.shape(m.between(1, 4))
    indices = coordinates(m, shape, x.shape[0])
    return m.apply(kind, indices, shape, x, m.fresh((), x.dtype), results=[x.dtype])


@operator("EMBEDDING_LOOKUP", ("float32", "int8"), (2, 4))
def _(m, kind, x):
    return m.apply(kind, m.indices(x.shape[0], 4), x, results=[x.dtype])


@operator("ONE_HOT", INTEGER, (0, 0))
def _(m, kind, x):
    indices = m.indices(6, m.shape(m.between(0, 3)))
    axis = m.between(-1, indices.rank)
    return m.apply(kind, indices, 5, x, m.fresh((), x.dtype), results=[x.dtype], axis=axis)


@operator("SEGMENT_SUM", INTEGER, (1, 4))
def _(m, kind, x):
    return m.apply(kind, x, np.cumsum([0, *m.rng.integers(0, 2, x.shape[0] - 1)]).tolist())


@operator("UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD", FLOAT, (1, 4))
@operator("UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN", INTEGER, (1, 4))
def _(m, kind, x):
    return m.apply(kind, x, m.feed(m.rng.integers(-1, 3, x.shape[0]).astype(np.int32)), 3)


@operator("MATRIX_DIAG", ranks=(1, 3), dtypes=INTEGER)
def _(m, kind, x):
    return m.apply(kind, x)


@operator("MATRIX_SET_DIAG", INTEGER, (2, 4))
def _(m, kind, x):
    return m.apply(kind, x, m.fresh((*x.shape[:-2], min(x.shape[-2:])), x.dtype))

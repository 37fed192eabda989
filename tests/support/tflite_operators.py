"""Random uses of TFLite operators: `OPERATORS[name].add(model, x)` applies one to tensor `x`."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from support.tflite_builder import ModelBuilder, run_litert

FLOAT, INTEGER, QUANTIZED = ("float32",), ("float32", "int32"), ("float32", "int8", "uint8")
ANY = ("float32", "int32", "int8", "uint8", "int16")
ACTIVATIONS = ["NONE", "RELU", "RELU6", "RELU_N1_TO_1"]


@dataclass(frozen=True)
class Operand:
    index: int
    shape: tuple
    dtype: str

    @property
    def rank(self):
        return len(self.shape)


class RandomModel(ModelBuilder):
    """Keeps an array for each input. Narrow integers all have one scale and zero point."""

    def __init__(self, seed):
        super().__init__()
        self.rng, self.arrays = np.random.default_rng(seed), []

    def pick(self, choices):
        return list(choices)[self.rng.integers(len(choices))]

    def flag(self):
        return self.pick([False, True])

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def shape(self, rank):
        return tuple(self.pick([1, 2, 3, 5, 7] if rank < 4 else [1, 2, 3, 5]) for _ in range(rank))

    def values(self, shape, dtype="float32"):
        if dtype == "float32":
            return np.asarray(self.rng.normal(0, 2, shape), dtype)
        low, high = {"bool": (0, 2), "uint8": (0, 256)}.get(dtype, (-128, 128))
        return np.asarray(self.rng.integers(low, high, shape), dtype)

    def scales(self, dtype):
        zero_point = {"int8": -5, "uint8": 120, "int16": 0}.get(dtype)
        return {} if zero_point is None else {"scale": 0.05, "zero_point": zero_point}

    def feed(self, array):
        self.arrays.append(array)
        dtype = array.dtype.name
        return Operand(self.input(array.shape, dtype, **self.scales(dtype)), array.shape, dtype)

    def fresh(self, shape, dtype="float32"):
        return self.feed(self.values(shape, dtype))

    def indices(self, high, shape):
        return self.feed(np.asarray(self.rng.integers(0, high, shape), np.int32))

    def partner(self, x):
        """A shape that broadcasts with that of `x`."""
        shape = x.shape[self.between(0, x.rank) :]
        return tuple(self.pick([1, size, size]) for size in shape)

    def result(self, dtype):
        return self.tensor(dtype, **self.scales(dtype))

    def apply(self, kind, *inputs, results=None, **options):
        """`results` are dtypes; by default one, that of the first operand."""
        results = results or [next(x.dtype for x in inputs if isinstance(x, Operand))]
        operands = [
            x.index
            if isinstance(x, Operand)
            else np.array(x, np.int32)
            if isinstance(x, int | list | tuple)
            else x
            for x in inputs
        ]
        return self.op(kind, operands, [self.result(dtype) for dtype in results], **options)

    def operand(self, index, folder):
        """A result as the operand of another operator. LiteRT says what its shape is."""
        (array,) = run_litert(self.save(folder, index), self.arrays)
        return Operand(index, array.shape, array.dtype.name)


@dataclass(frozen=True)
class Operator:
    add: Callable
    dtypes: tuple
    ranks: range


OPERATORS = {}


def operator(kinds, dtypes=ANY, ranks=(0, 5)):
    def register(function):
        for kind in kinds.split():
            add = lambda m, x, kind=kind: function(m, kind, x)  # noqa: E731
            OPERATORS[kind] = Operator(add, dtypes, range(ranks[0], ranks[1] + 1))

        return function

    return register


@operator("ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC ROUND SIN SQUARE TANH", FLOAT)
@operator("NEG SIGN ZEROS_LIKE", INTEGER)
@operator("RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1", QUANTIZED)
@operator("LOGICAL_NOT", ("bool",))
@operator("LOG_SOFTMAX", FLOAT, (1, 5))
@operator("L2_NORMALIZATION", FLOAT, (1, 4))
def _(m, kind, x):
    return m.apply(kind, x)


@operator("LOG RSQRT SQRT POW", FLOAT, (0, 4))
def _(m, kind, x):
    positive = Operand(*m.apply("LOGISTIC", x), x.shape, x.dtype)
    return m.apply(kind, positive, *([m.values(m.partner(x)) / 4] if kind == "POW" else []))


@operator("ADD SUB MUL", INTEGER)
def _(m, kind, x):
    operands = [x, m.fresh(m.partner(x), x.dtype)][:: m.pick([1, -1])]
    return m.apply(kind, *operands, fused_activation_function=m.pick(ACTIVATIONS))


@operator("DIV FLOOR_DIV FLOOR_MOD", INTEGER, (0, 4))
def _(m, kind, x):
    return m.apply(kind, x, m.feed(np.asarray(m.rng.choice([-4, -1, 2, 3], m.partner(x)), x.dtype)))


@operator("MAXIMUM MINIMUM")
@operator("SQUARED_DIFFERENCE", INTEGER, (0, 4))
@operator("LOGICAL_AND LOGICAL_OR", ("bool",), (0, 4))
@operator("BITWISE_XOR", ("int32",), (0, 4))
@operator("PRELU", FLOAT, (1, 4))
def _(m, kind, x):
    return m.apply(kind, x, m.fresh(m.partner(x), x.dtype))


@operator("ATAN2 ADD_N", FLOAT)
def _(m, kind, x):
    return m.apply(kind, x, *(m.fresh(x.shape) for _ in range(1 + (kind == "ADD_N"))))


@operator("RIGHT_SHIFT", ("int32",), (0, 4))
def _(m, kind, x):
    return m.apply(kind, x, m.indices(9, m.partner(x)))


@operator("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", (*QUANTIZED, "int32"), (0, 4))
def _(m, kind, x):
    return m.apply(kind, x, m.pick([x, m.fresh(m.partner(x), x.dtype)]), results=["bool"])


@operator("SELECT SELECT_V2", ranks=(1, 5))
def _(m, kind, x):
    shape = m.pick([x.shape, x.shape[:1]]) if kind == "SELECT" else m.partner(x)
    (y,) = m.apply(kind, m.fresh(shape, "bool"), x, m.fresh(x.shape, x.dtype), results=[x.dtype])
    m.subgraph.tensors[y].shape = list(x.shape)  # For one element, LiteRT keeps what is declared.
    return [y]


@operator("CAST", (*ANY, "bool"))
def _(m, kind, x):
    return m.apply(kind, x, results=[m.pick(["float32", "int32", "int64", "bool", "int16"])])


@operator("BITCAST", INTEGER)
def _(m, kind, x):
    (parts,) = m.apply(kind, x, results=[narrow := m.pick(["uint8", "int16", "uint32"])])
    return [parts, *m.apply(kind, Operand(parts, (), narrow), results=["int32"])]


@operator("LEAKY_RELU GELU SOFTMAX FAKE_QUANT", FLOAT, (1, 4))
def _(m, kind, x):
    options = {
        "LEAKY_RELU": {"alpha": m.pick([-0.5, 0.1, 2.0])},
        "GELU": {"approximate": m.flag()},
        "SOFTMAX": {"beta": m.pick([0.3, 1.0])},
        "FAKE_QUANT": {"min": -1.3, "max": 2.0, "num_bits": m.between(2, 8)},
    }
    return m.apply(kind, x, **options[kind])


@operator("BUCKETIZE", INTEGER)
def _(m, kind, x):
    return m.apply(kind, x, results=["int32"], boundaries=[-20.0, -1.0, 0.5, 3.0])


@operator("MEAN SUM REDUCE_PROD", FLOAT, (1, 5))
@operator("REDUCE_MAX REDUCE_MIN", ranks=(1, 5))
@operator("REDUCE_ANY REDUCE_ALL", ("bool",), (1, 5))
def _(m, kind, x):
    axes = [m.between(-x.rank, x.rank - 1) for _ in range(m.between(1, 2))]
    return m.apply(kind, x, axes, keep_dims=m.flag())


@operator("ARG_MAX ARG_MIN", (*QUANTIZED, "int32", "bool"), (1, 5))
def _(m, kind, x):
    dtype = m.pick(["int32", "int64"])
    axis = m.between(-x.rank, x.rank - 1)
    return m.apply(kind, x, axis, results=[dtype], output_type=dtype.upper())


@operator("CUMSUM", INTEGER, (1, 5))
def _(m, kind, x):
    return m.apply(kind, x, m.between(-x.rank, x.rank - 1), exclusive=m.flag(), reverse=m.flag())


@operator("TOPK_V2", ranks=(1, 5))
def _(m, kind, x):
    return m.apply(kind, x, m.between(1, x.shape[-1]), results=[x.dtype, "int32"])


def window(m, x, axes="hw", dilated=True):
    """A kernel's sizes, and the options that go with it."""
    options, sizes = {"padding": m.pick(["SAME", "VALID"])}, []
    for axis, extent in zip(axes, x.shape[1:], strict=False):
        gap = m.between(1, 2) if dilated else 1
        sizes.append(m.between(1, 3 if options["padding"] == "SAME" else (extent - 1) // gap + 1))
        options[f"stride_{axis}"] = m.between(1, 3)
        options |= {f"dilation_{axis}_factor": gap} if dilated else {}
    return sizes, options | {"fused_activation_function": m.pick(ACTIVATIONS)}


@operator("CONV_2D", FLOAT, (4, 4))
def _(m, kind, x):
    (sizes, options), groups = window(m, x), m.pick([1, 1, x.shape[3]])
    units = groups * m.pick([1, 3, 17])
    weights = m.values((units, *sizes, x.shape[3] // groups))
    return m.apply(kind, x, weights, m.values(units), **options)


@operator("DEPTHWISE_CONV_2D", FLOAT, (4, 4))
def _(m, kind, x):
    (sizes, options), multiplier = window(m, x), m.between(1, 3)
    units = multiplier * x.shape[3]
    weights = m.values((1, *sizes, units))
    return m.apply(kind, x, weights, m.values(units), depth_multiplier=multiplier, **options)


@operator("CONV_3D", FLOAT, (5, 5))
def _(m, kind, x):
    sizes, options = window(m, x, "dhw")
    return m.apply(kind, x, m.values((*sizes, x.shape[4], 3)), m.values(3), **options)


@operator("TRANSPOSE_CONV", FLOAT, (4, 4))
@operator("CONV_3D_TRANSPOSE", FLOAT, (5, 5))
def _(m, kind, x):
    axes = "dhw"[5 - x.rank :]
    options, sizes, image = {"padding": m.pick(["SAME", "VALID"])}, [], []
    for axis, extent in zip(axes, x.shape[1:], strict=False):
        stride = options[f"stride_{axis}"] = m.between(1, 3)
        sizes.append(m.between(1, 4))
        least = (extent - 1) * stride + (1 if options["padding"] == "SAME" else sizes[-1])
        image.append(least + m.between(0, stride - 1))
    weights = m.values((3, *sizes, x.shape[-1]) if x.rank == 4 else (*sizes, 3, x.shape[-1]))
    options["fused_activation_function"] = m.pick(ACTIVATIONS)
    return m.apply(kind, [x.shape[0], *image, 3], weights, x, m.values(3), **options)


@operator("AVERAGE_POOL_2D MAX_POOL_2D", QUANTIZED, (4, 4))
@operator("L2_POOL_2D", FLOAT, (4, 4))
def _(m, kind, x):
    (height, width), options = window(m, x, dilated=False)
    return m.apply(kind, x, filter_height=height, filter_width=width, **options)


@operator("FULLY_CONNECTED", FLOAT, (1, 5))
def _(m, kind, x):
    units, keep = m.pick([1, 7, 19]), m.flag()
    weights = m.pick([m.values, m.fresh])((units, x.shape[-1] if keep else math.prod(x.shape[1:])))
    return m.apply(kind, x, weights, m.pick([None, m.values(units)]), keep_num_dims=keep)


@operator("BATCH_MATMUL", FLOAT, (2, 5))
def _(m, kind, x):
    adj_x, adj_y = m.flag(), m.flag()
    matrix = (x.shape[-1 - adj_x], m.pick([1, 4, 9]))[:: -1 if adj_y else 1]
    return m.apply(kind, x, m.fresh(m.partner(x)[:-2] + matrix), adj_x=adj_x, adj_y=adj_y)


@operator("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", QUANTIZED, (4, 4))
def _(m, kind, x):
    mode = m.pick([{}, {"align_corners": True}, {"half_pixel_centers": True}])
    return m.apply(kind, x, [m.between(1, 9), m.between(1, 9)], **mode)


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

"""Random uses of the operators that compute."""

import math

import numpy as np

from support.tflite_operators.model import (
    ACTIVATIONS,
    ANY,
    FLOAT,
    INTEGER,
    QUANTIZED,
    Operand,
    operator,
)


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

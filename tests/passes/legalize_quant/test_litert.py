"""Both backends against LiteRT's reference kernels, bit for bit."""

import numpy as np
import pytest

import nncompiler as nnc
from support.quantized_models import CASES, EVERY, SEEDS, chain, single_operator
from support.tflite_builder import BACKENDS, ModelBuilder, assert_matches_litert

KERNELS = [(name, dtype) for name, (_, dtypes) in CASES.items() for dtype in dtypes]


@pytest.mark.parametrize(("name", "dtype"), KERNELS)
def test_operator(name, dtype, tmp_path):
    for seed in SEEDS:
        draft = single_operator(name, dtype, seed)
        # Generating code is the slow part, so only every third draft goes through the JIT.
        backends = BACKENDS if seed % 3 == 0 else ["reference"]
        path = draft.model.save(tmp_path)
        assert_matches_litert(path, draft.arrays, backends=backends, tolerance=0, cache=False)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("dtype", EVERY)
def test_chain(dtype, seed, tmp_path):
    draft = chain(dtype, seed)
    assert_matches_litert(draft.model.save(tmp_path), draft.arrays)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("kind", ["CONV_2D", "FULLY_CONNECTED"])
def test_largest_products_do_not_saturate_in_pairs(kind, dtype, tmp_path):
    m, limits = ModelBuilder(), np.iinfo(dtype)
    x = m.input([1, 2, 2, 64], dtype, scale=1.0, zero_point=limits.min)
    shape = (16, 1, 1, 64) if kind == "CONV_2D" else (16, 64)
    weights = m.constant(np.full(shape, limits.max, dtype), scale=1.0)
    bias = m.constant(np.zeros(16, np.int32), scale=1.0)
    options = {"stride_h": 1, "stride_w": 1} if kind == "CONV_2D" else {}
    y = m.op(kind, [x, weights, bias], m.tensor(dtype, scale=20000.0), **options)
    assert_matches_litert(m.save(tmp_path, y), [np.full((1, 2, 2, 64), limits.max, dtype)])


@pytest.mark.parametrize("backend", BACKENDS)
def test_small_quotients_are_rounded_where_litert_shifts_too_far(backend, tmp_path):
    m = ModelBuilder()
    operands = [m.input(shape, "int8", scale=1.0) for shape in ([41, 1], [127])]
    path = m.save(tmp_path, m.op("DIV", operands, m.tensor("int8", scale=0.3)))
    a, b = np.arange(-20, 21, dtype=np.int8)[:, None], np.arange(1, 128, dtype=np.int8)
    assert np.abs(nnc.compile(path, backend=backend)(a, b) - a / b / 0.3).max() < 0.51


@pytest.mark.parametrize("backend", BACKENDS)
def test_softmax_of_a_long_flat_row_where_litert_aborts(backend, tmp_path):
    m = ModelBuilder()
    result = m.tensor("int8", scale=1 / 256, zero_point=-128)
    path = m.save(tmp_path, m.op("SOFTMAX", [m.input([2000], "int8", scale=0.1)], result, beta=1))
    assert (nnc.compile(path, backend=backend)(np.zeros(2000, np.int8)) == -128).all()

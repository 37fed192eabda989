"""The passes that change or check a quantized model, from the file to the call."""

import warnings

import numpy as np
import pytest

import nncompiler as nnc
from nncompiler.ir import Quantization, TensorType
from support.tflite_builder import ModelBuilder, run_litert

STORED = np.array([[0, 7, 130, 255]], np.uint8)
REAL = (STORED.astype(np.float32) - 120) / 32


def softmax_model(folder, batch=1):
    m = ModelBuilder()
    x = m.input([batch, 4], "uint8", scale=1 / 32, zero_point=120)
    return m.save(folder, m.op("SOFTMAX", [x], m.tensor("uint8", scale=1 / 256), beta=1.0))


@pytest.mark.parametrize("batch", [1, None])
def test_float_inputs_and_outputs(batch, tmp_path):
    path = softmax_model(tmp_path, batch)
    model = nnc.compile(path, passes="float-inputs,float-outputs,default")
    for rows in (1, batch or 3):
        (want,) = run_litert(path, [STORED.repeat(rows, 0)])
        np.testing.assert_array_equal(model(REAL.repeat(rows, 0)), want / 256)
    with pytest.raises(nnc.Error, match="must be float32, not uint8"):
        model(STORED)


def test_interface_is_reported_while_shapes_are_open():
    graph = nnc.Graph()
    stored = TensorType(STORED.dtype, (None, 4), Quantization((1 / 32,), (120,)))
    graph.add_output(graph.add_input(stored, "x"), "y")
    model = nnc.compile(graph, passes="float-inputs,uint8-to-int8,default")
    assert (model.inputs[0].dtype, model.outputs[0].dtype) == (np.float32, np.int8)
    assert model(REAL).dtype == np.int8


def test_uint8_to_int8(tmp_path):
    path = softmax_model(tmp_path)
    model = nnc.compile(path, passes="uint8-to-int8,default")
    got = model((STORED.astype(int) - 128).astype(np.int8))
    np.testing.assert_array_equal(got.astype(int) + 128, run_litert(path, [STORED])[0])
    assert [spec.quantization.zero_point for spec in (*model.inputs, *model.outputs)] == [-8, -128]


def test_float_softmax(tmp_path):
    model = nnc.compile(softmax_model(tmp_path), passes="float-softmax,default")
    np.testing.assert_allclose(model(STORED), np.exp(REAL) / np.exp(REAL).sum(), rtol=1e-5)
    assert model.outputs[0].quantization is None


def convolution_model(folder, bias_scales):
    m = ModelBuilder()
    x = m.input([1, 2, 2, 1], "int8", scale=0.5)
    weights = m.constant(np.full((3, 1, 1, 1), 3, np.int8), scale=[0.1, 0.2, 0])
    bias = m.constant(np.int32([50, 60, 70]), scale=bias_scales)
    y = m.tensor("int8", scale=0.25, name="features")
    return m.save(folder, m.op("CONV_2D", [x, weights, bias], y, stride_h=1, stride_w=1))


def test_a_wrong_bias_scale_warns_and_runs_as_in_litert(tmp_path):
    path, x = convolution_model(tmp_path, [0.05, 0.3, 0]), np.full((1, 2, 2, 1), 9, np.int8)
    with pytest.warns(UserWarning, match="conv 'features': the bias scale of channel 1 is 0.3,"):
        model = nnc.compile(path)
    np.testing.assert_array_equal(model(x), run_litert(path, [x])[0])


def test_right_bias_scales_pass_even_without_tolerance(tmp_path):
    graph = nnc.import_model(convolution_model(tmp_path, [0.05, 0.1, 0]))
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        nnc.Pipeline.parse("check-bias-scales{tolerance=0}").run(graph)
    assert not given


def test_a_negative_tolerance_is_refused():
    with pytest.raises(nnc.Error, match="tolerance must be 0 or more"):
        nnc.Pipeline.parse("check-bias-scales{tolerance=-1}")

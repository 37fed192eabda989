"""What the files in docs/passes.md do, beyond the commands that test_manual.py runs."""

import numpy as np
import pytest

import nncompiler as nnc
from nncompiler.ir.parser import parse_graph
from nncompiler.plugins import load_plugin
from support.filecheck import assert_same_results, run_ir_test
from support.manual import ROOT, blocks_of
from support.plugins import plugin_fixture  # noqa: F401
from support.tflite_builder import ModelBuilder

EXAMPLE = ROOT / "examples" / "custom_pass.py"
FILES = {block.file_name: block.code for block in blocks_of("docs/passes.md") if block.file_name}


@pytest.fixture(autouse=True)
def folder(plugin, tmp_path, monkeypatch):
    for name, code in FILES.items():
        plugin(code, name)
    monkeypatch.chdir(tmp_path)


def test_the_ir_test_passes_and_can_fail(capsys, tmp_path):
    path = tmp_path / "squares.nnir"
    run_ir_test(path, capsys, tmp_path)
    path.write_text(FILES[path.name] + "// CHECK: tanh\n")
    with pytest.raises(AssertionError, match="CHECK lines do not match"):
        run_ir_test(path, capsys, tmp_path)
    before = FILES[path.name]
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_same_results(parse_graph(before), parse_graph(before.replace("2.0", "4.0")))


def test_the_importer_rules_convert_their_operators(tmp_path):
    load_plugin("my_rules.py")
    m = ModelBuilder()
    lite = m.save(tmp_path, m.op("ScaledTanh", [m.input([3])], custom={"scale": 2.0}))
    frozen = tmp_path / "model.pbtxt"
    frozen.write_text("""
        node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
        node { name: "y" op: "ScaledTanh" input: "x" attr { key: "scale" value { f: 2 } } }""")
    x = np.array([-1, 0.5, 2], np.float32)
    for path in (lite, frozen):
        np.testing.assert_allclose(nnc.compile(path, backend="reference")(x), 2 * np.tanh(x), 1e-6)


@pytest.mark.parametrize(
    ("divisor", "dtype", "op"),
    [("[3, -7]", "f32", "mul"), ("[3, 1e-40]", "f32", "div"), ("[3, -7]", "i32", "div")],
)
def test_the_example_pass(divisor, dtype, op):
    assert len(EXAMPLE.read_text().splitlines()) < 30
    load_plugin(EXAMPLE)
    type_ = f"tensor<2x{dtype}>"
    text = (
        f"graph @f(%x: {type_}) {{ %c = constant {divisor} : {type_} %y = div(%x, %c) return %y }}"
    )
    nnc.Pipeline.parse("example").run(graph := parse_graph(text))
    assert graph.outputs[0].node.op.op_name == op
    assert_same_results(parse_graph(text), graph)

"""Runs docs/passes.md: a block that starts with a file name is saved, and the others are run."""

import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

import nncompiler as nnc
from nncompiler.cli import main
from nncompiler.ir.parser import parse_graph
from nncompiler.plugins import load_plugin
from support.filecheck import assert_same_results, run_ir_test
from support.plugins import plugin_fixture  # noqa: F401
from support.tflite_builder import ModelBuilder

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples" / "custom_pass.py"
TUTORIAL = (ROOT / "docs" / "passes.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", TUTORIAL, re.MULTILINE | re.DOTALL)
FILES = {m[1]: code for _, code in BLOCKS if (m := re.match(r"(?:#|//) (\w+\.\w+)\n", code))}
SCRIPTS = [code for kind, code in BLOCKS if kind == "python" and code not in FILES.values()]
SESSIONS = [
    session.split("\n", 1)
    for kind, code in BLOCKS
    if kind == "console"
    for session in re.split(r"^\$ nnc ", code, flags=re.MULTILINE)[1:]
]


@pytest.fixture(autouse=True)
def folder(plugin, tmp_path, monkeypatch):
    for name, code in FILES.items():
        plugin(code, name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in FILES:
        sys.modules.pop(name.removesuffix(".py"), None)


@pytest.mark.parametrize(("command", "shown"), SESSIONS, ids=[command for command, _ in SESSIONS])
def test_command_prints_what_is_shown(command, shown, capsys):
    status = main(shlex.split(command))
    out, err = capsys.readouterr()
    assert status == ("FAILED" in shown), err + out
    expected = ".*".join(map(re.escape, re.split(r"\.\.\.\n?", shown)))
    assert re.fullmatch(expected, err + out, re.DOTALL), err + out


def test_scripts_run(capsys):
    for script in SCRIPTS:
        exec(script, {})
    assert "squares 1 " in capsys.readouterr().out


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

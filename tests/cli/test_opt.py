import re
import sys

import numpy as np
import pytest

import nncompiler as nnc
from nncompiler.cli import main
from support.plugins import plugin_fixture  # noqa: F401

WEIGHTS = list(range(100))


@pytest.fixture
def model(plugin):
    return plugin(
        f"""graph @f(%x: tensor<100xf32>) {{
          %w = constant {WEIGHTS} : tensor<100xf32>
          %dead = exp(%x)
          %y = add(%x, %w)
          return %y
        }}""",
        "model.nnir",
    )


def opt(capsys, *arguments, status=0):
    assert main(["opt", *arguments]) == status
    return capsys.readouterr()


def test_constants_are_elided_on_a_terminal_only(model, capsys, monkeypatch, tmp_path):
    piped = opt(capsys, model, "-p", "dce").out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "constant ... :" in opt(capsys, model, "-p", "dce").out
    saved = tmp_path / "saved.nnir"
    assert opt(capsys, model, "-p", "dce", "-o", str(saved)).out == ""
    assert saved.read_text() == piped
    result = nnc.compile(saved, backend="reference")(np.zeros(100, np.float32))
    np.testing.assert_array_equal(result, WEIGHTS)


def test_only_changed_ir_is_printed_after_passes(model, capsys):
    err = opt(capsys, model, "-p", "cse,dce,dce", "--print-after-all").err
    assert re.findall("// after (.*)", err) == ["dce"]


def test_times_come_with_rewrite_counts(model, capsys):
    err = opt(capsys, model, "-p", "dce,dce", "--time-passes").err
    assert re.findall(r"dce +[\d.]+ +(\d+) +(\d+)", err) == [("1", "2"), ("0", "2")]


def test_passes_are_listed_with_their_options(plugin, capsys):
    code = 'import nncompiler\nclass Mine(nncompiler.Pass):\n  "Does much."\n  max_size: int = 3'
    out = opt(capsys, "--list-passes", "--plugin", plugin(code)).out
    assert re.search(r"^mine +Does much\.\n +\{max-size=3\}$", out, re.MULTILINE)
    assert re.search(r"^dce +\w", out, re.MULTILINE)


def test_a_model_is_needed_to_run_passes(capsys):
    assert "give a model" in opt(capsys, "-p", "dce", status=2).err


def test_a_syntax_error_names_file_line_and_column(plugin, capsys, tmp_path):
    path, saved = plugin("graph @f() {\n  return %x\n}", "bad.nnir"), tmp_path / "saved.nnir"
    err = opt(capsys, path, "-o", str(saved), status=1).err
    assert err == f"error: {path}: line 2, column 10: %x is not defined above, in this graph\n"
    assert not saved.exists()

"""Runs `nnc` in this process."""

from pathlib import Path

import pytest

from nncompiler.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"
SINE, DIGITS = EXAMPLES / "sine.tflite", EXAMPLES / "digits_int8.tflite"

HOSTILE_NAME = "[bold]\x1b[2J<script>alert(1)</script>\"'&{{7*7}}"


@pytest.fixture(name="nnc")
def nnc_fixture(capsys, tmp_path, monkeypatch):
    """A function that runs a command in `tmp_path`, checks its status and returns its output."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        returned = main([str(argument) for argument in arguments])
        output = capsys.readouterr()
        assert returned == status, output.err
        return output

    return run

from pathlib import Path

import pytest

from support.filecheck import run_ir_test

HERE = Path(__file__).parent
FILES = sorted(path.relative_to(HERE).as_posix() for path in HERE.rglob("*.nnir"))


@pytest.mark.parametrize("name", FILES)
def test_ir_file(name, capsys, tmp_path):
    run_ir_test(HERE / name, capsys, tmp_path)

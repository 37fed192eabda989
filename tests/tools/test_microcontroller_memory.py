import runpy
from pathlib import Path

import pytest

from support.corpus import CORPUS, needs_corpus

pytest.importorskip("tflite_micro", reason="tflite-micro has no wheel for this platform")

TOOL = runpy.run_path(Path(__file__).parents[2] / "tools" / "microcontroller_memory.py")


@needs_corpus
@pytest.mark.parametrize("name", TOOL["MODELS"])
def test_a_bundle_fits_where_tflite_micro_does(name):
    memory = TOOL["measure"](CORPUS / "mlperf-tiny" / name / "model.tflite")
    assert memory.arena <= memory.tflite_micro_arena
    assert memory.object_file < memory.tflite_file + 40_000

"""Damaged files either work or raise an `Error`. `tools/fuzz_files.py` is the long run."""

import os
import signal

import pytest

import nncompiler as nnc
from support.bad_files.seeds import FORMATS, make_seeds
from support.bad_files.trials import run_trials
from support.runtime_models import on_linux

pytestmark = [on_linux, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    return make_seeds(tmp_path_factory.mktemp("seeds"))


@pytest.mark.parametrize("format_", FORMATS)
def test_mutants(seeds, format_, tmp_path):
    outcomes = list(run_trials(seeds, [(format_, n) for n in range(30)], tmp_path / "case"))
    assert [outcome for outcome in outcomes if outcome.verdict == "FAULT"] == []
    assert any(outcome.verdict == "refused" for outcome in outcomes)


@pytest.mark.parametrize(
    "fault",
    [lambda _: os.kill(os.getpid(), signal.SIGKILL), lambda _: [][0]],
    ids=["crash", "raise"],
)
def test_a_fault_would_be_reported(seeds, fault, tmp_path, monkeypatch):
    monkeypatch.setattr(nnc, "load", fault)
    outcomes = run_trials(seeds, [("nnc", 0), ("nnc", 1)], tmp_path / "case")
    assert [outcome.verdict for outcome in outcomes] == ["FAULT"] * 2

"""Passes, and pipelines of them."""

from nncompiler.pipeline.definition import PASSES, Pass, function_pass, known_passes, pattern_pass
from nncompiler.pipeline.manager import (
    DEFAULT_PIPELINE,
    MINIMAL_PIPELINE,
    Hook,
    PassRun,
    Pipeline,
)

__all__ = [
    "DEFAULT_PIPELINE",
    "MINIMAL_PIPELINE",
    "PASSES",
    "Hook",
    "Pass",
    "PassRun",
    "Pipeline",
    "function_pass",
    "known_passes",
    "pattern_pass",
]

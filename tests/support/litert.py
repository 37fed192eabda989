"""LiteRT, the main oracle. Where it has no wheel, importing this skips the test or its module."""

import pytest

_REASON = "ai-edge-litert has no wheel for this Python or platform"

schema = pytest.importorskip("ai_edge_litert.schema_py_generated", reason=_REASON)
_interpreter = pytest.importorskip("ai_edge_litert.interpreter", reason=_REASON)
Interpreter, OpResolverType = _interpreter.Interpreter, _interpreter.OpResolverType

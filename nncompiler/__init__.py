"""Compile TFLite, TensorFlow and TensorFlow.js models to fast native CPU code."""

from pkgutil import extend_path

# In a checkout, `passes` and `backends` are found in the installed copy of this package.
__path__ = extend_path(__path__, __name__)

from nncompiler import ops
from nncompiler.api import compile, import_model, load
from nncompiler.errors import Error
from nncompiler.ir import Graph
from nncompiler.pipeline import Pass, Pipeline, function_pass, pattern_pass
from nncompiler.rewriter import Rewriter, apply_patterns, pattern
from nncompiler.runtime.executable import TensorSpec
from nncompiler.runtime.model import Model

__all__ = [
    "Error",
    "Graph",
    "Model",
    "Pass",
    "Pipeline",
    "Rewriter",
    "TensorSpec",
    "apply_patterns",
    "compile",
    "function_pass",
    "import_model",
    "load",
    "ops",
    "pattern",
    "pattern_pass",
]

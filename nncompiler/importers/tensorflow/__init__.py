"""TensorFlow graphs, whichever file they come from.

A reader fills in the records and hands them to `TensorFlowSource`. A plugin adds an op with
`@converts`.
"""

from nncompiler.importers.tensorflow import rules  # noqa: F401  (fills the table)
from nncompiler.importers.tensorflow.records import FunctionDef, GraphDef, NodeDef, SignatureDef
from nncompiler.importers.tensorflow.source import TensorFlowSource
from nncompiler.importers.tensorflow.table import converts

__all__ = ["FunctionDef", "GraphDef", "NodeDef", "SignatureDef", "TensorFlowSource", "converts"]

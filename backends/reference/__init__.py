"""The reference backend: each op's NumPy evaluation, one after another."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np

from nncompiler.backend import Backend, CodegenOptions
from nncompiler.ir import Array, Graph
from nncompiler.ir.interpreter import Interpreter
from nncompiler.pipeline import MINIMAL_PIPELINE
from nncompiler.runtime.executable import Executable, Signature


class ReferenceExecutable(Executable):
    def __init__(self, graph: Graph) -> None:
        self.signature = Signature.of(graph)
        self._interpreter = Interpreter(graph)
        self._initial_state = self._state = list(graph.state)
        self._state_lock = threading.Lock() if graph.state else nullcontext()

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        count = len(self.signature.outputs)
        with self._state_lock:
            # A result may be a view of an input or a constant.
            results = [np.array(r, order="C") for r in self._interpreter(*inputs, *self._state)]
            self._state = results[count:]
        return results[:count]

    def reset(self) -> None:
        with self._state_lock:
            self._state = self._initial_state


class ReferenceBackend(Backend, name="reference"):
    # No optimising passes, so that it stays a check on them.
    default_pipeline = MINIMAL_PIPELINE

    def compile(self, graph: Graph, options: CodegenOptions) -> Executable:
        return ReferenceExecutable(graph)

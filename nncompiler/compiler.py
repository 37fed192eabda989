"""From an opened model to an executable: build the graph, run the passes, call the backend."""

from dataclasses import dataclass

from nncompiler.backend import Backend, CodegenOptions, check_lowered
from nncompiler.errors import Error, located
from nncompiler.importers.source import InputShapes, Source
from nncompiler.ir import Graph
from nncompiler.ir.types import format_shape
from nncompiler.pipeline import Pipeline
from nncompiler.runtime.executable import Executable, TensorSpec


@dataclass(frozen=True)
class Compiler:
    """Everything about a compilation except the input shapes."""

    label: str
    """The model's path, for messages."""
    source: Source
    pipeline: Pipeline
    backend: Backend
    options: CodegenOptions

    def open_inputs(self, shapes: InputShapes) -> list[TensorSpec]:
        return [
            spec
            for spec in self.source.inputs()
            if spec.name not in shapes and (spec.shape is None or None in spec.shape)
        ]

    def lower(self, shapes: InputShapes) -> Graph:
        """The graph as the backend gets it."""
        with located(self.label):
            for spec in self.open_inputs(shapes):
                example = ",".join(str(size or 1) for size in spec.shape or (1, 224, 224, 3))
                raise Error(
                    f"input {spec.name!r} has shape {format_shape(spec.shape)}\n"
                    f"  give its shape with --input-shape {spec.name}={example}"
                )
            graph = self.source.build(shapes)
            self.pipeline.run(graph)
            check_lowered(graph)
        return graph

    def compile(self, shapes: InputShapes) -> Executable:
        graph = self.lower(shapes)
        with located(self.label):
            return self.backend.compile(graph, self.options)

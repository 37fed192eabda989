"""Finds the first pass or layer at which a model's results go wrong."""

from collections.abc import Collection, Iterator, Sequence

from nncompiler.backend import check_lowered
from nncompiler.compiler import Compiler
from nncompiler.errors import Error
from nncompiler.importers.source import InputShapes
from nncompiler.ir import Array, Graph, TensorType
from nncompiler.pipeline import Pipeline
from nncompiler.verify.compare import Finding, Samples, on_reference
from nncompiler.verify.kernels import KernelChecker
from nncompiler.verify.passes import PassChecker
from nncompiler.verify.samples import sample_inputs


def imported_graph(compiler: Compiler, shapes: InputShapes) -> Graph:
    if compiler.open_inputs(shapes):
        compiler.lower(shapes)  # Raises the error that says how to give the shapes.
    return compiler.source.build(shapes)


def random_samples(graph: Graph, count: int, seed: int) -> Samples:
    executable = on_reference(graph)
    types = [TensorType(s.dtype, s.shape, s.quantization) for s in executable.signature.inputs]

    def first_call(inputs: Sequence[Array]) -> list[Array]:
        executable.reset()
        return executable.run(inputs)

    return [sample_inputs(types, first_call, seed + index) for index in range(count)]


def check_compilation(
    compiler: Compiler,
    graph: Graph,
    samples: Samples,
    tolerance: float,
    intended: Collection[str] = (),
) -> Iterator[Finding]:
    """Check the passes on `graph`, which they edit, and then the backend.

    `intended` names passes whose changes to the results were asked for.
    """
    checker = PassChecker(graph, samples, tolerance, intended)
    yield (finding := checker.check(compiler.pipeline))
    if finding.passed and not _is_lowered(graph):
        # So that `-p mine` is enough to try one pass.
        finding = checker.check(Pipeline.parse(compiler.backend.default_pipeline))
        yield Finding("passes added for the backend", finding.passed, finding.text)
    if finding.passed and compiler.backend.name != "reference":
        check_lowered(graph)
        backend, options = compiler.backend, compiler.options
        yield KernelChecker(graph, backend, options, checker.samples, tolerance).check()


def _is_lowered(graph: Graph) -> bool:
    try:
        check_lowered(graph)
    except Error:
        return False
    return True

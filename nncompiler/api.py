"""The functions at the top of the package."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nncompiler.backend import CodegenOptions, find_backend
from nncompiler.compiler import Compiler
from nncompiler.errors import located
from nncompiler.files import PathLike
from nncompiler.importers import open_model
from nncompiler.importers.source import ImportOptions, InputShapes, accepting, choose_shapes
from nncompiler.ir import Graph
from nncompiler.pipeline import Pipeline
from nncompiler.runtime.model import Model
from nncompiler.runtime.native import load_executable


def import_model(
    path: PathLike,
    *,
    format: str | None = None,
    input_shapes: InputShapes | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    signature: str | None = None,
    sample_rate: int | None = None,
    info: PathLike | None = None,
    custom_ops: PathLike | None = None,
) -> Graph:
    """Read a model into the IR. The keywords are those of `compile`."""
    options = import_options(inputs, outputs, signature, sample_rate, info, custom_ops)
    source = open_model(path, format, options)
    with located(path):
        source = accepting(source, input_shapes or ())
        return source.build(choose_shapes(source, input_shapes))


def compile(
    model: PathLike | Graph,
    *,
    backend: str = "llvm",
    target: str | None = None,
    cpu: str | None = None,
    features: str | None = None,
    threads: int = 1,
    passes: str | Pipeline | None = None,
    cache: bool = True,
    format: str | None = None,
    input_shapes: InputShapes | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    signature: str | None = None,
    sample_rate: int | None = None,
    info: PathLike | None = None,
    custom_ops: PathLike | None = None,
) -> Model:
    """Compile a model file or a graph. With open input shapes, that waits for the first call."""
    options = import_options(inputs, outputs, signature, sample_rate, info, custom_ops)
    codegen = CodegenOptions(target, cpu, features, threads=threads)
    compiler = make_compiler(model, format, options, backend, passes, codegen, cache)
    with located(compiler.label):
        compiler = replace(compiler, source=accepting(compiler.source, input_shapes or ()))
        shapes = choose_shapes(compiler.source, input_shapes)
    executable = None if compiler.open_inputs(shapes) else compiler.compile(shapes)
    return Model(executable, compiler, shapes)


def load(path: PathLike) -> Model:
    """Open a `.nnc` file. It holds native code: trust it as you would a shared library."""
    return Model(load_executable(path))


def import_options(
    inputs: Sequence[str] | None,
    outputs: Sequence[str] | None,
    signature: str | None,
    sample_rate: int | None,
    info: PathLike | None,
    custom_ops: PathLike | None,
) -> ImportOptions:
    def names(given: Sequence[str] | None) -> tuple[str, ...] | None:
        return None if given is None else (given,) if isinstance(given, str) else tuple(given)

    paths = [None if path is None else Path(path) for path in (info, custom_ops)]
    return ImportOptions(names(inputs), names(outputs), signature, sample_rate, *paths)


def make_compiler(
    model: PathLike | Graph,
    format_: str | None,
    options: ImportOptions,
    backend_name: str,
    passes: str | Pipeline | None,
    codegen: CodegenOptions,
    cache: bool,
) -> Compiler:
    backend = find_backend(backend_name)
    passes = backend.default_pipeline if passes is None else passes
    pipeline = Pipeline.parse(passes) if isinstance(passes, str) else passes
    label = "" if isinstance(model, Graph) else str(model)
    source = open_model(model, format_, options)
    settings = repr((type(source), options)) if cache else None
    return Compiler(label, source, pipeline, backend, codegen, settings)

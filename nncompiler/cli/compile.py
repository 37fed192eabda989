"""`nnc compile`."""

import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from nncompiler.cli.console import say, working
from nncompiler.cli.options import BackendOptions, ModelOptions, value_option
from nncompiler.compiler import Compiler
from nncompiler.errors import Error, located
from nncompiler.files import atomic_write
from nncompiler.importers.source import InputShapes
from nncompiler.report.text import format_bytes, format_seconds


class Emit(StrEnum):
    NNC = "nnc"
    LLVM = "llvm"
    ASM = "asm"


def compile(
    model: ModelOptions,
    backend: BackendOptions,
    out: Annotated[
        Path | None,
        value_option("-o", metavar="OUT", help="Default: <model>.nnc here, or stdout for code."),
    ] = None,
    emit: Annotated[Emit, typer.Option(help="A file to run, or the code to read.")] = Emit.NNC,
    target: Annotated[
        str | None,
        value_option("--target", metavar="NAME", help="Such as x86_64. Default: this machine."),
    ] = None,
    cpu: Annotated[
        str | None,
        value_option(
            "--cpu", metavar="NAME", help="Default: this machine's, or another target's baseline."
        ),
    ] = None,
    features: Annotated[
        str | None,
        value_option("--features", metavar="+A,-B", help="CPU features to add or take away."),
    ] = None,
) -> None:
    """Compile a model to native code."""
    start = time.perf_counter()
    if out and out.resolve() == model.path.resolve():
        raise typer.BadParameter("this would overwrite the model", param_hint="-o")
    compiler = backend.compiler(model, target=target, cpu=cpu, features=features)
    shapes = model.shapes(compiler.source)
    if emit is Emit.NNC:
        _write_nnc(compiler, shapes, out or Path(f"{model.path.absolute().stem}.nnc"), start)
    else:
        _write_code(compiler, shapes, emit, out)


def _write_nnc(compiler: Compiler, shapes: InputShapes, out: Path, start: float) -> None:
    with working(f"compiling {compiler.label}"):
        executable = compiler.compile(shapes)
    executable.save(out)
    facts = {}
    if artifact := getattr(executable, "artifact", None):
        facts = {
            "target": f"{artifact.triple}, {artifact.cpu}",
            "kernels": len(artifact.steps),
            "arena": format_bytes(artifact.arena_bytes),
            "weights": format_bytes(len(artifact.weights)),
        }
    say(f"wrote {out}")
    for name, value in (facts | {"time": format_seconds(time.perf_counter() - start)}).items():
        say(f"  {name:8} {value}")


def _write_code(compiler: Compiler, shapes: InputShapes, emit: Emit, out: Path | None) -> None:
    if not hasattr(compiler.backend, "show"):
        raise Error(f"the {compiler.backend.name} backend generates no code to show")
    with working(f"compiling {compiler.label}"), located(compiler.label):
        text = compiler.backend.show(compiler.lower(shapes), compiler.options, emit.value)
    if out is None:
        say(text.expandtabs().rstrip())
    else:
        with atomic_write(out) as file:
            file.write(text.encode())

"""The LLVM backend: fused, shape-specialised vector kernels behind one native entry point."""

from nncompiler.backend import Backend, CodegenOptions
from nncompiler.ir import Graph
from nncompiler.runtime.artifact import Artifact
from nncompiler.runtime.executable import Signature
from nncompiler.runtime.native import NativeExecutable

from .architectures import choose_target
from .custom import kernel
from .machine import generate
from .planner import plan_graph
from .program import Program
from .target import Target

__all__ = ["kernel"]


def build_program(graph: Graph, target: Target, options: CodegenOptions) -> Program:
    program = Program(plan_graph(graph, target), target, options)
    program.add_python_entry(len(graph.inputs) + len(graph.outputs) - 2 * len(graph.state))
    return program


def compile_for(graph: Graph, target: Target, options: CodegenOptions) -> NativeExecutable:
    program = build_program(graph, target, options)
    artifact = Artifact(
        signature=Signature.of(graph),
        triple=target.triple,
        cpu=target.cpu,
        features=tuple(sorted(target.features)),
        threads=options.threads,
        arena_bytes=program.arena_bytes,
        started_flag=program.plan.started.offset if program.plan.started else None,
        steps=tuple(program.steps),
        buffers=program.buffers,
        code=generate(str(program.module), target, "object"),
        weights=program.weights,
    )
    clock = program.clock.offset if options.profile else None
    return NativeExecutable(artifact, program.python_steps, clock)


class LlvmBackend(Backend, name="llvm"):
    def compile(self, graph: Graph, options: CodegenOptions) -> NativeExecutable:
        return compile_for(graph, choose_target(options), options)

    def show(self, graph: Graph, options: CodegenOptions, form: str) -> str:
        """The code as text: `form` is "llvm" or "asm"."""
        target = choose_target(options)
        text = str(build_program(graph, target, options).module)
        return text if form == "llvm" else str(generate(text, target, "assembly"))

    def cache_key(self, options: CodegenOptions) -> str | None:
        target = choose_target(options)
        return (
            None if options.profile else f"{target.triple} {target.cpu} {sorted(target.features)}"
        )

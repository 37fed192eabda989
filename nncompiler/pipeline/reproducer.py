"""Reports a pass that failed, with a file on which it fails again."""

import shlex
import tempfile
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from nncompiler.errors import Error
from nncompiler.files import atomic_write
from nncompiler.ir import Graph
from nncompiler.ir.printer import print_graph
from nncompiler.ir.verifier import verify_graph
from nncompiler.pipeline.definition import Pass
from nncompiler.plugins import loaded_files


@dataclass
class Reproducer:
    """A copy of a graph, and the passes that have run on the original since."""

    graph: Graph
    passes: list[Pass] = field(default_factory=list)

    def blame(self, problem: str) -> Error:
        """The error for a problem with the latest pass."""
        try:
            verify_graph(self.graph)
        except Error as error:
            return Error(f"the graph was invalid before pass {self.passes[0].name!r}: {error}")
        try:
            advice = f"reproduce it with: {self._write()}"
        except Error as error:
            advice = f"no reproducer was written: {error}"
        return Error(f"pass {self.passes[-1].name!r} {problem}\n  {advice}")

    def _write(self) -> str:
        path = Path(
            tempfile.gettempdir(), f"nnc-{self.passes[-1].name}-{uuid.uuid4().hex[:8]}.nnir"
        )
        plugins = [word for file in loaded_files() for word in ("--plugin", str(file))]
        options = shlex.join(["-p", ",".join(map(str, self.passes)), *plugins, "--verify-each"])
        comment = "".join(f"// {line}\n" for line in f"RUN: nnc opt %s {options}".splitlines())
        with atomic_write(path) as file:
            file.write((comment + print_graph(self.graph)).encode(errors="backslashreplace"))
        return f"nnc opt {shlex.quote(str(path))} {options}"

"""Runs the graph after every pass, and names the first pass that changes its results."""

from collections.abc import Collection

import numpy as np

from nncompiler.errors import Error
from nncompiler.ir import Array, Graph
from nncompiler.ir.types import dtype_range
from nncompiler.pipeline import PassRun, Pipeline
from nncompiler.runtime.executable import Signature, TensorSpec
from nncompiler.verify.compare import Finding, Samples, on_reference, output_difference, run_all


class _ChangedError(Exception):
    """Stops the pipeline at the first wrong pass."""


class PassChecker:
    """Edits `graph`. `samples` follow it through intended changes of interface."""

    def __init__(
        self, graph: Graph, samples: Samples, tolerance: float, intended: Collection[str] = ()
    ) -> None:
        self._graph, self._tolerance, self._intended = graph, tolerance, intended
        self._inputs = Signature.of(graph).inputs
        self._excused: list[str] = []
        self.samples = samples
        self._pipeline = Pipeline()
        self._expected: Samples = []

    def check(self, pipeline: Pipeline) -> Finding:
        self._pipeline, self._excused = pipeline, []
        self._expected = self._results()
        try:
            pipeline.run(self._graph, hooks=[self._after_pass], verify_each=True)
        except _ChangedError as change:
            return Finding("passes", False, str(change))
        text = f"the results stay the same through {pipeline or 'no passes'}"
        if self._excused:
            text += f"\nnot compared, as they change them on purpose: {', '.join(self._excused)}"
        return Finding("passes", True, text)

    def _after_pass(self, run: PassRun) -> None:
        inputs = Signature.of(run.graph).inputs
        if run.step.changes_results or run.step.name in self._intended:
            self._accept(inputs)
            self._excused.append(run.step.name)
        elif problem := self._problem(inputs):
            raise _ChangedError(f"pass {run.step.name!r} changes the results\n{problem}")

    def _problem(self, inputs: tuple[TensorSpec, ...]) -> str | None:
        if inputs != self._inputs:
            return "the inputs have changed; if that is meant, set changes_results = True on it"
        try:
            results = self._results()
        except Error as error:
            return f"the graph no longer runs: {error}"
        names = (port.name for port in self._graph.output_ports)
        return output_difference(names, results, self._expected, self._tolerance)

    def _accept(self, inputs: tuple[TensorSpec, ...]) -> None:
        if [spec.shape for spec in inputs] != [spec.shape for spec in self._inputs]:
            raise Error(
                "cannot carry the inputs across a pass that changes their number or shapes\n"
                "  apply it with `nnc opt MODEL -p PASS -o FILE.nnir`, and verify that file"
            )
        self.samples = [
            list(map(_convert, arrays, self._inputs, inputs)) for arrays in self.samples
        ]
        self._inputs = inputs
        self._expected = self._results()

    def _results(self) -> Samples:
        return run_all(on_reference(self._graph, self._pipeline.passes).run, self.samples)


def _convert(array: Array, old: TensorSpec, new: TensorSpec) -> Array:
    """The same real numbers, as the changed input stores them."""
    if old == new:
        return array
    real = array.astype(float)
    if old.quantization and old.dtype.kind != "f":
        real = (real - old.quantization.zero_point) * old.quantization.scale
    if new.quantization and new.dtype.kind != "f":
        real = np.round(real / new.quantization.scale) + new.quantization.zero_point
    return np.asarray(np.clip(real, *dtype_range(new.dtype)), new.dtype)

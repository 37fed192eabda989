"""Time nncompiler beside LiteRT (XNNPACK) and OpenVINO, and regenerate docs/performance.md.

    pip install ai-edge-litert && pip install --no-deps openvino
    uv run tools/make_models.py MODELS
    python tools/benchmark.py CORPUS MODELS [--sections one-thread,memory] [--only mobilenet]

The tables go to stdout. Only a full run, or one with --docs, rewrites the page and its chart.
"""

import argparse
import multiprocessing
import os
import platform
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean, median

import llvmlite.binding as llvm
import numpy as np
from benchmarking.blocks import blocks, compile_unfused
from benchmarking.chart import draw_chart
from benchmarking.peak import measure_peaks
from benchmarking.subjects import (
    EXAMPLES,
    PEERS,
    Call,
    Subject,
    executable_of,
    find_subjects,
    litert_call,
    openvino_core,
    openvino_settings,
)

import nncompiler as nnc
from nncompiler.benchmark import time_interleaved
from nncompiler.report.text import format_bytes, format_seconds

START, END = "<!-- benchmark:start -->", "<!-- benchmark:end -->"
SINE = Subject("sine", "f32", EXAMPLES / "sine.tflite")
BATCH = 32


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if lines[2:] else ""


def ratio(value: float) -> str:
    return f"{value:.2f}x"


class Benchmark:
    """Each section is a method that returns Markdown, or nothing if no chosen model is in it."""

    def __init__(self, subjects: Sequence[Subject], seconds: float) -> None:
        self.subjects, self.seconds = subjects, seconds
        self.chart: dict[str, dict[str, float]] = {}

    @cached_property
    def peaks(self) -> dict[str, float]:
        return measure_peaks()

    def medians(self, calls: Mapping[str, Call]) -> list[float]:
        return [timing.median for timing in time_interleaved(calls, self.seconds).values()]

    def named(self, name: str) -> Subject | None:
        return next((subject for subject in self.subjects if subject.name == name), None)

    def race(self, subject: Subject, threads: int) -> tuple[float, list[str]]:
        """The speed against the faster peer, and the table's row."""
        inputs = subject.sample[0]
        model = nnc.compile(subject.path, threads=threads)
        calls = {"nncompiler": subject.check(partial(model, *inputs))}
        errors = dict.fromkeys(PEERS, "-")
        for peer, make_call in PEERS.items():
            try:
                call = make_call(subject.path, inputs, threads)
                errors[peer], calls[peer] = f"{subject.error_of(call()):.2g}", call
            except (RuntimeError, nnc.Error) as error:
                print(f"{peer} does not run {subject.name}: {error}", file=sys.stderr)
        timings = time_interleaved(calls, self.seconds)
        ours = timings.pop("nncompiler")
        score = min(timing.median for timing in timings.values()) / ours.median
        rate, peak = subject.macs / ours.median, self.peaks.get(subject.suite)
        row = [
            subject.name,
            format_seconds(ours.median),
            *(format_seconds(timings[peer].median) if peer in timings else "-" for peer in PEERS),
            f"**{ratio(score)}**",
            f"{max(timing.spread for timing in (ours, *timings.values())):.0%}",
            f"{rate / 1e9:.1f}",
            f"{rate / peak / threads:.0%}" if peak else "-",
            " / ".join(errors.values()),
        ]
        print(threads, *row, sep="  ", file=sys.stderr)
        return score, row

    def speed(self, threads: int) -> str:
        tables = []
        for suite, unit in (("f32", "relative"), ("int8", "steps")):
            chosen = [s for s in self.subjects if s.suite == suite]
            results = {
                s.name: self.race(s, threads) for s in chosen if threads == 1 or s.is_generated
            }
            if not results:
                continue
            scores = {name.removesuffix(f"_{suite}"): score for name, (score, _) in results.items()}
            mean = ratio(geometric_mean(scores.values()))
            if threads == 1:
                self.chart[f"{suite}: geometric mean {mean}"] = scores
            header = [suite, "nncompiler", *PEERS, "Score", "Spread", "GMAC/s", "Of peak"]
            tables += [
                markdown([*header, f"Peers' error ({unit})"], (row for _, row in results.values())),
                f"Geometric mean **{mean}**, lowest {ratio(min(scores.values()))}.",
            ]
        return "\n\n".join(tables)

    def call_overhead(self) -> str:
        inputs = SINE.sample[0]
        ours = SINE.check(partial(nnc.compile(SINE.path), *inputs))
        times = self.medians({"ours": ours, "peer": litert_call(SINE.path, inputs, 1)})
        header = ["Model", "nncompiler", "LiteRT: set_tensor, invoke, get_tensor"]
        return markdown(header, [[SINE.name, *map(format_seconds, times)]])

    def batching(self) -> str:
        rows = []
        for subject in (s for s in self.subjects if not s.is_generated):
            (one,), (expected, *_), _ = subject.sample
            model, many = nnc.compile(subject.path), np.repeat(one, BATCH, axis=0)
            try:
                batched = nnc.compile(subject.path, input_shapes={model.inputs[0].name: many.shape})
            except nnc.Error:
                continue  # The file fixes the batch size.
            subject.check(lambda: batched(many)[-len(expected) :])  # noqa: B023
            single, whole = self.medians({"1": partial(model, one), "n": partial(batched, many)})
            each = whole / BATCH
            rows.append([subject.name, *map(format_seconds, (single, each)), ratio(each / single)])
        return markdown(["Model", "Batch 1", f"Batch {BATCH}, per sample", "Ratio"], rows)

    def compile_time(self) -> str:
        rows = []
        for subject in filter(None, map(self.named, ("mobilenet_v2_f32", "mobilenet_v2_int8"))):
            rounds = []
            for _ in range(3):
                with tempfile.TemporaryDirectory() as cache:
                    turns = (compile_with_nnc, compile_with_nnc, compile_with_openvino)
                    rounds.append([time_in_new_process(f, subject.path, cache) for f in turns])
            cold, cached, peer = map(median, zip(*rounds, strict=True))
            times = map(format_seconds, (cold, cached, peer))
            rows.append([subject.name, *times, ratio(cold / peer), ratio(cached / peer)])
        header = ["Model", "Cold", "Cached", "OpenVINO", "Cold / OpenVINO", "Cached / OpenVINO"]
        return markdown(header, rows)

    def memory(self) -> str:
        rows = []
        for subject in self.subjects:
            artifact = executable_of(nnc.compile(subject.path)).artifact
            live = max(
                sum(b.size for b in artifact.buffers if b.first_step <= step <= b.last_step)
                for step in range(len(artifact.steps))
            )
            sizes = artifact.arena_bytes, live, len(artifact.weights), subject.path.stat().st_size
            arena, peak, *rest = map(format_bytes, sizes)
            rows.append([subject.name, arena, peak, ratio(artifact.arena_bytes / live), *rest])
        return markdown(["Model", "Arena", "Most live at once", "Ratio", "Weights", "File"], rows)

    def frozen_graph(self) -> str:
        if not (subject := self.named("mobilenet_v2_f32")):
            return ""
        paths = subject.path, subject.path.with_name("mobilenet_v2_frozen.pb")
        calls = {p.name: subject.check(partial(nnc.compile(p), *subject.sample[0])) for p in paths}
        tflite, frozen = self.medians(calls)
        row = ["mobilenet_v2", *map(format_seconds, (tflite, frozen)), ratio(frozen / tflite)]
        return markdown(["Model", "TFLite", "Frozen GraphDef", "Ratio"], [row])

    def row_fusion(self) -> str:
        rows, rng = [], np.random.default_rng(0)
        for name, graph in blocks():
            models = {"apart": compile_unfused(graph), "fused": nnc.compile(graph)}
            inputs = [rng.standard_normal(x.dims, np.float32) for x in graph.inputs]
            np.testing.assert_array_equal(*(model(*inputs) for model in models.values()))
            apart, fused = self.medians({key: partial(m, *inputs) for key, m in models.items()})
            times = [*map(format_seconds, (apart, fused)), ratio(apart / fused)]
            arenas = (executable_of(model).artifact.arena_bytes for model in models.values())
            rows.append([name, *times, *map(format_bytes, arenas)])
        return markdown(["Block, input", "Apart", "Fused", "Speed", "Arena apart", "Fused"], rows)

    def machine(self) -> str:
        packages = ("nncompiler", "ai-edge-litert", "openvino")
        peaks = ", ".join(f"{rate / 1e9:.0f} GMAC/s in {name}" for name, rate in self.peaks.items())
        return (
            f"Measured on {os.cpu_count()} {llvm.get_host_cpu_name()} cores ({platform.system()}), "
            f"with {', '.join(f'{name} {version(name)}' for name in packages)}.\n"
            f"One core's measured peak: {peaks}."
        )


SECTIONS: dict[str, tuple[str, Callable[[Benchmark], str]]] = {
    "one-thread": ("One thread", lambda benchmark: benchmark.speed(1)),
    "two-threads": ("Two threads", lambda benchmark: benchmark.speed(2)),
    "call": ("The cost of a call", Benchmark.call_overhead),
    "batch": ("Batches", Benchmark.batching),
    "compile": ("Compile time", Benchmark.compile_time),
    "memory": ("Memory", Benchmark.memory),
    "frozen": ("A frozen graph, batch norm unfolded", Benchmark.frozen_graph),
    "rows": ("Fusion by rows, on one thread", Benchmark.row_fusion),
}


def compile_with_nnc(path: Path) -> None:
    model = nnc.compile(path)
    # Native code is loaded by the first call, which OpenVINO's figure leaves out. Ours has it.
    model(*(np.zeros(spec.shape, spec.dtype) for spec in model.inputs))


def compile_with_openvino(path: Path) -> None:
    openvino_core().compile_model(path, "CPU", openvino_settings(1))


def time_in_new_process(compile_: Callable[[Path], None], path: Path, cache: str) -> float:
    """So that nothing is remembered from earlier compilations but what is in `cache`."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_time_compilation, compile_, path, cache).result()


def _time_compilation(compile_: Callable[[Path], None], path: Path, cache: str) -> float:
    os.environ["NNC_CACHE_DIR"] = cache
    compile_(SINE.path)  # Loading libraries is not compiling.
    start = time.perf_counter()
    compile_(path)
    return time.perf_counter() - start


def update_page(page: Path, tables: str) -> None:
    text = page.read_text("utf-8") if page.exists() else "# Performance\n"
    if START not in text:
        text += f"\n{START}\n{END}\n"
    before, after = text[: text.index(START)], text[text.index(END) :]
    page.write_text(f"{before}{START}\n{tables}\n{after}", "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", type=Path, help="holds mlperf-tiny/ and mediapipe/")
    parser.add_argument("models", type=Path, help="holds the output of make_models.py")
    parser.add_argument("--sections", help=f"some of {','.join(SECTIONS)}")
    parser.add_argument("--only", type=re.compile, help="a pattern to find in model names")
    parser.add_argument("--seconds", type=float, default=2.0, help="for each comparison")
    parser.add_argument("--docs", type=Path, help="the folder of performance.md and speed.svg")
    args = parser.parse_args()
    sections = args.sections.split(",") if args.sections else list(SECTIONS)
    if unknown := set(sections) - set(SECTIONS):
        parser.error(f"unknown sections: {', '.join(sorted(unknown))}")
    subjects = find_subjects(args.corpus, args.models)
    subjects = [subject for subject in subjects if not args.only or args.only.search(subject.name)]
    needed = [subject.path for subject in subjects]
    if "frozen" in sections and any(subject.name == "mobilenet_v2_f32" for subject in subjects):
        needed.append(args.models / "mobilenet_v2_frozen.pb")
    if missing := [str(path) for path in needed if not path.exists()]:
        parser.error(f"missing {', '.join(missing)}")

    benchmark = Benchmark(subjects, args.seconds)
    parts = [benchmark.machine()]
    print(parts[0])
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NNC_CACHE_DIR"] = cache  # Each model is compiled once, by today's compiler.
        for title, measure in map(SECTIONS.__getitem__, sections):
            if text := measure(benchmark):
                parts.append(f"### {title}\n\n{text}")
                print(f"\n{parts[-1]}", flush=True)
    is_full = not (args.sections or args.only)
    if docs := args.docs or (EXAMPLES.with_name("docs") if is_full else None):
        update_page(docs / "performance.md", "\n\n".join(parts))
        if benchmark.chart:
            title = "Speed against the faster of LiteRT (XNNPACK) and OpenVINO, on one thread"
            (docs / "speed.svg").write_text(draw_chart(title, benchmark.chart), "utf-8")


if __name__ == "__main__":
    main()

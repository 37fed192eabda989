"""Emits a plan as one LLVM module, with its weights and the layout of its arena."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from nncompiler import limits
from nncompiler.backend import CodegenOptions
from nncompiler.errors import located
from nncompiler.ir import Array, TensorType
from nncompiler.ir.types import BOOL, I64, U8
from nncompiler.runtime.abi import CALL_SYMBOL, MAIN_SYMBOL, POLL_STEP, Slot
from nncompiler.runtime.artifact import BufferInfo, StepInfo
from nncompiler.runtime.callbacks import PythonStep

from .builder import POINTER, FunctionBuilder, Memory
from .index import Index
from .kernel_builder import KernelBuilder
from .memory import place_in_arena, place_weights
from .steps import Branch, Callback, Launch, Loop, Plan, Step, launches
from .target import Target
from .thread_pool import emit_thread_pool
from .vector import Vec, llvm_type
from .views import Buffer, View

PARALLEL_WORK = 400_000
"""Below about ten microseconds, handing a kernel to other threads costs more than it saves."""
POLL_WORK, STEP_WORK = 1 << 30, 100
"""Some tens of milliseconds, and the least that a call takes, in the same unit."""
CALLS_PER_BLOCK = 32
"""How often to check for failure. That ends a basic block, and LLVM is slow on long ones."""


@dataclass(frozen=True)
class _Call:
    """An emitted step: its function, and where its arguments are in the table of offsets."""

    number: int
    function: Any
    units: int
    first_argument: int
    buffers: list[Buffer]


class Program:
    """`nnc_main(slots)` runs the whole model, and returns non-zero if a step failed."""

    def __init__(self, plan: Plan, target: Target, options: CodegenOptions) -> None:
        self.target, self.options, self.plan = target, options, plan
        self.module = ir.Module("nnc")
        self.module.triple = target.triple
        self.steps: list[StepInfo] = []
        self._arguments: list[tuple[Buffer, int]] = []
        self._calls: dict[Step, _Call] = {}
        self._functions: dict[str, Any] = {}
        for step in launches(plan.steps):
            self._add(step)
        self.clock = Buffer("profile", 8 * (len(self.steps) + 3), persistent=True)
        self._lifetimes: dict[Buffer, tuple[int, int]] = {}
        self._measure_lifetimes(plan.steps, 0)
        self.arena_bytes = self._place_arena()
        limits.ARENA_BYTES.check(self.arena_bytes, "the arena")
        self.weights = self._place_weights()
        self.parallel = (
            emit_thread_pool(self.module, target, options.threads) if options.threads > 1 else None
        )
        self.main = _MainEmitter(self, self._calls).emit(plan.steps)

    def _add(self, step: Launch | Callback) -> None:
        function, units, failure = None, 1, None
        sources: tuple[str, ...]
        if isinstance(step, Callback):
            arguments = [
                (v.buffer, v.start * v.storage.itemsize) for v in (*step.operands, *step.results)
            ]
            kind, sources, macs = f"python {step.node.op.op_name}", (step.node.source,), 0
        else:
            k = KernelBuilder(
                self.module, self.target, f"{step.kind}_{len(self.steps)}", self.options.threads
            )
            with located(", ".join(step.sources)):
                step.emit(k)
            k.finish()
            function, units, failure, arguments = (
                self._share(k.function),
                k.unit_count,
                k.failure,
                k.arguments,
            )
            kind, sources, macs = step.kind, step.sources, step.macs
        first = len(self._arguments)
        self._calls[step] = _Call(
            len(self.steps), function, units, first, [buffer for buffer, _ in arguments]
        )
        self.steps.append(
            StepInfo(kind, sources, macs, first * self.target.index_dtype.itemsize, failure)
        )
        self._arguments += arguments

    def _share(self, function: Any) -> Any:
        """An earlier function with the same code, or else this one."""
        text = str(function)
        shared = self._functions.setdefault(text[text.index("{") :], function)
        if shared is not function:
            del self.module.globals[function.name]
        return shared

    def _measure_lifetimes(self, steps: Sequence[Step], time: int) -> int:
        def touch(buffer: Buffer, at: int) -> None:
            first, last = self._lifetimes.get(buffer, (at, at))
            self._lifetimes[buffer] = first, max(last, at)

        for step in steps:
            if isinstance(step, Branch):
                touch(step.condition.buffer, time)
                time = self._measure_lifetimes([*step.then, *step.otherwise], time)
            elif isinstance(step, Loop):
                start, time = time, self._measure_lifetimes(step.test, time)
                touch(step.condition.buffer, time)
                time = self._measure_lifetimes(step.body, time)
                # What the loop reads from before it must survive every iteration.
                inside = [b for each in launches([step]) for b in self._calls[each].buffers]
                for buffer in [*inside, *_conditions([step])]:
                    if self._lifetimes[buffer][0] < start:
                        touch(buffer, time)
            else:
                for buffer in self._calls[step].buffers:
                    touch(buffer, time)
                time += 1
        return time

    def _place_arena(self) -> int:
        used = [*self._lifetimes, *[self.clock] * self.options.profile]
        self.lifetimes = {
            buffer: (0, len(self.steps)) if buffer.persistent else self._lifetimes[buffer]
            for buffer in used
            if buffer.slot == Slot.ARENA
        }
        return place_in_arena(self.lifetimes, self.target.alignment, self.options.threads > 1)

    def _place_weights(self) -> Array:
        dtype = self.target.index_dtype
        constants = [buffer for buffer in self._lifetimes if buffer.slot == Slot.WEIGHTS]
        block = place_weights(
            constants, len(self._arguments) * dtype.itemsize, self.target.alignment
        )
        table = np.array([buffer.offset + offset for buffer, offset in self._arguments], dtype)
        block[: table.nbytes] = table.view(U8)
        return block

    @property
    def buffers(self) -> tuple[BufferInfo, ...]:
        last_step = max(len(self.steps) - 1, 0)
        return tuple(
            BufferInfo(
                buffer.name, buffer.offset, buffer.size, min(first, last_step), min(last, last_step)
            )
            for buffer, (first, last) in self.lifetimes.items()
        )

    @property
    def python_steps(self) -> dict[int, PythonStep]:
        def places(views: Sequence[View]) -> list[tuple[int, int, TensorType]]:
            return [
                (v.buffer.slot, v.buffer.offset + v.start * v.storage.itemsize, v.type)
                for v in views
            ]

        return {
            call.number: PythonStep(
                step.node.op, str(step.node), places(step.operands), places(step.results)
            )
            for step, call in self._calls.items()
            if isinstance(step, Callback)
        }

    def add_python_entry(self, tensors: int) -> None:
        """`nnc_call(slots, tuple)` takes the arrays' addresses itself: ctypes is slow at that."""
        index = self.target.index_dtype
        k = FunctionBuilder(
            self.module, self.target, CALL_SYMBOL, [POINTER, POINTER], llvm_type(index)
        )
        slots, arrays = k.memory(k.function.args[0], index), k.memory(k.function.args[1], U8)
        items = k.memory(arrays.address(Index.of(slots.load(Slot.TUPLE_ITEMS))), index)
        with k.loop(tensors) as position:
            array = k.memory(items.load_pointer(position), U8)
            slots.store(
                position + Slot.TENSORS, array.load_as(index, Index.of(slots.load(Slot.ARRAY_DATA)))
            )
        k.code.ret(k.code.call(self.main, [slots.pointer]))


def _conditions(steps: Sequence[Step]) -> list[Buffer]:
    buffers = []
    for step in steps:
        if isinstance(step, Branch):
            buffers += [step.condition.buffer, *_conditions([*step.then, *step.otherwise])]
        elif isinstance(step, Loop):
            buffers += [step.condition.buffer, *_conditions([*step.test, *step.body])]
    return buffers


class _MainEmitter:
    def __init__(self, program: Program, calls: dict[Step, _Call]) -> None:
        self.program, self.calls, index = program, calls, program.target.index_dtype
        self.k = FunctionBuilder(
            program.module, program.target, MAIN_SYMBOL, [POINTER], llvm_type(index)
        )
        self.slots = self.k.memory(self.k.function.args[0], index)
        self.unpolled = self.k.memory(self.k.code.alloca(llvm_type(index)), index)
        self.unpolled.pointer.type = POINTER  # llvmlite gives it a typed pointer.
        self.unpolled.store(0, self.k.scalar(0))

    def emit(self, steps: Sequence[Step]) -> Any:
        self.slots.store(Slot.STATUS, self.k.scalar(0))
        self._record_time(None)
        self._emit_steps(steps[: self.program.plan.commit])
        if updates := steps[self.program.plan.commit :]:
            with self.k.when(self.slots.load(Slot.STATUS).equals(0)):
                self._emit_steps(updates)
        self.k.code.ret(self.slots.load(Slot.STATUS).value)
        return self.k.function

    def _memory(self, buffer: Buffer, offset: int = 0) -> Memory:
        return self.k.memory(self.slots.load_pointer(buffer.slot), U8) + (buffer.offset + offset)

    def _holds(self, condition: View) -> Vec:
        return self._memory(condition.buffer, condition.start).load().to(BOOL)

    def _emit_steps(self, steps: Sequence[Step]) -> None:
        k = self.k
        for step in steps:
            if isinstance(step, Branch):
                holds = self._holds(step.condition)
                with k.when(holds):
                    self._emit_steps(step.then)
                with k.when(~holds):
                    self._emit_steps(step.otherwise)
            elif isinstance(step, Loop):
                with k.repeat([]) as again:
                    self._poll(step)
                    self._emit_steps(step.test)
                    again.append(
                        self._holds(step.condition) & self.slots.load(Slot.STATUS).equals(0)
                    )
                    with k.when(again[0]):
                        self._emit_steps(step.body)
            else:
                self._emit_call(step, self.calls[step])

    def _poll(self, loop: Loop) -> None:
        """Let the caller interrupt. Nested loops share one count of the work done since."""
        k, slots = self.k, self.slots
        work = sum(STEP_WORK + getattr(step, "work", 0) for step in launches([loop])) + STEP_WORK
        done = self.unpolled.load() + min(work, POLL_WORK)
        self.unpolled.store(0, done)
        with k.when(done >= POLL_WORK):
            self.unpolled.store(0, k.scalar(0))
            with k.when(slots.load(Slot.CALLBACK).compare("!=", 0)):
                k.call_pointer(slots.load_pointer(Slot.CALLBACK), k.scalar(POLL_STEP).value)

    def _emit_call(self, step: Launch | Callback, call: _Call) -> None:
        k, slots = self.k, self.slots
        offsets = k.memory(slots.load_pointer(Slot.WEIGHTS), slots.dtype).address(
            call.first_argument
        )
        zero, units = k.scalar(0).value, k.scalar(call.units).value
        if isinstance(step, Callback):
            k.call_pointer(slots.load_pointer(Slot.CALLBACK), k.scalar(call.number).value)
        elif self.program.parallel and call.units > 1 and step.work >= PARALLEL_WORK:
            k.code.call(self.program.parallel, [call.function, slots.pointer, offsets, units])
        else:
            k.code.call(call.function, [slots.pointer, offsets, zero, units, zero])
        self._record_time(call.number)
        if call.number % CALLS_PER_BLOCK == CALLS_PER_BLOCK - 1:
            with k.when(slots.load(Slot.STATUS).compare("!=", 0)):
                k.code.ret(slots.load(Slot.STATUS).value)

    def _record_time(self, step: int | None) -> None:
        """The clock buffer holds nanoseconds per step, then the last reading, then a timespec."""
        if not self.program.options.profile:
            return
        k, count = self.k, len(self.program.steps)
        clock = k.memory(self._memory(self.program.clock).address(), I64)
        k.call("timespec_get", clock.address(count + 1), k.constant(1, np.dtype(np.intc)))
        now = clock.load(count + 1) * 1_000_000_000 + (clock.load(count + 2) & 0xFFFFFFFF)
        if step is not None:
            clock.store(step, clock.load(step) + now - clock.load(count))
        clock.store(count, now)

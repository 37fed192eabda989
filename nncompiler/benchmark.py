"""Timing that is fair to every contestant, and the inputs and checks that come before it."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nncompiler.errors import Error
from nncompiler.ir.types import Array, TensorType, dtype_range
from nncompiler.runtime.executable import Executable, TensorSpec

TOLERANCE = 1e-4
"""How far a float result may be off, as a share of the largest expected magnitude."""

MIN_ROUNDS = 5
TURN_SECONDS = 0.03
_SHORTEST_SAMPLE = 1e-4
"""Quicker calls are timed several at once, so that reading the clock does not count."""
_IDLE_WINDOW = 0.011
"""Longer than a scheduler tick, which is when other threads' CPU time is booked."""
_INDEX_RANGES = ((0, 99), (0, 3), (0, 1), (0, 0), (1, 1))


def random_inputs(executable: Executable, seed: int = 0) -> list[Array]:
    """Seeded inputs that the model accepts. Wide integers may be indices, so they stay small."""
    rng = np.random.default_rng(seed)
    for index_range in _INDEX_RANGES:
        inputs = [_random_array(rng, spec, index_range) for spec in executable.signature.inputs]
        try:
            executable.run(inputs)
            return inputs
        except Error as error:
            refusal = error
        finally:
            executable.reset()
    raise Error(f"random inputs do not suit this model: {refusal}\n  give real ones with -i FILE")


def _random_array(
    rng: np.random.Generator, spec: TensorSpec, index_range: tuple[int, int]
) -> Array:
    shape = TensorType(spec.dtype, spec.shape).dims
    if spec.dtype.kind == "f":
        return rng.uniform(-1, 1, shape).astype(spec.dtype)
    is_data = spec.quantization or spec.dtype.itemsize == 1
    low, high = dtype_range(spec.dtype) if is_data else index_range
    return np.asarray(rng.integers(low, high, shape, spec.dtype, endpoint=True))


def disagreement(got: Array, want: Array, tolerance: float = TOLERANCE) -> str | None:
    """How two results differ, unless integers are identical and floats are within `tolerance`."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"is {TensorType(got.dtype, got.shape)}, not {TensorType(want.dtype, want.shape)}"
    if want.dtype.kind == "f":
        allowed = tolerance * np.abs(want[np.isfinite(want)]).max(initial=0)
        wrong = ~np.isclose(got, want, rtol=0, atol=allowed, equal_nan=True)
    else:
        wrong = got != want
    if not wrong.any():
        return None
    largest = np.abs(got[wrong].astype(float) - want[wrong]).max()
    return f"differs in {wrong.sum()} of {want.size} values, by up to {largest:.3g}"


@dataclass(frozen=True)
class Timing:
    """Seconds per call: the median of each round."""

    rounds: tuple[float, ...]

    @property
    def median(self) -> float:
        return float(np.median(self.rounds))

    @property
    def spread(self) -> float:
        """The interquartile range, as a share of the median."""
        low, high = np.percentile(self.rounds, [25, 75])
        return float(high - low) / self.median


def time_interleaved(
    calls: Mapping[str, Callable[[], object]], seconds: float
) -> dict[str, Timing]:
    """Let the calls take turns for about `seconds`, so that a noisy spell hits them all alike."""
    order = list(calls)
    rounds: dict[str, list[float]] = {name: [] for name in order}
    deadline = time.perf_counter() + seconds
    turn = min(TURN_SECONDS, seconds / (MIN_ROUNDS * len(order)))
    while len(rounds[order[0]]) < MIN_ROUNDS or time.perf_counter() < deadline:
        for name in order:
            _wait_until_idle()
            rounds[name].append(_take_turn(calls[name], turn))
        order.append(order.pop(0))
    return {name: Timing(tuple(times)) for name, times in rounds.items()}


def _take_turn(call: Callable[[], object], seconds: float) -> float:
    """Warm the caches and wake the workers, then return the median time of a call."""
    warm = _sample(call, 1, seconds / 4)
    return _sample(call, int(_SHORTEST_SAMPLE / warm) + 1, seconds)


def _sample(call: Callable[[], object], repeats: int, seconds: float) -> float:
    times: list[float] = []
    now = time.perf_counter()
    deadline = now + seconds
    while not times or now < deadline:
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        now = time.perf_counter()
        times.append((now - start) / repeats)
    return max(float(np.median(times)), 1e-9)


def _wait_until_idle() -> None:
    """A runtime's workers spin after a call, which would take cores from the next runtime."""
    for _ in range(30):
        before = time.process_time()
        time.sleep(_IDLE_WINDOW)
        if time.process_time() - before < _IDLE_WINDOW / 4:
            return


def time_steps(run_once: Callable[[], Sequence[float]], seconds: float) -> list[float]:
    """Each kernel's median time, given a call that returns the times of one inference."""
    run_once()
    runs: list[Sequence[float]] = []
    deadline = time.perf_counter() + seconds
    while len(runs) < MIN_ROUNDS or (time.perf_counter() < deadline and len(runs) < 1000):
        runs.append(run_once())
    return [float(median) for median in np.median(runs, axis=0)]

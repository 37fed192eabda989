"""Timing that is fair to every contestant."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

MIN_ROUNDS = 5
TURN_SECONDS = 0.03
_SHORTEST_SAMPLE = 1e-4
"""Quicker calls are timed several at once, so that reading the clock does not count."""
_IDLE_WINDOW = 0.011
"""Longer than a scheduler tick, which is when other threads' CPU time is booked."""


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

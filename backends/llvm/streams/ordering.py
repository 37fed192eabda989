"""Orders a stream's work: each row is computed just before it is first needed."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ..thread_pool import CHUNKS_PER_THREAD
from ..views import Buffer
from .stages import Access, Stage

BAND_BYTES, LEAST_BAND_BYTES = 32 * 1024, 2 * 1024
"""Of a turn's widest operand: what to aim for, and what still hides the cost of a call."""
MOST_TURNS = 1024
"""Per stage, since each turn has an entry in a table."""
MOST_REPEATED = 0.06
"""The share of the work that threads may do twice, where their windows overlap."""


class Turn(NamedTuple):
    stage: Stage
    rows: range


def order_turns(
    stages: Sequence[Stage], private: Collection[Buffer], threads: int
) -> list[list[Turn]] | None:
    """Independent shares of the work, for threads to take. None if the rows do not divide well."""
    results = [stage for stage in stages if stage.result.buffer not in private]
    if not results:
        return None
    rows, work = results[-1].rows, sum(stage.launch.work for stage in stages)
    for count in [min(threads * CHUNKS_PER_THREAD, rows), threads] if threads > 1 else [1]:
        bands = _choose_bands(stages, count)
        if not bands or rows < 2 * threads:
            return None
        shares = [_Share(bands, results, number, count).turns for number in range(count)]
        done = sum(s.launch.work * len(band) / s.rows for share in shares for s, band in share)
        if done <= (1 + MOST_REPEATED) * work:
            return shares
    return None


def _choose_bands(stages: Sequence[Stage], shares: int) -> dict[Stage, int] | None:
    """Rows per turn. They divide the whole, so that one function serves all of a stage's turns."""
    bands: dict[Stage, int] = {}
    for rows in {stage.rows for stage in stages}:
        alike = [stage for stage in stages if stage.rows == rows]
        parts = [a.part(range(1)) for stage in alike for a in stage.accesses if a.window]
        widest = max(part.size * part.storage.itemsize for part in parts)
        divisors = [rows // turns for turns in range(1, MOST_TURNS + 1) if rows % turns == 0]
        wanted = min(BAND_BYTES // widest, rows // shares)
        band = next((size for size in divisors if size <= wanted), divisors[-1])
        if band < rows and band * widest < LEAST_BAND_BYTES:
            return None
        bands |= dict.fromkeys(alike, band)
    return {stage: bands[stage] for stage in stages}


class _Share:
    """The turns that lead to one of `count` parts of each result."""

    def __init__(
        self, bands: dict[Stage, int], results: Sequence[Stage], number: int, count: int
    ) -> None:
        self.bands, self.turns = bands, list[Turn]()
        self.next_row = {stage: stage.rows for stage in bands}
        goals = []
        for stage in results:
            band = bands[stage]
            first, stop = (stage.rows // band * (number + side) // count for side in (0, 1))
            goals += [Turn(stage, range(at * band, (at + 1) * band)) for at in range(first, stop)]
            self.next_row[stage] = first * band
        for stage in reversed(bands):
            if (first := self.next_row[stage]) < stage.rows:
                for writer, rows in self._needs(stage, range(first, first + 1)):
                    start = max(rows.start, 0) // bands[writer] * bands[writer]
                    self.next_row[writer] = min(self.next_row[writer], start)
        for stage, rows in sorted(goals, key=lambda goal: goal.rows.stop / goal.stage.rows):
            self._advance(stage, rows.stop)

    def _needs(self, stage: Stage, rows: range) -> Iterator[Turn]:
        """The rows of earlier stages that these read. They may lie outside those stages."""
        for access in stage.operands:
            for writer in self._writers(access):
                read, first = access.buffer_rows(rows), writer.result.first_row
                yield Turn(writer, range(read.start - first, read.stop - first))

    def _writers(self, access: Access) -> list[Stage]:
        return [stage for stage in self.bands if stage.result.buffer is access.buffer]

    def _advance(self, stage: Stage, stop: int) -> None:
        while (first := self.next_row[stage]) < min(stop, stage.rows):
            rows = range(first, first + self.bands[stage])
            for writer, needed in self._needs(stage, rows):
                self._advance(writer, needed.stop)
            self.next_row[stage] = rows.stop
            self.turns.append(Turn(stage, rows))

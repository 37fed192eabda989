"""Places a directed acyclic graph in rows, top to bottom."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

GAP = 14
MAX_BENDS = 20_000
"""Once the edges have this many bends in all, the longer ones run straight."""


@dataclass(frozen=True)
class Layout:
    points: list[tuple[float, int]]
    """The centre and row of each box, then of each bend."""
    routes: list[list[int]]
    """The points that each edge passes through."""
    width: float


def lay_out(count: int, edges: Sequence[tuple[int, int]], box_width: float) -> Layout:
    """Boxes are numbered so that every edge runs from a lower number to a higher."""
    rows = _assign_rows(count, edges)
    routes = []
    for start, end in sorted(edges, key=lambda edge: rows[edge[1]] - rows[edge[0]]):
        between = range(rows[start] + 1, rows[end])
        bends = between if len(rows) - count + len(between) <= MAX_BENDS else range(0)
        routes.append([start, *range(len(rows), len(rows) + len(bends)), end])
        rows += bends
    above, members = defaultdict(list), defaultdict(list)
    for route in routes:
        for upper, lower in pairwise(route):
            above[lower].append(upper)
    for point, row in enumerate(rows):
        members[row].append(point)

    widths = [box_width if point < count else 0 for point in range(len(rows))]
    xs = [0.0] * len(rows)
    for row in sorted(members):
        # A box follows the boxes above it rather than the bends, which keeps trunks straight.
        anchors = {p: [q for q in above[p] if q < count] or above[p] for p in members[row]}
        wanted = {p: fmean(xs[q] for q in found) for p, found in anchors.items() if found}
        rightmost = max(wanted.values(), default=0)
        order = sorted(members[row], key=lambda p: wanted.get(p, rightmost + 1))
        weights = [1e-3 if p not in wanted else 1 if p >= count else 1e4 for p in order]
        placed = _spread(
            [wanted.get(p, rightmost) for p in order], weights, [widths[p] for p in order]
        )
        for point, x in zip(order, placed, strict=True):
            xs[point] = x
    left = min((x - width / 2 for x, width in zip(xs, widths, strict=True)), default=0)
    right = max((x + width / 2 for x, width in zip(xs, widths, strict=True)), default=0)
    return Layout([(x - left, row) for x, row in zip(xs, rows, strict=True)], routes, right - left)


def _assign_rows(count: int, edges: Sequence[tuple[int, int]]) -> list[int]:
    rows = [0] * count
    users, operands = defaultdict(list), [0] * count
    for start, end in sorted(edges):
        rows[end] = max(rows[end], rows[start] + 1)
        users[start].append(end)
        operands[end] += 1
    # A side branch, such as the decoding of weights, sinks to where it is used.
    for box in reversed(range(count)):
        if users[box] and operands[box] <= len(users[box]):
            rows[box] = min(rows[user] for user in users[box]) - 1
    return rows


def _spread(
    wanted: Sequence[float], weights: Sequence[float], widths: Sequence[float]
) -> list[float]:
    """The nearest centres that keep the order and do not overlap: an isotonic regression."""
    offsets, edge = [], 0.0
    for width in widths:
        offsets.append(edge + width / 2)
        edge += width + GAP
    blocks: list[tuple[float, float, int]] = []
    for x, weight, offset in zip(wanted, weights, offsets, strict=True):
        shift, size = x - offset, 1
        while blocks and blocks[-1][0] > shift:
            other_shift, other_weight, other_size = blocks.pop()
            shift = (shift * weight + other_shift * other_weight) / (weight + other_weight)
            weight, size = weight + other_weight, size + other_size
        blocks.append((shift, weight, size))
    shifts = [shift for shift, _, size in blocks for _ in range(size)]
    return [shift + offset for shift, offset in zip(shifts, offsets, strict=True)]

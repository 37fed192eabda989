"""The bar chart of speed against the faster peer."""

from collections.abc import Mapping
from html import escape

PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT, TOP = 440, 180, 210, 20, 74
COLOURS = ("#3b7ddd", "#2f9e6e")


def draw_chart(title: str, panels: Mapping[str, Mapping[str, float]]) -> str:
    """One panel of bars for each suite, to a common scale that starts at zero."""
    unit = BAR_WIDTH / max(1, *(score for scores in panels.values() for score in scores.values()))
    width = PANEL_WIDTH * len(COLOURS)
    height = TOP + ROW_HEIGHT * max(map(len, panels.values())) + 30
    parts = [
        f'<rect width="{width}" height="{height}" rx="8" fill="#fff"/>',
        _text(16, 28, title, 'font-size="15" font-weight="600"'),
    ]
    for index, (heading, scores) in enumerate(panels.items()):
        left, bottom = index * PANEL_WIDTH + LABEL_WIDTH + 10, TOP + ROW_HEIGHT * len(scores)
        parts.append(_text(left, TOP - 12, heading, 'font-weight="600"'))
        for row, (name, score) in enumerate(scores.items()):
            y = TOP + row * ROW_HEIGHT
            parts += [
                _text(left - 8, y + 12, name, 'text-anchor="end"'),
                f'<rect x="{left}" y="{y}" width="{score * unit:.1f}" height="15" rx="2" '
                f'fill="{COLOURS[index]}"/>',
                _text(left + max(score, 1) * unit + 6, y + 12, f"{score:.2f}x"),
            ]
        parts += [
            f'<path d="M{left + unit:.1f} {TOP - 4}V{bottom}" stroke="#1c2330" '
            'stroke-dasharray="3 3"/>',
            _text(left + unit, bottom + 14, "faster peer", 'text-anchor="middle" fill="#5d6878"'),
        ]
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        f'height="{height}" '
        'font-family="system-ui, sans-serif" font-size="12" fill="#1c2330">'
    )
    return "\n".join([opening, *parts, "</svg>\n"])


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {attributes}>{escape(text)}</text>'

"""A bar chart of speed-ups, as an SVG file that stands alone."""

from __future__ import annotations

import html
from collections.abc import Iterator, Sequence

from brushless._bench import records, tables
from brushless._bench.records import BRUSHLESS, BRUSHLESS_FROZEN, EAGER, TORCH_COMPILE, Result
from brushless._text import duration

COLOURS = {
    EAGER: "#b8bec6",
    TORCH_COMPILE: "#e8913a",
    records.TORCH_COMPILE_FROZEN: "#b5651d",
    records.ONNX_RUNTIME: "#8f7fc2",
    records.OPENVINO: "#5aa580",
    BRUSHLESS: "#0b6fc2",
    BRUSHLESS_FROZEN: "#0a3d6b",
}
WIDTH, MARGIN, TOP = 860, 16, 88
NAME_WIDTH, LABEL_WIDTH = 120, 150
BAR_HEIGHT, GROUP_GAP = 13, 13


def _text(x: float, y: float, text: str, size: int = 11, bold: bool = False) -> str:
    weight = ' font-weight="bold"' if bold else ""
    return f'<text x="{x:.1f}" y="{y:.1f}" font-size="{size}"{weight}>{html.escape(text)}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'


def _bars(result: Result, engines: Sequence[str], kind: str, x: float, y: float, width: float) -> Iterator[str]:
    """Times, on a scale where the group's slowest fills the width."""
    times = {engine: result.seconds(engine, kind) for engine in engines}
    slowest = max(filter(None, times.values()), default=1.0)
    for row, (engine, seconds) in enumerate(times.items()):
        if seconds is None:
            continue
        top, length = y + row * BAR_HEIGHT, max(1.0, (width - LABEL_WIDTH) * seconds / slowest)
        label = duration(seconds)
        is_ours = engine in (BRUSHLESS, BRUSHLESS_FROZEN)
        if is_ours and (speedup := result.speedup(engine) if kind == "steady" else result.start_speedup(kind)):
            label += f", {tables.figure(speedup)}"
        yield _box(x, top, length, BAR_HEIGHT - 2, COLOURS[engine])
        yield _text(x + length + 5, top + BAR_HEIGHT - 3.5, label, bold=is_ours)


def _subtitle(engines: Sequence[str]) -> str:
    peers = [engine for engine in engines if engine in (EAGER, *records.PEERS)]
    return f"Speed-up against {'the fastest of ' * (len(peers) > 1)}{', '.join(peers)}" if peers else ""


def draw(results: Sequence[Result], caption: str) -> str:
    engines = [engine for engine in COLOURS if any(result.seconds(engine) for result in results)]
    panels = {"steady": "Time of one call", "cold": "First two calls, with empty caches"}
    panels = {kind: title for kind, title in panels.items() if any(one.seconds(BRUSHLESS, kind) for one in results)}
    group_height = max(2, len(engines)) * BAR_HEIGHT + GROUP_GAP
    height = TOP + len(results) * group_height + 2 * MARGIN
    panel_width = (WIDTH - NAME_WIDTH - 2 * MARGIN) / max(1, len(panels))
    parts = [_box(0, 0, WIDTH, height, "#ffffff")]
    x: float = MARGIN
    for engine in engines:
        parts += [_box(x, MARGIN, 12, 12, COLOURS[engine]), _text(x + 17, MARGIN + 11, engine, 13)]
        x += 36 + 6.5 * len(engine)
    for index, (kind, title) in enumerate(panels.items()):
        x = MARGIN + NAME_WIDTH + index * panel_width
        shown = [engine for engine in COLOURS if any(result.seconds(engine, kind) for result in results)]
        parts += [
            _text(x, TOP - 28, title, 14, bold=True),
            _text(x, TOP - 12, _subtitle(shown), 9 if len(panels) > 1 else 11),
        ]
        for row, result in enumerate(results):
            centring = (group_height - GROUP_GAP - len(shown) * BAR_HEIGHT) / 2
            parts += _bars(result, shown, kind, x, TOP + row * group_height + centring, panel_width)
    for row, result in enumerate(results):
        parts.append(_text(MARGIN, TOP + (row + 0.5) * group_height - 3, result.workload.name[-16:], 13))
    parts.append(_text(MARGIN, height - MARGIN, f"Shorter is better. Each group has its own scale. {caption}"))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" '
        'font-family="Helvetica, Arial, sans-serif" fill="#1f2328">'
    )
    return "\n".join([opening, *parts, "</svg>", ""])

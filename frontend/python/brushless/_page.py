"""An explanation as one HTML page, which has no script and loads nothing."""

from __future__ import annotations

import html
import importlib.resources
import linecache
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from brushless._text import duration, printable

if TYPE_CHECKING:
    from brushless._report import Explanation, Finding
    from brushless._steps import Call, Plan, Step

_LANE_PIXELS, _MOST_LANES, _DOT_PIXELS_DOWN = 14, 16, 19
_SLOWEST_SHOWN, _PLANS_SHOWN_OPEN = 10, 4


class _Markup(str):
    """Any other string is text, and is escaped where it joins the page."""


def _escape(text: object) -> str:
    return text if isinstance(text, _Markup) else html.escape(printable(str(text)))


def _tag(tag: str, /, *children: object, **attributes: object) -> _Markup:
    """`tag` is a name, and then any classes, each after a dot."""
    name, *classes = tag.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    listed = "".join(f' {key}="{_escape(value)}"' for key, value in attributes.items())
    return _Markup(f"<{name}{listed}>{''.join(map(_escape, children))}</{name}>")


def _table(tag: str, headings: Iterable[str], rows: Iterable[_Markup]) -> _Markup:
    heading = _tag("tr", *(_tag("th", text) for text in headings))
    return _tag("div.scrolls", _tag(tag, _tag("thead", heading), _tag("tbody", *rows)))


def _place(file: str, line: int) -> _Markup:
    return _tag("bdi.place", f"{os.path.basename(file)}:{line}", title=f"{file}:{line}")


def _finding(finding: Finding) -> _Markup:
    source = linecache.getline(finding.file, finding.line).strip() if os.path.isfile(finding.file) else ""
    times = f" × {finding.count}" if finding.count > 1 else ""
    return _tag(
        "tr",
        _tag("td", _tag(f"span.kind.{finding.kind.replace(' ', '-')}", finding.kind + times)),
        _tag("td", _place(finding.file, finding.line), _tag("code.line", source[:200])),
        _tag("td", finding.reason, _tag("code.line", finding.detail)),
        _tag("td", finding.advice),
    )


def _calls(calls: Sequence[Call]) -> Iterator[_Markup]:
    """Each run of calls on one line, and then that line."""
    for call, following in zip(calls, (*calls[1:], None), strict=False):
        yield _tag("code.call", call.name)
        if following is None or (following.file, following.line) != (call.file, call.line):
            yield _place(call.file, call.line)


def _time_cells(seconds: float | None, flops: float, longest: float) -> Iterator[_Markup]:
    if seconds is not None:
        bar = _tag("div.bar", style=f"width:{100 * seconds / longest if longest else 0:.1f}%")
        yield _tag("td.time", duration(seconds), bar)
        yield _tag("td.number", f"{flops / seconds / 1e9:.3g}" if flops and seconds else "")


def _kernel_cell(step: Step) -> _Markup:
    return _tag("td", _tag("code.kernel", step.name), _tag("div.faint", step.loops))


def _draw_graph(steps: Sequence[Step]) -> tuple[list[list[_Markup]], int]:
    """The shapes for each step's row, and their width. A result holds a lane down to its last reader."""
    last_reader = {source: index for index, step in enumerate(steps) for source in step.sources}
    lanes: dict[int, int] = {}
    rows, lane_count = [], 1

    def across(lane: int) -> int:
        return lane * _LANE_PIXELS + _LANE_PIXELS // 2

    for index, step in enumerate(steps):
        above = lanes
        lanes = {source: lane for source, lane in above.items() if last_reader[source] > index}
        own = min(set(range(_MOST_LANES)) - set(lanes.values()))
        x, y = across(own), _DOT_PIXELS_DOWN
        shapes = [_tag("line", x1=across(lane), y1=0, x2=across(lane), y2="100%") for lane in lanes.values()]
        for lane in (above[source] for source in step.sources if source in above):
            shapes.append(_tag("path", d=f"M{across(lane)} 0C{across(lane)} {y} {x} {y // 2} {x} {y}"))
        # The last lane stays free for the dots. The row's text names every source, drawn or not.
        if index in last_reader and len(lanes) < _MOST_LANES - 1:
            lanes[index] = own
            shapes.append(_tag("line", x1=x, y1=y, x2=x, y2="100%"))
        rows.append([*shapes, _tag("circle.host" if step.name == "host" else "circle", cx=x, cy=y, r=4.5)])
        lane_count = max(lane_count, own + 1)
    return rows, lane_count * _LANE_PIXELS


def _plan(number: int, plan: Plan, is_timed: bool) -> _Markup:
    drawings, width = _draw_graph(plan.steps)
    seconds = [step.seconds for step in plan.steps if step.seconds is not None]
    longest = max(seconds, default=0)
    rows = []
    for index, (step, shapes) in enumerate(zip(plan.steps, drawings, strict=True)):
        reads = [_tag("a", f"#{source + 1}", href=f"#step-{number}-{source}") for source in step.sources]
        reads += [_tag("bdi", name) for name in step.inputs]
        cells = [
            _tag("td.graph", _tag("svg", *shapes, width=width), style=f"width:{width}px;min-width:{width}px"),
            _tag("td.number.faint", f"#{index + 1}"),
            _kernel_cell(step),
            _tag("td", *_calls(step.calls), _tag("div.faint.reads", *reads)),
            *_time_cells(step.seconds, step.flops, longest),
        ]
        rows.append(_tag("tr", *cells, id=f"step-{number}-{index}"))
    headings = ["", "", "Kernel", "Fused calls, and what they read", *(["Time", "GFLOP/s"] if seconds else [])]
    summary = f"{len(plan.steps)} step{'s' if len(plan.steps) > 1 else ''}"
    if seconds:
        summary += f", {duration(sum(seconds))}"
        summary += f", run {plan.runs_per_call:.3g} times in a call" if plan.runs_per_call != 1 else ""
    elif is_timed:
        summary += ", not used by the timed call"
    title = _tag("summary", _tag("b", f"Segment {number}"), _tag("span.faint", summary))
    is_open = number <= _PLANS_SHOWN_OPEN and (seconds or not is_timed)
    return _tag("details", title, _table("table.steps", headings, rows), **({"open": ""} if is_open else {}))


def _slowest(costs: Sequence[tuple[float, list[Step]]]) -> Iterator[_Markup]:
    total = sum(seconds for seconds, _ in costs)
    rows = []
    for seconds, steps in costs[:_SLOWEST_SHOWN]:
        rate = sum(step.flops for step in steps) / (sum(step.seconds or 0 for step in steps) or 1)
        cells = _kernel_cell(steps[0]), _tag("td", *_calls(steps[0].calls)), _tag("td.number", len(steps))
        share = _tag("td.number", f"{seconds / (total or 1):.0%}")
        rows.append(_tag("tr", *cells, share, *_time_cells(seconds, rate * seconds, costs[0][0])))
    yield _tag("h2", "Where the time goes")
    yield _tag("p.faint", f"One call spends {duration(total)} in kernels and host calls. Times are medians.")
    yield _table(
        "table.costs", ["Kernel", "Calls fused into its first step", "Steps", "Share", "Time", "GFLOP/s"], rows
    )


def _body(report: Explanation) -> Iterator[_Markup]:
    yield _tag("p.faint", "brushless.explain")
    yield _tag("h1", _tag("bdi", report._name))
    counters = vars(report.stats).items()
    yield _tag("dl", *(_tag("div", _tag("dt", name.replace("_", " ")), _tag("dd", count)) for name, count in counters))
    yield _tag("h2", "Findings")
    if report.findings:
        yield _table("table", ["What", "Where", "Why", "What to do"], map(_finding, report.findings))
    else:
        yield _tag(
            "p", "No graph break, host call or retrace." if report.stats.traces else "It has not been called yet."
        )
    if costs := report._costs():
        yield from _slowest(costs)
    if report._plans:
        yield _tag("h2", "The graph")
        hint = "" if costs else " For their times, pass run=lambda: f(x) to explain."
        yield _tag("p.faint", f"Each row is one step, in the order in which they run.{hint}")
        yield from (_plan(number, plan, bool(costs)) for number, plan in enumerate(report._plans, start=1))


def render(report: Explanation) -> str:
    style = _Markup(importlib.resources.files("brushless").joinpath("_page.css").read_text(encoding="utf-8"))
    settings = _Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
    )
    head = _tag("head", settings, _tag("title", f"{report._name} · brushless"), _tag("style", style))
    return f"<!doctype html>\n{_tag('html', head, _tag('body', *_body(report)), lang='en')}\n"

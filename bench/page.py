"""Writes a run's figures into docs/performance.md. Each section has a block, which only a run of it replaces."""

import itertools
import operator
import re

import targets
from brushless._bench import records, tables
from sections import SECTIONS

# What a block shows. The others show only their targets' figures.
_TABLES = {
    "models": lambda results: [
        tables.steady(results),
        "Share of the machine's limit:",
        tables.limits(results),
        "The 99th percentile of a call's time / its processor time:",
        tables.durations(results, "tail_seconds", "cpu_seconds"),
    ],
    "prompt": lambda results: [tables.steady(results), tables.starts(results)],
    "decode": lambda results: [
        tables.steady(results),
        "Share of the machine's limit:",
        tables.limits(results, [records.BRUSHLESS]),
    ],
    "encoders": lambda results: [tables.steady(results)],
    "recurrent": lambda results: [tables.steady(results)],
    "short_context": lambda results: [tables.steady(results)],
    "long_context": lambda results: [tables.steady(results)],
    "requests": lambda results: [tables.steady(results)],
    "main": lambda results: [tables.steady(results)],
    "starts": lambda results: [tables.starts(results)],
    "finetuning": lambda results: [
        tables.steady(results),
        "Share of the machine's limit:",
        tables.limits(results, [records.BRUSHLESS]),
    ],
    "training": lambda results: [tables.steady(results), tables.starts(results)],
}


def _sentences(verdicts):
    def item(verdict):
        return f"{verdict.workload} {verdict.found}" + ("" if verdict.passes else f" (target {verdict.wanted})")

    groups = itertools.groupby(verdicts, operator.attrgetter("title"))
    return "\n".join(f"- {title}: {', '.join(map(item, group))}" for title, group in groups)


def _caption(report, name):
    machine = report.machine
    threads = SECTIONS[name].threads or int(machine["threads"])
    packages = ["torch", *(peer for peer in records.RUNTIMES if peer in SECTIONS[name].engines)]
    packages += ["llama-cpp-python"] if records.LLAMA_CPP in SECTIONS[name].engines else []
    facts = [machine["CPU"], machine["target"], f"{threads} thread{'s' * (threads > 1)}"]
    facts += [*(f"{package} {machine[package]}" for package in packages), machine["date"]]
    return f"*`{name}`: {', '.join(facts)}.*"


def _block(report, name):
    verdicts = targets.judge(report, name)
    if name not in _TABLES:
        return [_sentences(verdicts), _caption(report, name)]
    notable = [verdict for verdict in verdicts if not verdict.passes or verdict.workload == "geometric mean"]
    results = report.results[name]
    first, *others = _TABLES[name](results)
    return [first, _sentences(notable), *others, _caption(report, name)]


def is_whole(report, name):
    """Whether the run held each of the section's workloads and engines."""
    if name == "c":
        return report.c_call is not None
    section, results = SECTIONS[name], report.results.get(name, [])
    return len(results) == section.size and all(
        {*section.engines, *section.cold} <= set(result.engines)
        and all(result.engines[engine].cold or result.engines[engine].failure for engine in section.cold)
        for result in results
    )


def publish(report, docs):
    """Returns the names of the sections that it wrote."""
    page = docs / "performance.md"
    text = page.read_text(encoding="utf-8")
    names = [name for name in SECTIONS if is_whole(report, name)]
    for name in names:
        found = re.search(f"<!-- figures: {name} -->\n(.*?)<!-- end -->", text, re.DOTALL)
        if found is None:
            raise LookupError(f"{page} has no block for the figures of {name}")
        text = (
            text[: found.start(1)]
            + "\n\n".join(["", *filter(None, _block(report, name)), ""])[1:]
            + text[found.end(1) :]
        )
    page.write_text(text, encoding="utf-8")
    if "models" in names:
        (docs / "performance.svg").write_text(report.chart(), encoding="utf-8")
    return names

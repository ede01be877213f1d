"""One run of the benchmark, and its text."""

import dataclasses
import json

import targets
from brushless._bench import chart, tables
from brushless._bench.records import BRUSHLESS, EAGER, TORCH_COMPILE, Result
from brushless._text import duration
from sections import NEW_TOKENS, SECTIONS


@dataclasses.dataclass
class Report:
    command: str
    machine: dict[str, str]
    results: dict[str, list[Result]] = dataclasses.field(default_factory=dict)
    # What bench/c_call.c printed, or {"failure": reason}.
    c_call: dict | None = None

    def verdicts(self):
        return [verdict for name in SECTIONS for verdict in targets.judge(self, name)]

    def save(self, path):
        fields = dataclasses.asdict(self)
        fields["targets"] = [verdict.to_json() for verdict in self.verdicts()]
        path.write_text(json.dumps(fields, indent=1) + "\n")

    @classmethod
    def load(cls, path):
        fields = json.loads(path.read_text())
        results = {name: [Result.from_json(one) for one in found] for name, found in fields["results"].items()}
        return cls(fields["command"], fields["machine"], results, fields["c_call"])

    def chart(self):
        caption = f"{self.machine['CPU']}, {self.machine['threads']} threads, torch {self.machine['torch']}."
        return chart.draw(self.results.get("models") or self.results.get("main", []), caption)


def _token_rates(results):
    engines = (EAGER, TORCH_COMPILE, BRUSHLESS)
    rows = [
        [result.workload.name]
        + [f"{NEW_TOKENS / seconds:.0f}" if (seconds := result.seconds(name)) else tables.ABSENT for name in engines]
        for result in results
    ]
    return tables.table(["tokens a second", *engines], rows)


def _thread_gains(report):
    """How much quicker the main section's threads are than one."""

    def gain(single, many):
        return tables.figure(single / many if single and many else None)

    engines = (EAGER, BRUSHLESS)
    main = {result.workload.name: result for result in report.results.get("main", [])}
    rows = [
        [single.workload.name] + [gain(single.seconds(name), many.seconds(name)) for name in engines]
        for single in report.results["threads"]
        if (many := main.get(single.workload.name))
    ]
    return tables.table([f"gain from {report.machine['threads']} threads", *engines], rows) if rows else ""


def _c_call(figures):
    if "failure" in figures:
        return f"It did not run: {figures['failure']}"
    rows = [
        ["a plain C function behind a bare libffi closure", duration(figures["closure_ns"] * 1e-9)],
        ["a cached brushless call, guard included", duration(figures["jit_ns"] * 1e-9)],
    ]
    return tables.table(["adding one to eight floats", "time"], rows)


def _section(report, name):
    results = report.results[name]
    parts = [f"### {SECTIONS[name].title}"]
    if name in ("models", "prompt", "decode", "encoders", "main", "finetuning"):
        parts += [f"{title}\n\n{text}" for title, text in tables.details(results).items()]
    else:
        parts.append(tables.steady(results))
    if name == "generation":
        parts.append(_token_rates(results))
    if name == "threads":
        parts.append(_thread_gains(report))
    if name in ("starts", "training", "depth"):
        parts += [tables.starts(results), tables.memory(results)]
    return [*parts, tables.failures(results)]


def markdown(report):
    machine = [[name, value] for name, value in report.machine.items()]
    parts = [f"All figures come from one run of `{report.command}`.", tables.table(["machine", "value"], machine)]
    for name, section in SECTIONS.items():
        if report.results.get(name):
            parts += _section(report, name)
        elif name == "c" and report.c_call:
            parts += [f"### {section.title}", _c_call(report.c_call)]
    if verdicts := report.verdicts():
        met = sum(verdict.passes for verdict in verdicts)
        parts += ["### Targets", f"{met} of {len(verdicts)} are met.", targets.table(verdicts)]
    return "\n\n".join(filter(None, parts)) + "\n"

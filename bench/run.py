"""Race brushless against eager PyTorch, torch.compile and ONNX Runtime. docs/performance.md gives the method."""

import argparse
import json
import math
import pathlib
import shlex
import subprocess
import sys
import tempfile
import time

from brushless.__main__ import add_race_options, positive_integer
from brushless._bench import records, tables
from brushless._bench.session import PEERS, Session
from brushless._doctor import describe_machine
from report import Report, markdown
from sections import CORE, SECTIONS, workloads_of

ROOT = pathlib.Path(__file__).resolve().parent.parent
FIGURES_MARK = "<!-- scripts/bench --publish writes everything below this line. -->"


def parse_options():
    workloads = list(dict.fromkeys(name for section in SECTIONS.values() for name in section.workloads))
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument(
        "--sections",
        nargs="+",
        choices=["core", *SECTIONS],
        default=list(SECTIONS),
        metavar="SECTION",
        help=f"run only these: {', '.join(SECTIONS)}. core stands for {', '.join(CORE)}",
    )
    parser.add_argument(
        "--workloads",
        nargs="+",
        choices=workloads,
        default=workloads,
        metavar="NAME",
        help=f"run only these: {', '.join(workloads)}",
    )
    add_race_options(parser)
    parser.add_argument("--minutes", type=positive_integer, default=math.inf, help="start no workload after this long")
    parser.add_argument(
        "--output", type=pathlib.Path, default=ROOT / "build/bench", metavar="DIR", help="default: build/bench"
    )
    parser.add_argument("--publish", action="store_true", help="write the figures and the chart into docs/")
    parser.add_argument("--load", type=pathlib.Path, metavar="JSON", help="measure nothing, and report an earlier run")
    return parser.parse_args()


def run_c_call():
    build = ROOT / "build/c_call"
    commands = [
        ["cmake", "-S", ROOT, "-B", build, "-G", "Ninja", "-DBRUSHLESS_PYTHON=OFF", "-DBUILD_TESTING=OFF"],
        ["cmake", "--build", build, "--target", "c_call"],
        [build / "c_call"],
    ]
    for command in commands:
        finished = subprocess.run(command, capture_output=True, text=True, check=False)
        if finished.returncode != 0:
            last_line = (finished.stdout + finished.stderr).strip().rpartition("\n")[2]
            return {"failure": f"{pathlib.Path(command[0]).name} ended with status {finished.returncode}: {last_line}"}
    return json.loads(finished.stdout)


def measure(options, report, session):
    def chosen(engines):
        return [engine for engine in engines if engine in options.peers or engine not in PEERS]

    names = [name for name in SECTIONS if name in options.sections or ("core" in options.sections and name in CORE)]
    deadline = time.monotonic() + 60 * options.minutes
    for number, name in enumerate(names, 1):
        section = SECTIONS[name]
        session.say(f"== {section.title} ({number} of {len(names)})")
        if name == "c" and time.monotonic() < deadline:
            report.c_call = run_c_call()
        for workload in workloads_of(section, options.workloads, options.threads):
            if time.monotonic() > deadline:
                session.say("Out of time")
                return
            cold = chosen(section.cold) if options.starts else []
            result = session.measure(workload, chosen(section.engines), cold, section.warm)
            report.results.setdefault(name, []).append(result)
            report.save(options.output / "results.json")
            speedup = result.speedup(records.BRUSHLESS, records.EAGER, records.TORCH_COMPILE)
            outcome = f"{tables.duration(result.seconds(records.BRUSHLESS))}, {tables.times(speedup)}"
            session.say(f"{workload.name}: {result.engines[records.BRUSHLESS].failure or outcome}")


def publish(report, docs):
    page = docs / "performance.md"
    method = page.read_text(encoding="utf-8").partition(FIGURES_MARK)[0]
    picture = "![Times of one call, and of the first two](performance.svg)"
    page.write_text(f"{method}{FIGURES_MARK}\n\n{picture}\n\n{markdown(report)}", encoding="utf-8")
    (docs / "performance.svg").write_text(report.chart(), encoding="utf-8")


def is_sound(report):
    """Whether brushless ran everything, and agreed with eager. A missed target is no failure of the run."""
    return "failure" not in (report.c_call or {}) and all(
        measurement.agrees is not False and (measurement.agrees or name != records.BRUSHLESS)
        for results in report.results.values()
        for result in results
        for name, measurement in result.engines.items()
        if name.startswith(records.BRUSHLESS)
    )


def main():
    options = parse_options()
    options.output.mkdir(parents=True, exist_ok=True)
    if options.load:
        try:
            report = Report.load(options.load)
        except (OSError, ValueError, LookupError, TypeError) as error:
            sys.exit(f"scripts/bench: cannot read a run from {options.load}: {error!r}")
    else:
        machine = describe_machine("transformers", "onnxruntime") | {"threads": str(options.threads)}
        report = Report(shlex.join(["scripts/bench", *sys.argv[1:]]), machine)
        with tempfile.TemporaryDirectory(prefix="brushless-bench-", ignore_cleanup_errors=True) as folder:
            session = Session(pathlib.Path(folder), options.rounds)
            try:
                measure(options, report, session)
            except KeyboardInterrupt:
                session.say("Interrupted")
    if not report.results and not report.c_call:
        sys.exit("scripts/bench: nothing was measured. Do the chosen sections hold any of the chosen workloads?")
    report.save(options.output / "results.json")
    (options.output / "chart.svg").write_text(report.chart(), encoding="utf-8")
    print(f"\n{markdown(report)}\nWrote results.json and chart.svg in {options.output}")
    if options.publish:
        publish(report, ROOT / "docs")
        print("Wrote docs/performance.md and docs/performance.svg")
    if not is_sound(report):
        sys.exit("scripts/bench: brushless failed or disagreed with eager, as the tables show")


if __name__ == "__main__":
    main()

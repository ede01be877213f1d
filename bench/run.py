"""Race brushless against eager, torch.compile, ONNX Runtime, OpenVINO and llama.cpp. See docs/performance.md."""

import argparse
import concurrent.futures
import datetime
import hashlib
import importlib.util
import json
import math
import multiprocessing
import pathlib
import shlex
import subprocess
import sys
import tempfile
import time

import page
from brushless.__main__ import add_race_options, positive_integer
from brushless._bench import records, tables
from brushless._bench.session import Session
from brushless._doctor import describe_machine
from brushless._text import duration
from report import Report, markdown
from sections import CORE, SECTIONS, WORKLOADS_FILE, workloads_of

ROOT = pathlib.Path(__file__).resolve().parent.parent
PACKAGES = ("transformers", *records.RUNTIMES, "llama-cpp-python")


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
    parser.add_argument(
        "--peer-cache",
        type=pathlib.Path,
        default=ROOT / "build/peer-cache",
        metavar="DIR",
        help="keep the peers' exported models here (default: build/peer-cache)",
    )
    parser.add_argument("--publish", action="store_true", help="write each section that ran in full into docs/")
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


def exports_of(workload, machine, cache):
    """The folder of a workload's exported models. Its name changes with whatever they are made from."""
    origin = [
        WORKLOADS_FILE.read_text(encoding="utf-8"),
        pathlib.Path(workload.spec.rpartition(":")[0]).read_text(encoding="utf-8"),
        workload.keywords,
        workload.bits,
        [machine[name] for name in ("torch", *PACKAGES)],
    ]
    digest = hashlib.sha256(json.dumps(origin).encode()).hexdigest()
    return cache.resolve() / f"{workload.spec.rpartition(':')[2]}-{digest[:12]}"


def measure_by(module, job):
    """Only the child needs transformers."""
    return importlib.import_module(module).measure(job)


def race_by(module, job):
    """For a section whose file has a race of its own."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(measure_by, module, job).result()
        except Exception as error:
            failure = records.Measurement(failure=f"{type(error).__name__}: {error}".partition("\n")[0])
            return records.Result(job.workload, {records.BRUSHLESS: failure})


def outcome(result):
    ours = result.engines[records.BRUSHLESS]
    if ours.failure:
        return ours.failure
    if peer := result.fastest_peer():
        return f"{duration(ours.seconds)}, {tables.figure(result.speedup(records.BRUSHLESS))} against {peer}"
    return f"starts in {duration(result.seconds(records.BRUSHLESS, 'cold'))}"


def measure(options, report, session):
    def chosen(engines):
        return [engine for engine in engines if engine not in left_out]

    left_out = set(records.PEERS) - set(options.peers)
    if importlib.util.find_spec("llama_cpp") is None:
        session.say("llama.cpp is left out. To race it: .venv/bin/pip install llama-cpp-python")
        left_out.add(records.LLAMA_CPP)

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
            if not cold and not section.engines:
                continue
            exports = exports_of(workload, report.machine, options.peer_cache)
            if section.file == WORKLOADS_FILE:
                result = session.measure(workload, chosen(section.engines), cold, section.warm, exports)
            else:
                job = records.Job(workload, chosen(section.engines), options.rounds, options.seconds, str(exports))
                result = race_by(section.file.stem, job)
            report.results.setdefault(name, []).append(result)
            report.save(options.output / "results.json")
            session.say(f"{workload.name}: {outcome(result)}")


def is_sound(report):
    """Whether brushless ran everything, and agreed with eager. A missed target is no failure of the run."""

    def ran(result, ours):
        return not ours.failure and (ours.agrees or records.EAGER not in result.engines)

    return "failure" not in (report.c_call or {}) and all(
        measurement.agrees is not False and (name != records.BRUSHLESS or ran(result, measurement))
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
        machine = describe_machine(*PACKAGES) | {"threads": str(options.threads), "date": str(datetime.date.today())}
        report = Report(shlex.join(["scripts/bench", *sys.argv[1:]]), machine)
        with tempfile.TemporaryDirectory(prefix="brushless-bench-", ignore_cleanup_errors=True) as folder:
            session = Session(pathlib.Path(folder), options.rounds, options.seconds)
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
        names = page.publish(report, ROOT / "docs")
        print(f"Published in docs/performance.md: {', '.join(names) or 'nothing, since no section ran in full'}")
    if not is_sound(report):
        sys.exit("scripts/bench: brushless failed or disagreed with eager, as the tables show")


if __name__ == "__main__":
    main()

"""Compile PyTorch programs to native CPU code: measure them, inspect them and export them."""

from __future__ import annotations

import argparse
import dataclasses
import functools
import json
import os
import pathlib
import sys
import tempfile
from collections.abc import Callable, Sequence

import brushless
from brushless import _disk_cache, _doctor, _spec, _text
from brushless._bench import chart, records, session, tables

_PROGRAM_HELP = (
    "module:callable or file.py:callable. The callable returns (function or module, tuple or dict of arguments)."
)


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, not {text!r}")
    return int(text)


def add_race_options(parser: argparse.ArgumentParser) -> None:
    """The options that scripts/bench has too."""
    parser.add_argument(
        "--peers",
        nargs="*",
        choices=records.PEERS,
        default=records.PEERS,
        metavar="PEER",
        help=f"race only these beside eager: {', '.join(records.PEERS)}",
    )
    cores = len(os.sched_getaffinity(0))
    parser.add_argument("--threads", type=positive_integer, default=cores, help=f"for every engine (default: {cores})")
    parser.add_argument("--rounds", type=positive_integer, default=session.ROUNDS, help="the most turns for an engine")
    parser.add_argument(
        "--seconds",
        type=positive_integer,
        default=session.ENGINE_SECONDS,
        help="end a race once it has taken this long for each engine (default: %(default)s)",
    )
    parser.add_argument("--no-starts", dest="starts", action="store_false", help="skip the cold and warm starts")


def _bench(options: argparse.Namespace) -> int:
    _spec.find_builder(options.program)
    if options.output:
        options.output.mkdir(parents=True, exist_ok=True)
    workload = records.Workload(options.program.rpartition(":")[2], options.program, options.threads, options.gradients)
    engines = [records.BRUSHLESS, records.BRUSHLESS_FROZEN, *options.peers]
    started = [name for name in engines if name in (records.BRUSHLESS, records.TORCH_COMPILE) and options.starts]
    with tempfile.TemporaryDirectory(prefix="brushless-bench-", ignore_cleanup_errors=True) as folder:
        race = session.Session(pathlib.Path(folder), options.rounds, options.seconds)
        result = race.measure(workload, engines, started, started)
    if failure := result.engines[records.EAGER].failure:
        raise _spec.SpecError(f"{options.program} does not run: {failure}")
    for title, text in tables.details([result]).items():
        print(f"\n{title}\n\n{text}")
    print(f"\n{tables.failures([result])}")
    if options.output:
        machine = _doctor.describe_machine(*records.RUNTIMES)
        report = {"machine": machine, "result": dataclasses.asdict(result)}
        (options.output / "results.json").write_text(json.dumps(report, indent=1))
        picture = chart.draw([result], f"{machine['CPU']}, {options.threads} threads.")
        (options.output / "chart.svg").write_text(picture, encoding="utf-8")
    return 0 if result.engines[records.BRUSHLESS].agrees else 1


def _explain(options: argparse.Namespace) -> int:
    program = _spec.build(options.program)
    import torch

    compiled = brushless.compile(program.target)
    call = functools.partial(program.around(compiled), *program.arguments)
    with torch.set_grad_enabled(options.gradients):
        for _ in range(options.calls):
            call()
        report = brushless.explain(compiled, run=call if options.html else None)
    print(report)
    if options.html:
        options.html.parent.mkdir(parents=True, exist_ok=True)
        report.write_html(options.html)
        print(f"Wrote {options.html}")
    return 0


def _dimension(text: str) -> tuple[str, int]:
    argument, _, axis = text.rpartition(":")
    if not argument or not axis.removeprefix("-").isdecimal():
        raise argparse.ArgumentTypeError(f"expected ARGUMENT:AXIS, such as 0:1 or input_ids:1, not {text!r}")
    return argument, int(axis)


def _export(options: argparse.Namespace) -> int:
    program = _spec.build(options.program)
    if program.caller is not None:
        raise _spec.SpecError(f"{options.program} returns code that calls its target, which cannot be exported")
    by_name = dict(zip(program.names, program.arguments, strict=False))
    known = by_name or {str(place): value for place, value in enumerate(program.arguments)}
    for argument, axis in options.dynamic:
        if argument not in known:
            raise _spec.SpecError(f"there is no argument {argument!r} to make dynamic, only {', '.join(known)}")
        try:
            brushless.mark_dynamic(known[argument], axis)
        except (TypeError, IndexError) as error:
            raise _spec.SpecError(f"--dynamic {argument}:{axis}: {error}") from error
    try:
        brushless.export(program.target, by_name or program.arguments, options.path, target=options.target)
    except (TypeError, ValueError) as error:
        raise _spec.SpecError(f"cannot export {options.program}: {error}") from error
    print(f"Wrote {options.path}.o and {options.path}.h")
    return 0


def _cache(options: argparse.Namespace) -> int:
    folder = _disk_cache.folder()
    if folder is None:
        print("The disk cache is off. Set BRUSHLESS_CACHE_DIR to a folder to turn it on.")
        return 0
    sizes = _disk_cache.entries(folder)
    print(f"folder:  {folder}\nentries: {len(sizes)}\nsize:    {_text.size(sum(sizes.values()))}")
    if options.clear:
        for path in sizes:
            path.unlink(missing_ok=True)
        print("Cleared.")
    return 0


def _doctor_command(options: argparse.Namespace) -> int:
    settings = {name: value for name, value in os.environ.items() if name.startswith("BRUSHLESS_")}
    for name, value in (_doctor.describe_machine() | {"cache": str(_disk_cache.folder() or "off")} | settings).items():
        print(f"{name + ':':11} {value}")
    is_whole = False
    try:
        lines, is_whole = _doctor.examine_torch(options.self_test)
        print(*lines, sep="\n")
        problem = _doctor.self_check()
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
    print(f"self-check: {'passed' if problem is None else f'FAILED: {problem}'}")
    return 0 if problem is None and is_whole else 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="brushless", description=__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"brushless {brushless.__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    def add_command(name: str, run: Callable[[argparse.Namespace], int], summary: str) -> argparse.ArgumentParser:
        description = f"{summary[0].upper()}{summary[1:]}."
        # An abbreviation that works today would break when an option is added.
        command = commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
        command.set_defaults(run=run)
        return command

    bench = add_command("bench", _bench, "race a program under brushless against eager and other compilers")
    explain = add_command("explain", _explain, "run a program, and list its graph breaks, host calls and retraces")
    export = add_command("export", _export, "write a program as an object file and a C header")
    cache = add_command("cache", _cache, "show the disk cache of compiled kernels, or clear it")
    doctor = add_command("doctor", _doctor_command, "print versions and CPU features, and check that compiling works")

    for command in (bench, explain, export):
        command.add_argument("program", help=_PROGRAM_HELP)
    for command in (bench, explain):
        command.add_argument("--gradients", action="store_true", help="leave gradients on, as training needs")
    add_race_options(bench)
    bench.add_argument("--output", type=pathlib.Path, metavar="DIR", help="write results.json and chart.svg here")
    explain.add_argument("--calls", type=positive_integer, default=3, help="how often to call it (default: 3)")
    explain.add_argument("--html", type=pathlib.Path, metavar="FILE", help="also time each kernel, and write a page")
    export.add_argument("path", metavar="DIR/NAME", help="write NAME.o and NAME.h in DIR")
    export.add_argument("--target", help="x86-64-v2, x86-64-v3, x86-64-v4 or aarch64 (default: this CPU)")
    export.add_argument(
        "--dynamic",
        type=_dimension,
        nargs="+",
        action="extend",
        default=[],
        metavar="ARGUMENT:AXIS",
        help="keep these sizes open. An argument goes by its position from 0, or by its key in a dict",
    )
    cache.add_argument("--clear", action="store_true", help="remove every entry")
    doctor.add_argument("--self-test", action="store_true", help="run the self-test anew, on any release of torch")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        return int(options.run(options))
    except (_spec.SpecError, brushless.Unsupported, OSError) as error:
        print(f"brushless: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())

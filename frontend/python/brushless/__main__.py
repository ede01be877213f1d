"""Compile PyTorch programs to native CPU code: measure them, inspect them and export them."""

from __future__ import annotations

import argparse
import dataclasses
import functools
import json
import os
import pathlib
import re
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import brushless
from brushless import _disk_cache, _doctor, _spec, _text
from brushless._bench import chart, records, session, tables

_PROGRAM_HELP = (
    "module:name, file.py:name or model.pt2. The name is that of a module or a function, given with --input, "
    "or of a callable that returns (function or module, tuple or dict of arguments)."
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
    _spec.find(options.program)
    if options.output:
        options.output.mkdir(parents=True, exist_ok=True)
    name = os.path.basename(options.program).rpartition(":")[2]
    workload = records.Workload(name, options.program, options.threads, options.gradients, inputs=options.input)
    exported = [records.BRUSHLESS_EXPORTED] if options.exported else []
    engines = [records.BRUSHLESS, records.BRUSHLESS_FROZEN, *exported, *options.peers]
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
    return 0 if all(result.engines[name].agrees for name in (records.BRUSHLESS, *exported)) else 1


def _explain(options: argparse.Namespace) -> int:
    program = _spec.build(options.program, options.input)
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


def _plain_name(name: str) -> str:
    """past.0.key, for that and for past[0]['key']."""
    return ".".join(re.findall(r"[^][.'\"]+", name))


def _mark_dynamic(program: _spec.Program, args: Any, argument: str, axis: int) -> None:
    """Marks every tensor that lies under the name."""
    import torch

    from brushless._export.values import leaves, name_arguments

    named = name_arguments(program.target, args)
    tensors = [
        (f"{_plain_name(name)}.", leaf)
        for place, (key, value) in enumerate(named.items())
        for alias in (key, str(place))
        for name, leaf in leaves(alias, value)
        if isinstance(leaf, torch.Tensor)
    ]
    chosen = [tensor for name, tensor in tensors if name.startswith(f"{_plain_name(argument)}.")]
    if not chosen:
        known = ", ".join(name[:-1] for name, _ in tensors if not name[0].isdecimal()) or "constants"
        raise _spec.SpecError(f"there is no tensor {argument!r} to make dynamic, only {known}")
    try:
        for tensor in chosen:
            brushless.mark_dynamic(tensor, axis)
    except IndexError as error:
        raise _spec.SpecError(f"--dynamic {argument}:{axis}: {error}") from error


def _export(options: argparse.Namespace) -> int:
    program = _spec.build(options.program, options.input)
    if program.caller is not None:
        raise _spec.SpecError(f"{options.program} returns code that calls its target, which cannot be exported")
    args = dict(zip(program.names, program.arguments, strict=False)) or program.arguments
    for argument, axis in options.dynamic:
        _mark_dynamic(program, args, argument, axis)
    settings = {name: getattr(options, name) for name in ("target", "system", "weight_file", "thread_pool")}
    try:
        brushless.export(program.target, args, options.path, **settings)
    except (TypeError, ValueError) as error:
        raise _spec.SpecError(f"cannot export {options.program}: {error}") from error
    stem = options.path.removesuffix(".o")
    print(f"Wrote {stem}.o{f', {stem}.weights' if options.weight_file else ''} and {stem}.h")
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
        command.add_argument(
            "--input",
            action="append",
            default=[],
            metavar="SHAPE[:DTYPE]",
            help="a random tensor as the next argument, such as 1x3x224x224 or 2x16:int64",
        )
    for command in (bench, explain):
        command.add_argument("--gradients", action="store_true", help="leave gradients on, as training needs")
    add_race_options(bench)
    bench.add_argument("--exported", action="store_true", help="also time the exported object, which needs cc")
    bench.add_argument("--output", type=pathlib.Path, metavar="DIR", help="write results.json and chart.svg here")
    explain.add_argument("--calls", type=positive_integer, default=3, help="how often to call it (default: 3)")
    explain.add_argument("--html", type=pathlib.Path, metavar="FILE", help="also time each kernel, and write a page")
    export.add_argument("path", metavar="DIR/NAME", help="write NAME.o and NAME.h in DIR")
    export.add_argument(
        "--target",
        action="append",
        help="x86-64-v2, x86-64-v3, x86-64-v4 or aarch64, or several with commas between (default: this CPU)",
    )
    export.add_argument("--system", default="linux", help="linux, windows or macos (default: linux)")
    export.add_argument("--weight-file", action="store_true", help="put the weights into NAME.weights")
    export.add_argument("--thread-pool", action="store_true", help="also write brushless_threads.c")
    export.add_argument(
        "--dynamic",
        type=_dimension,
        nargs="+",
        action="extend",
        default=[],
        metavar="ARGUMENT:AXIS",
        help="keep these sizes open. An argument goes by its position or its name, and a part of one as in past.0",
    )
    cache.add_argument("--clear", action="store_true", help="remove every entry")
    doctor.add_argument("--self-test", action="store_true", help="run the self-test anew, on any release of torch")
    return parser


def _describe_exception(error: BaseException) -> str:
    """With the innermost line that is neither ours nor torch's."""
    libraries = tuple(sys.modules[name].__path__[0] for name in ("brushless", "torch") if name in sys.modules)
    lines = [
        f"{frame.filename}:{frame.lineno}: "
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((*libraries, "<"))
    ]
    return f"{''.join(lines[-1:])}{type(error).__name__}: {error}"


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        return int(options.run(options))
    except (_spec.SpecError, brushless.Unsupported, OSError) as error:
        print(f"brushless: error: {error}", file=sys.stderr)
        return 2
    except Exception as error:
        print(f"brushless: error: {_describe_exception(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())

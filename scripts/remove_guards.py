#!/usr/bin/env python3
"""Show that the random Python programs need every kind of guard.

A scratch copy of the source is built with one kind removed at a time, and sweep_python.py must then fail.
"""

import argparse
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile

ROOT = pathlib.Path(__file__).resolve().parents[1]
SOURCES = ("cmake", "include", "support", "ir", "runtime", "codegen", "frontend", "bench", "examples")

# Columns: the file in the recorder, text that occurs once in it, and what replaces that text.
REMOVALS = {
    "constant": ("cached/guard_helpers.c", "bl_is_same_constant(actual, expected) ? 0 : label", "0"),
    "constant entry": ("cached/guard_helpers.c", "bl_is_same_constant(value, entry->value)", "value != NULL"),
    "absent entry": (
        "cached/guard_helpers.c",
        "(value != NULL) == (entry->expectation == BL_EXPECT_PRESENT)",
        "value != NULL || entry->expectation == BL_EXPECT_ABSENT",
    ),
    "keys": ("cached/guard_helpers.c", "!has_keys(dict, group->keys)", "false"),
    "class": (
        "cached/guard_helpers.c",
        "!accept(entry, bl_type_entry(type, entry->key, entry->base_class))",
        "!accept(entry, bl_type_entry(type, entry->key, entry->base_class)) && false",
    ),
    "thread-local state": (
        "cached/guard_helpers.c",
        "memcmp(&thread_state, expected, sizeof thread_state) == 0",
        "true",
    ),
    "number of modes": ("cached/guard_helpers.c", "bl_torch_mode_count() == mode_count", "true"),
    "no attributes": ("cached/guard_helpers.c", "PyDict_GET_SIZE(*dict) > 0", "false"),
    "no other name": ("cached/guard_helpers.c", "return !has_repeat;", "return true;"),
    "type": ("guards/values.c", "if (needs_type_guard(source))", "if (false)"),
    "length": (
        "guards/values.c",
        "source->guards.length >= 0 || source->guards.is_not_empty",
        "source->guards.is_not_empty",
    ),
    "not empty": (
        "guards/values.c",
        "source->guards.length >= 0 || source->guards.is_not_empty",
        "source->guards.length >= 0",
    ),
    "same object": (
        "guards/values.c",
        "bl_check_guard(check, value, BL_EQUAL, bl_source_register(writer->recorder, source->alias),",
        "bl_check_guard(check, value, BL_EQUAL, value,",
    ),
    "other object": ("guards/identities.c", "index < recorder->distinct.count", "false"),
    "exists": ("guards/values.c", "may_be_null && source->fetch != BL_FETCH_CONSTANT", "false"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=f"any of: {', '.join(REMOVALS)}")
    parser.add_argument("--count", type=int, default=10_000, help="how many programs may run for each kind")
    options = parser.parse_args()
    if unknown := set(options.kinds) - set(REMOVALS):
        parser.error(f"no such kind of guard: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as directory:
        scratch = pathlib.Path(directory)
        for name in SOURCES:
            shutil.copytree(ROOT / name, scratch / name)
        shutil.copy(ROOT / "CMakeLists.txt", scratch)
        flags = ["-DBUILD_TESTING=OFF", "-DCMAKE_BUILD_TYPE=None", f"-DPython_EXECUTABLE={sys.executable}"]
        subprocess.run(["cmake", "-B", "build", "-G", "Ninja", *flags], cwd=scratch, check=True, stdout=subprocess.PIPE)
        unnoticed = [kind for kind in options.kinds or REMOVALS if not is_noticed(scratch, kind, options.count)]
    print(f"Not noticed: {', '.join(unnoticed)}" if unnoticed else "Every removal was noticed.")
    return 1 if unnoticed else 0


def is_noticed(scratch, kind, count):
    name, text, replacement = REMOVALS[kind]
    path = scratch / "frontend" / "python" / "recorder" / name
    original = path.read_text()
    if original.count(text) != 1:
        sys.exit(f"{name} should hold this once: {text}")
    path.write_text(original.replace(text, replacement))
    subprocess.run(
        ["ninja", "-C", "build", "_native", "package_files"], cwd=scratch, check=True, stdout=subprocess.PIPE
    )
    path.write_text(original)
    sweep = [sys.executable, ROOT / "scripts" / "sweep_python.py", f"--count={count}", "--failures=1", "--no-shrink"]
    environment = os.environ | {"PYTHONPATH": str(scratch / "build" / "package")}
    done = subprocess.run(sweep, env=environment, stdout=subprocess.PIPE, text=True)
    failure = next((line for line in done.stdout.splitlines() if line.startswith("== seed")), None)
    print(f"{kind}: " + (f"fails at {failure[3:]}" if failure else "no program failed"), flush=True)
    return failure is not None


if __name__ == "__main__":
    sys.exit(main())

"""Starts the self-test's process, and keeps what it has found in the disk cache."""

import contextlib
import dataclasses
import hashlib
import json
import os
import pathlib
import signal
import subprocess
import sys
import tempfile

import torch

from brushless import _disk_cache, _native
from brushless._report import LOGGER
from brushless._self_test import CALLS, Faults

_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from brushless._self_test.runner import main; main()"


@dataclasses.dataclass
class Outcome:
    faults: Faults = dataclasses.field(default_factory=dict)
    # torch's functions that have a rule and are gone, where that turns nothing off.
    unrecognized: list[str] = dataclasses.field(default_factory=list)
    # False if the machine may be to blame, as when a check was killed or had no memory.
    is_lasting: bool = True


def identity() -> str:
    """Changes with the installed torch, Python and brushless."""
    files = [os.stat(module.__file__ or "") for module in (torch, torch._C, _native)]
    stamps = [(file.st_size, int(file.st_mtime)) for file in files]
    facts = (str(torch.__version__), torch.version.git_version, sys.version, _native.version, stamps)
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def _path() -> pathlib.Path | None:
    folder = _disk_cache.folder()
    return None if folder is None else folder / f"{identity()}{_disk_cache.SELF_TEST_SUFFIX}"


def _parse(text: str) -> Outcome:
    fields = json.loads(text)
    faults = {str(name): str(reason) for name, reason in dict(fields["faults"]).items()}
    return Outcome(faults, list(map(str, fields["unrecognized"])), bool(fields["is_lasting"]))


def load() -> Outcome | None:
    """As with kernels, a file that is damaged, or that another user could have written, is a miss."""
    if (path := _path()) is None:
        return None
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError), path.open() as file:
        status = os.fstat(file.fileno())
        if status.st_uid == os.geteuid() and status.st_mode & 0o022 == 0:
            return _parse(file.read())
    return None


def _store(outcome: Outcome) -> None:
    if (path := _path()) is None:
        return
    with contextlib.suppress(OSError):
        path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
            json.dump(dataclasses.asdict(outcome), file)
        os.replace(file.name, path)


def _interpreter() -> str:
    """Where Python is embedded or frozen, `sys.executable` would start the application again."""
    if os.path.basename(sys.executable or "").startswith("python"):
        return sys.executable
    return os.path.join(sys.exec_prefix, "bin", "python3")


def _run() -> Outcome:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("BRUSHLESS_")}
    # The checks' kernels are of no use to the program.
    environment |= {"BRUSHLESS_CACHE_DIR": "", "OMP_WAIT_POLICY": "passive"}
    command = [_interpreter(), "-c", _PROGRAM, *(entry for entry in sys.path if isinstance(entry, str))]
    try:
        done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        return Outcome({CALLS: f"the self-test could not start: {error}"}, is_lasting=False)
    if done.returncode == -signal.SIGINT:
        raise KeyboardInterrupt
    # Whatever else was printed comes before.
    _, is_there, text = done.stdout.decode(errors="replace").rpartition(identity())
    if is_there:
        return _parse(text.partition("\n")[0])
    lines = done.stderr.decode(errors="replace").strip().splitlines()
    why = (
        lines[-1] if done.returncode != 0 and lines else f"it gave no outcome for this torch (status {done.returncode})"
    )
    return Outcome({CALLS: f"the self-test did not finish: {why}"}, is_lasting=False)


def renew() -> Outcome:
    LOGGER.info("running the self-test on torch %s", torch.__version__)
    outcome = _run()
    if outcome.is_lasting:
        _store(outcome)
    return outcome

"""Measures workloads in fresh processes, each with caches of its own."""

from __future__ import annotations

import dataclasses
import json
import os
import pathlib
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Sequence

from brushless._bench import records
from brushless._bench.records import Job, Measurement, Result, Workload

ROUNDS = 21
ENGINE_SECONDS = 2
# Times the import before the harness has paid for it. Every engine's clock starts after torch's own.
_BOOTSTRAP = """\
import time
import torch
began = time.perf_counter()
import brushless
seconds = time.perf_counter() - began
from brushless._bench import worker
worker.main(seconds)
"""
_PRECOMPILE_HEADERS = "import torch; torch.compile(lambda values: values + 1)(torch.ones(64))"


class WorkerError(Exception):
    """The process ended with no result."""


class Session:
    def __init__(self, folder: pathlib.Path, rounds: int = ROUNDS, seconds: float = ENGINE_SECONDS) -> None:
        self._folder = folder
        self._rounds = rounds
        self._seconds = seconds
        self._began = time.monotonic()
        self._has_headers = False
        # For each compiler, the cache that its latest cold start left.
        self._caches = {name: self._empty_cache() for name in (records.TORCH_COMPILE, records.BRUSHLESS)}

    def say(self, text: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
        print(f"[{minutes:2}:{seconds:02}] {text}", file=sys.stderr, flush=True)

    def _empty_cache(self) -> str:
        return tempfile.mkdtemp(dir=self._folder)

    def _precompile_headers(self) -> None:
        """Inductor does this once on a machine, outside its cache, so no one workload should pay for it."""
        if not self._has_headers:
            self.say("letting torch.compile precompile its headers, untimed")
            subprocess.run([sys.executable, "-c", _PRECOMPILE_HEADERS], capture_output=True, check=False)
            self._has_headers = True

    def _run(self, job: Job) -> Result:
        answer = self._folder / "answer.json"
        answer.unlink(missing_ok=True)
        environment = os.environ | {
            "OMP_NUM_THREADS": str(job.workload.threads),
            "BRUSHLESS_DEBUG": "0",
            "BRUSHLESS_CACHE_DIR": self._caches[records.BRUSHLESS],
            "TORCHINDUCTOR_CACHE_DIR": self._caches[records.TORCH_COMPILE],
        }
        command = [sys.executable, "-c", _BOOTSTRAP, json.dumps(dataclasses.asdict(job)), str(answer)]
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            status = subprocess.run(command, env=environment, stdout=log, stderr=log, check=False).returncode
            log.seek(0)
            output = log.read().strip()
        if answer.exists():
            return Result.from_json(json.loads(answer.read_text()))
        if status < 0:
            raise WorkerError(f"the process died of {signal.Signals(-status).name}")
        raise WorkerError(output.rpartition("\n")[2] or f"the process ended with status {status}")

    def _attempt(
        self, workload: Workload, engines: Sequence[str], rounds: int = 0, exports: pathlib.Path | None = None
    ) -> Result:
        try:
            return self._run(Job(workload, engines, rounds, self._seconds, str(exports or self._empty_cache())))
        except WorkerError as error:
            return Result(workload, {name: Measurement(failure=str(error)) for name in engines})

    def measure(
        self,
        workload: Workload,
        engines: Sequence[str],
        cold: Collection[str] = (),
        warm: Collection[str] = (),
        exports: pathlib.Path | None = None,
    ) -> Result:
        """Times the cold and warm starts of those engines, and then races `engines`, if any, against eager.

        `exports` is a folder that keeps this workload's exported models between runs.
        """
        starts: dict[tuple[str, str], Measurement] = {}
        if records.TORCH_COMPILE in cold:
            self._precompile_headers()
        for name in cold:
            self.say(f"{workload.name}: cold start of {name}")
            if name in self._caches:
                self._caches[name] = self._empty_cache()
            starts[name, "cold"] = self._attempt(workload, [name]).engines[name]
        # The first to start in the race is having a warm start anyway. It should be the one whose start is longest.
        racers = sorted({*engines, records.EAGER}, key=lambda name: (name != records.TORCH_COMPILE, name))
        result = Result(workload)
        if engines:
            self.say(f"{workload.name}: racing {', '.join(racers)}")
            result = self._attempt(workload, racers, self._rounds, exports)
        for name, measurement in result.engines.items():
            if name not in cold:
                measurement.warm = None
        for name in warm:
            if name in cold and not result.engines.get(name, Measurement()).warm:
                self.say(f"{workload.name}: warm start of {name}")
                starts[name, "warm"] = self._attempt(workload, [name]).engines[name]
        for (name, kind), found in starts.items():
            measurement = result.engines.setdefault(name, Measurement())
            measurement.failure = measurement.failure or found.failure
            setattr(measurement, kind, found.warm)
        return result

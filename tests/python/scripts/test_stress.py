"""A short run of scripts/stress.py."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[3] / "scripts" / "stress.py"


@pytest.mark.parametrize(
    "options",
    [
        "--count 60 --least-native 0.8",
        pytest.param("--count 30 --uncompiled", marks=pytest.mark.skip_sanitized),
    ],
)
def test_invariants_hold(options, monkeypatch):
    # The debug setting runs each segment twice and compares, which means nothing while other threads draw and write.
    monkeypatch.delenv("BRUSHLESS_DEBUG", raising=False)
    finished = subprocess.run([sys.executable, SCRIPT, *options.split()], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr

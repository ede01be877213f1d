"""A quick share of each sweep in scripts/."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[3] / "scripts"


# The tests of operators, of random graphs and of models run the same C code.
@pytest.mark.skip_sanitized
@pytest.mark.parametrize(
    "command",
    [
        "sweep_operators.py --every 12 --samples 2 --writes --least-native 0.5",
        "sweep_operators.py --every 17 --samples 2 --dtypes float32 --awkward --dynamic --numbers",
        "sweep_operators.py --every 13 --samples 2 --dtypes float32 --gradients",
        "sweep_training.py --count 2",
        "sweep_programs.py --count 100 --least-native 0.7",
        "sweep_models.py --match ^(llama|t5|resnet|vit|whisper)$",
        "sweep_layer_values.py --count 20",
        "document_operators.py --check",
    ],
)
def test_script_passes(command):
    script, *options = command.split()
    finished = subprocess.run([sys.executable, SCRIPTS / script, *options], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr

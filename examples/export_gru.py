"""Exports a GRU that keeps its state in a buffer, and streams a signal through it from a C program.

python examples/export_gru.py [DIRECTORY]
"""

import subprocess
import sys
from pathlib import Path

import brushless
import torch
from torch import nn

BLOCK = 64


class Filter(nn.Module):
    """Takes a block of samples of any length, and gives as many."""

    def __init__(self) -> None:
        super().__init__()
        self.gru = nn.GRU(1, 32, num_layers=2)
        self.mix = nn.Linear(32, 1)
        self.register_buffer("hidden", torch.zeros(2, 32))

    def forward(self, samples: torch.Tensor) -> torch.Tensor:
        states, self.hidden = self.gru(samples[:, None], self.hidden)
        return samples + self.mix(states)[:, 0]


def main() -> int:
    directory = Path(sys.argv[1] if len(sys.argv) > 1 else "build/gru")
    model = Filter().eval()
    example = torch.zeros(BLOCK)
    brushless.mark_dynamic(example, 0)
    brushless.export(model, (example,), directory / "gru")

    program = directory / "stream_gru"
    source = Path(__file__).with_name("stream_gru.c")
    subprocess.run(["cc", "-O2", f"-I{directory}", source, directory / "gru.o", "-lm", "-o", program], check=True)

    signal = torch.linspace(0, 90, 20 * BLOCK + 1).sin()
    filtered = subprocess.run([program], input=signal.numpy().tobytes(), stdout=subprocess.PIPE, check=True).stdout
    with torch.no_grad():
        worst = (torch.frombuffer(bytearray(filtered), dtype=torch.float32) - model(signal)).abs().max().item()
    print(f"In blocks, {program} differs from eager on the whole signal by at most {worst:.1e}")
    return 0 if worst < 1e-5 else 1


if __name__ == "__main__":
    sys.exit(main())

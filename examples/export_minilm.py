"""Exports pretrained MiniLM with dynamic batch and length, and runs it from a C program with no Python in it.

The same program can be built for Windows and run under wine, or built for AArch64 and run under QEMU.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import brushless
import torch
from transformers import AutoModel, AutoTokenizer

NAME = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["The motor has no brushes.", "Compilers turn programs into machine code, ahead of time or not.", "Hello"]
# The options of export, the C compiler, and what runs the program.
PLATFORMS = {
    "native": ({}, "cc", []),
    "windows": ({"system": "windows"}, "x86_64-w64-mingw32-gcc", ["wine"]),
    "aarch64": ({"target": "aarch64"}, "aarch64-linux-gnu-gcc", ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", nargs="?", type=Path, default="build/minilm")
    parser.add_argument("--platform", choices=PLATFORMS, default="native")
    options = parser.parse_args()
    directory, (settings, compiler, emulator) = options.directory, PLATFORMS[options.platform]
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    model = AutoModel.from_pretrained(NAME).eval()

    def embed(tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states = model(input_ids=tokens, attention_mask=mask).last_hidden_state
        return torch.nn.functional.normalize((states * mask.unsqueeze(-1)).sum(1), dim=-1)

    def tokenize(sentences: list[str]) -> tuple[torch.Tensor, torch.Tensor]:
        batch = tokenizer(sentences, padding=True, return_tensors="pt")
        return batch["input_ids"], batch["attention_mask"]

    example = tokenize(["An example", "of any size will do."])
    for tensor in example:
        brushless.mark_dynamic(tensor, 0)
        brushless.mark_dynamic(tensor, 1)
    brushless.export(embed, example, directory / "minilm", **settings)

    program = directory / ("run_minilm.exe" if options.platform == "windows" else "run_minilm")
    sources = [Path(__file__).with_name("run_minilm.c"), directory / "minilm.o"]
    subprocess.run([compiler, "-O2", f"-I{directory}", *sources, "-lm", "-o", program], check=True)

    worst = 0.0
    for sentences in (SENTENCES, SENTENCES[:1]):
        tokens, mask = tokenize(sentences)
        numbers = [*tokens.shape, *tokens.flatten().tolist(), *mask.flatten().tolist()]
        printed = subprocess.run(
            [*emulator, program], input=" ".join(map(str, numbers)), text=True, stdout=subprocess.PIPE, check=True
        ).stdout
        actual = torch.tensor([[float(word) for word in line.split()] for line in printed.splitlines()])
        with torch.no_grad():
            worst = max(worst, (actual - embed(tokens, mask)).abs().nan_to_num(1.0).max().item())
    print(f"{program} differs from eager by at most {worst:.1e}")
    return 0 if worst < 1e-4 else 1


if __name__ == "__main__":
    sys.exit(main())

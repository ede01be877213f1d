"""The C program of examples/export_smollm.py against llama.cpp, both at 4 bits, on every core.

python bench/exported_decoder.py [DIRECTORY]

The directory keeps the program and the peer's file between runs.
"""

import importlib
import pathlib
import re
import statistics
import subprocess
import sys
import time

import brushless
import generation
import torch
import transformers

sys.path.append(str(pathlib.Path(__file__).parents[1] / "examples"))
EXAMPLE = importlib.import_module("export_smollm")
ROUNDS, SHORT_PROMPT, CONTEXT, NO_END_TOKEN = 9, 32, 128, -1


def run_program(directory, prompt, count):
    """The seconds from before the process exists to its first token, and for each later token."""
    command = [directory / "run_smollm", directory / "smollm.weights", *map(str, (count, NO_END_TOKEN, *prompt))]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        first = time.perf_counter() - began
        report = process.stderr.read()
    return first, float(re.search(r"each later one ([\d.]+) ms", report)[1]) / 1e3


@torch.no_grad()
def main():
    directory = pathlib.Path(sys.argv[1] if len(sys.argv) > 1 else "build/smollm")
    model = transformers.AutoModelForCausalLM.from_pretrained(EXAMPLE.NAME, dtype=torch.float32).eval()
    torch.manual_seed(0)
    context, token = torch.randint(model.config.vocab_size, (1, CONTEXT + 1)).tensor_split([-1], 1)
    _, time_peer = generation.start_llama_cpp(model, context, token, directory / "llama.cpp", 4)
    if not (directory / "run_smollm").exists():
        EXAMPLE.build_program(brushless.quantize(model, bits=4), directory)
    rounds, prompt = [], context[0].tolist()
    for _ in range(ROUNDS):
        peer = time_peer()
        time.sleep(0.2)  # Its threads spin.
        first, _ = run_program(directory, prompt[:SHORT_PROMPT], 2)
        rounds.append((first, *run_program(directory, prompt, generation.TIMED_TOKENS + 1), peer))
    names = [f"first token, after {count}" for count in (SHORT_PROMPT, CONTEXT)] + ["a later token", "in llama.cpp"]
    for name, times in zip(names, zip(*rounds, strict=True), strict=True):
        print(f"{name}: {statistics.median(times) * 1e3:.2f} ms, from {min(times) * 1e3:.2f} to {max(times) * 1e3:.2f}")
    print(f"speed-up: {statistics.median(peer / ours for _, _, ours, peer in rounds):.2f}")


if __name__ == "__main__":
    main()

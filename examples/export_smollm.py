"""Exports pretrained SmolLM2-135M at 4 bits with its cache, and generates text from a C program with no Python in it.

python examples/export_smollm.py [DIRECTORY]
"""

import subprocess
import sys
from pathlib import Path

import brushless
import torch
import transformers

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "What is the capital of France?"
CONTEXT, MOST_TOKENS = 2048, 32
# Quantized layers round their inputs. So a change in the last bit of the embeddings moves eager's own logits by 0.4.
NEAR_TIE = 0.8


def build_program(model: transformers.PreTrainedModel, directory: Path) -> Path:
    config = model.config
    cache = transformers.StaticCache(config=config, max_cache_len=CONTEXT)
    cache.early_initialization(1, config.num_key_value_heads, config.head_dim, torch.float32, "cpu")

    # It writes to the cache, whose tensors so become state that the C program owns.
    def next_token(tokens: torch.Tensor) -> torch.Tensor:
        return model(tokens, past_key_values=cache, logits_to_keep=1).logits[:, -1].argmax(-1)

    example = torch.zeros(1, 32, dtype=torch.int64)
    brushless.mark_dynamic(example, 1)
    brushless.export(next_token, (example,), directory / "smollm", weight_file=True, thread_pool=True)
    sources = [Path(__file__).with_name("run_smollm.c"), directory / "brushless_threads.c", directory / "smollm.o"]
    program = directory / "run_smollm"
    subprocess.run(["cc", "-O2", f"-I{directory}", *sources, "-pthread", "-lm", "-o", program], check=True)
    return program


def main() -> int:
    directory = Path(sys.argv[1] if len(sys.argv) > 1 else "build/smollm")
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).eval()
    program = build_program(brushless.quantize(model, bits=4), directory)

    messages = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True, return_tensors="pt")
    numbers = [MOST_TOKENS, tokenizer.eos_token_id, *prompt["input_ids"][0].tolist()]
    command = [program, directory / "smollm.weights", *map(str, numbers)]
    tokens = list(map(int, subprocess.run(command, text=True, stdout=subprocess.PIPE, check=True).stdout.split()))
    print(tokenizer.decode(tokens, skip_special_tokens=True))

    with torch.no_grad():
        logits = model(torch.tensor([numbers[2:] + tokens[:-1]]), logits_to_keep=len(tokens)).logits[0]
    gaps = logits.amax(-1) - logits[range(len(tokens)), tokens]
    print(f"After the same text, eager picks {(gaps == 0).sum()} of these {len(tokens)} tokens too.")
    print(f"The others are at most {gaps.max():.2f} below its best logit.")
    print(f"{program} and its weights take {sum(path.stat().st_size for path in command[:2]) / 1e6:.0f} MB.")
    return 0 if gaps.max() < NEAR_TIE else 1


if __name__ == "__main__":
    sys.exit(main())

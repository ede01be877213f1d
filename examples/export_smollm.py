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

Choice = tuple[int, float]  # A token, and its logit.


class Decoder:
    """Takes the prompt or a token, and picks the next. The cache that it writes becomes the C program's state."""

    def __init__(self, model: transformers.PreTrainedModel) -> None:
        config = model.config
        self.model, self.cache = model, transformers.StaticCache(config=config, max_cache_len=CONTEXT)
        self.cache.early_initialization(1, config.num_key_value_heads, config.head_dim, torch.float32, "cpu")

    def step(self, tokens: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        logit, token = self.model(tokens, past_key_values=self.cache, logits_to_keep=1).logits[0, -1].max(-1)
        return token, logit


def of_any_length(tokens: list[int]) -> torch.Tensor:
    tensor = torch.tensor([tokens])
    brushless.mark_dynamic(tensor, 1)
    return tensor


def build_program(model: transformers.PreTrainedModel, directory: Path) -> None:
    example = of_any_length([0] * 32)
    brushless.export(Decoder(model).step, (example,), directory / "smollm", weight_file=True, thread_pool=True)
    sources = [Path(__file__).with_name("run_smollm.c"), directory / "brushless_threads.c", directory / "smollm.o"]
    program = directory / "run_smollm"
    subprocess.run(["cc", "-O2", f"-I{directory}", *sources, "-pthread", "-lm", "-o", program], check=True)


def run_program(directory: Path, prompt: list[int], most: int, end: int) -> list[Choice]:
    command = [directory / "run_smollm", directory / "smollm.weights", *map(str, (most, end, *prompt))]
    lines = subprocess.check_output(command, text=True).splitlines()
    return [(int(token), float(logit)) for token, logit in map(str.split, lines)]


def run_compiled(model: transformers.PreTrainedModel, prompt: list[int], count: int) -> list[Choice]:
    decoder = Decoder(model)
    step = brushless.compile(decoder.step, fullgraph=True)
    for tokens in prompt, [0]:  # The calls that record run in eager.
        step(of_any_length(tokens))
    decoder.cache.reset()
    choices = [step(of_any_length(prompt))]
    while len(choices) < count:
        choices.append(step(of_any_length([choices[-1][0].item()])))
    return [(token.item(), logit.item()) for token, logit in choices]


@torch.no_grad()
def main() -> int:
    directory = Path(sys.argv[1] if len(sys.argv) > 1 else "build/smollm")
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).eval()
    build_program(brushless.quantize(model, bits=4), directory)
    size = sum((directory / name).stat().st_size for name in ("run_smollm", "smollm.weights"))
    print(f"{directory / 'run_smollm'} and its weights take {size / 1e6:.0f} MB.")

    messages = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)["input_ids"]
    choices = run_program(directory, prompt, MOST_TOKENS, tokenizer.eos_token_id)
    tokens = [token for token, _ in choices]
    print(tokenizer.decode(tokens, skip_special_tokens=True))

    is_exact = choices == run_compiled(model, prompt, len(choices))
    print(f"The compiled model's tokens and their logits are {'the same in every bit' if is_exact else 'DIFFERENT'}.")
    logits = model(torch.tensor([prompt + tokens[:-1]]), logits_to_keep=len(tokens)).logits[0]
    gaps = logits.amax(-1) - logits[range(len(tokens)), tokens]
    print(f"After the same text, eager picks {(gaps == 0).sum()} of these {len(tokens)} tokens too.")
    print(f"None is more than {gaps.max():.2f} below eager's best logit.")
    return 0 if is_exact and gaps.max() < NEAR_TIE else 1


if __name__ == "__main__":
    sys.exit(main())

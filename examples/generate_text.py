"""Generate text with Hugging Face generate() over a compiled forward pass, and compare with eager PyTorch."""

import argparse
import sys
import time

import brushless
import transformers

PROMPTS = [
    "The best way to learn a language is",
    "In the middle of the night, the old lighthouse keeper heard",
    "Computers are",
]


def generate(model, prompt, options):
    """The tokens, and how many new ones came each second."""
    start = time.perf_counter()
    tokens = model.generate(
        **prompt,
        max_new_tokens=options.tokens,
        do_sample=False,
        repetition_penalty=1.3,
        cache_implementation=options.cache,
        pad_token_id=model.generation_config.eos_token_id,
    )[0].tolist()
    return tokens, (len(tokens) - prompt["input_ids"].shape[1]) / (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", nargs="*", default=PROMPTS, metavar="prompt")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name or a folder")
    parser.add_argument("--tokens", type=int, default=32, help="the most tokens to add to each prompt")
    parser.add_argument("--cache", choices=["dynamic", "static"], default="dynamic", help="the kind of KV cache")
    options = parser.parse_args()
    if options.tokens < 1:
        parser.error(f"--tokens must be at least 1, not {options.tokens}")
    if not all(options.prompts):
        parser.error("a prompt is empty")

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model).eval()
    prompts = [tokenizer(text, return_tensors="pt") for text in options.prompts]
    expected = [generate(model, prompt, options) for prompt in prompts]

    # The only change that a program needs.
    model.forward = brushless.compile(model.forward)

    start = time.perf_counter()
    for prompt in prompts:
        generate(model, prompt, options)
    print(f"\nThe first pass over the prompts took {time.perf_counter() - start:.1f} s, compiling included.")

    for prompt, (eager_tokens, eager_rate) in zip(prompts, expected, strict=True):
        tokens, rate = generate(model, prompt, options)
        print(f"\n{tokenizer.decode(tokens, skip_special_tokens=True).strip()}")
        print(f"  [{rate:.0f} tokens a second against eager's {eager_rate:.0f}]")
        if tokens != eager_tokens:
            sys.exit(f"Eager wrote something else: {tokenizer.decode(eager_tokens)}")
    print(f"\nEvery token is eager's.\n{brushless.explain(model.forward)}")


if __name__ == "__main__":
    main()

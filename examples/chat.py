"""Chat with a quantized, compiled SmolLM2. Each line of standard input is one turn, and the reply is streamed."""

import argparse
import sys
import time

import brushless
import torch
import transformers

WARM_UP = ["Hello.", "Name a colour, please.", "What is the capital of France, and what river runs through it?"]


class TimedStreamer(transformers.TextStreamer):
    """Prints the reply, and notes when each token came."""

    def __init__(self, tokenizer, is_silent):
        super().__init__(tokenizer, skip_prompt=True, skip_special_tokens=True)
        self.is_silent, self.times = is_silent, []

    @brushless.disable
    def put(self, value):
        self.times.append(time.perf_counter())
        if not self.is_silent:
            super().put(value)

    @brushless.disable
    def end(self):
        if not self.is_silent:
            super().end()


def reply(model, tokenizer, messages, most_tokens, is_silent=False):
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True, return_tensors="pt")
    length, limit = prompt["input_ids"].shape[1], model.config.max_position_embeddings
    if length + most_tokens > limit:
        sys.exit(f"The conversation has {length} tokens, and with a reply of {most_tokens} it would pass {limit}.")
    streamer = TimedStreamer(tokenizer, is_silent)
    tokens = model.generate(**prompt, max_new_tokens=most_tokens, do_sample=False, streamer=streamer)[0, length:]
    # The streamer is given the prompt first.
    start, first, *later = streamer.times
    speed = f"the first token in {first - start:.2f} s"
    if later:
        speed += f", then {len(later) / (later[-1] - first):.0f} tokens a second"
    return tokenizer.decode(tokens, skip_special_tokens=True), speed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder")
    parser.add_argument("--bits", type=int, choices=(4, 8), default=8)
    parser.add_argument("--tokens", type=int, default=200, help="the most in one reply")
    options = parser.parse_args()
    if options.tokens < 1:
        parser.error(f"--tokens must be at least 1, not {options.tokens}")

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).eval()
    model = brushless.compile(brushless.quantize(model, options.bits))
    print("Warming up.", file=sys.stderr)
    for number, text in enumerate(WARM_UP):
        reply(model, tokenizer, [{"role": "user", "content": text}], 8 + 4 * number, is_silent=True)

    print("Ready. End with Ctrl-D.", file=sys.stderr)
    messages = []
    for line in filter(None, map(str.strip, sys.stdin)):
        messages.append({"role": "user", "content": line})
        text, speed = reply(model, tokenizer, messages, options.tokens)
        messages.append({"role": "assistant", "content": text})
        print(f"[{speed}]", file=sys.stderr)


if __name__ == "__main__":
    main()

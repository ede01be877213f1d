#!/usr/bin/env python3
"""Measures what brushless.quantize costs pretrained models, and fails if it is more than we promise.

A decoder is compared with llama.cpp's formats, whose weights and inputs the gguf package rounds.
"""

import argparse
import copy
import pydoc_data.topics
import re
import sys

import brushless
import gguf
import torch
import transformers

DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENCODERS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "intfloat/e5-small-v2",
]
# Chapters of the Python language reference, which every CPython has.
TOPICS = ["objects", "exceptions", "naming", "types", "debugger", "import", "comparisons", "formatstrings"]
TOKENS = 256
SENTENCES = 200
PEER_FORMATS = {8: gguf.GGMLQuantizationType.Q8_0, 4: gguf.GGMLQuantizationType.Q4_0}
MOST_DIVERGENCE_RATIO = 1.1
LEAST_COSINE = 0.998


def texts():
    return [re.sub(r"\s+", " ", pydoc_data.topics.topics[name]) for name in TOPICS]


def rounded_as(values, kind):
    return torch.from_numpy(gguf.dequantize(gguf.quantize(values.numpy(), kind), kind))


def simulate_llama_cpp(model, bits):
    for weight in model.parameters():
        if weight.dim() == 2:
            weight.copy_(rounded_as(weight.data, PEER_FORMATS[bits]))
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_pre_hook(lambda _, inputs: rounded_as(inputs[0], PEER_FORMATS[8]))
    return model


def compare(model, tokens, exact):
    """The mean KL divergence, and the share of positions whose likeliest token stays."""
    divergence = same = 0
    for row, wanted in zip(tokens, exact, strict=True):
        got = model(row[None]).logits[0].log_softmax(-1)
        divergence += (wanted.exp() * (wanted - got)).sum(-1).mean().item() / len(tokens)
        same += (got.argmax(-1) == wanted.argmax(-1)).float().mean().item() / len(tokens)
    return divergence, same


def measure_decoder(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    tokens = [torch.tensor(tokenizer(text, truncation=True, max_length=TOKENS).input_ids) for text in texts()]
    exact = [model(row[None]).logits[0].log_softmax(-1) for row in tokens]
    for bits, kind in PEER_FORMATS.items():
        ours = compare(brushless.compile(brushless.quantize(copy.deepcopy(model), bits)), tokens, exact)
        theirs = compare(simulate_llama_cpp(copy.deepcopy(model), bits), tokens, exact)
        for label, (divergence, same) in (f"{bits} bits", ours), (kind.name, theirs):
            print(f"{name}, {label}: KL divergence {divergence:.4f}, same likeliest token {same:.1%}", flush=True)
        yield ours[0] <= MOST_DIVERGENCE_RATIO * theirs[0]


def embed(model, batches):
    sums = [(model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1) for batch in batches]
    return torch.cat(sums)


def measure_encoder(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name).eval()
    sentences = sorted(re.split(r"(?<=[a-z]\.) ", " ".join(texts()))[:SENTENCES], key=len)
    parts = (sentences[first : first + 20] for first in range(0, len(sentences), 20))
    batches = [tokenizer(part, padding=True, truncation=True, return_tensors="pt") for part in parts]
    exact = embed(model, batches)
    for bits in 8, 4:
        fast = brushless.compile(brushless.quantize(copy.deepcopy(model), bits))
        cosines = torch.cosine_similarity(embed(fast, batches), exact)
        print(f"{name}, {bits} bits: least cosine {cosines.min():.4f}, mean {cosines.mean():.4f}", flush=True)
        if bits == 8:
            yield cosines.min().item() >= LEAST_COSINE


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decoders", nargs="*", default=[DECODER], metavar="NAME", help="hub names or folders")
    parser.add_argument("--encoders", nargs="*", default=ENCODERS, metavar="NAME", help="the same")
    options = parser.parse_args()
    transformers.logging.disable_progress_bar()
    with torch.no_grad():
        verdicts = [verdict for name in options.decoders for verdict in measure_decoder(name)]
        verdicts += [verdict for name in options.encoders for verdict in measure_encoder(name)]
    print(f"{sum(verdicts)} of {len(verdicts)} targets are met.")
    return not all(verdicts)


if __name__ == "__main__":
    sys.exit(main())

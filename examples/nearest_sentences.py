"""Embed sentences with a compiled MiniLM, print the nearest pairs, and compare with eager PyTorch and with 8 bits."""

import argparse
import codecs
import copy
import pathlib
import statistics
import time

import brushless
import torch
import transformers

SENTENCES = [
    "The cat sleeps on the warm windowsill.",
    "Interest rates rose again this quarter.",
    "A compiler turns source code into machine code.",
    "Simmer the soup for twenty minutes.",
    "A kitten is napping in the sun.",
    "The central bank made borrowing dearer.",
    "Programs are translated to native instructions.",
    "Let the broth cook gently for a while.",
]
BATCH_SIZE = 32
TIMED_ROUNDS = 15


def embed(model, batch):
    """One unit vector for each sentence: the mean over its tokens, without the padding."""
    tokens = model(**batch).last_hidden_state
    mask = batch["attention_mask"].unsqueeze(-1)
    return torch.nn.functional.normalize((tokens * mask).sum(1) / mask.sum(1), dim=-1)


def nearest_pairs(embeddings, count):
    """(similarity, first, second) for the closest pairs. Rows go in blocks, so a long file needs little memory."""
    pairs = []
    for start in range(0, len(embeddings), BATCH_SIZE):
        similarity = embeddings[start : start + BATCH_SIZE] @ embeddings.T
        is_later = torch.ones_like(similarity, dtype=torch.bool).triu(start + 1)
        best = similarity[is_later].topk(min(count, int(is_later.sum())))
        for value, (row, column) in zip(best.values.tolist(), is_later.nonzero()[best.indices].tolist(), strict=True):
            pairs.append((value, start + row, column))
    return sorted(pairs, reverse=True)[:count]


def seconds(model, batch):
    start = time.perf_counter()
    model(**batch)
    return time.perf_counter() - start


def read_sentences(parser, path):
    try:
        data = path.read_bytes()
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        lines = data.decode("utf-16" if is_wide else "utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"cannot read {path} as UTF-8 or UTF-16 text: {error}")
    sentences = [line.strip() for line in lines if line.strip()]
    if len(sentences) < 2:
        parser.error(f"{path} needs at least two lines of text, and has {len(sentences)}")
    return sentences


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=pathlib.Path, help="a text file with one sentence on each line")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a hub name or a folder")
    parser.add_argument("--pairs", type=int, default=4, help="how many pairs to print")
    options = parser.parse_args()
    if options.pairs < 1:
        parser.error(f"--pairs must be at least 1, not {options.pairs}")
    sentences = read_sentences(parser, options.file) if options.file else SENTENCES

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    model = transformers.AutoModel.from_pretrained(options.model).eval()
    fast = brushless.compile(model, fullgraph=True)
    small = brushless.compile(brushless.quantize(copy.deepcopy(model), bits=8), fullgraph=True)
    batches = [
        tokenizer(sentences[start : start + BATCH_SIZE], padding=True, truncation=True, return_tensors="pt")
        for start in range(0, len(sentences), BATCH_SIZE)
    ]

    with torch.no_grad():
        first_call = seconds(fast, batches[0])
        embeddings = torch.cat([embed(fast, batch) for batch in batches])
        expected = torch.cat([embed(model, batch) for batch in batches])
        cosines = (torch.cat([embed(small, batch) for batch in batches]) * expected).sum(1)
        rounds = [[seconds(each, batches[0]) for each in (model, fast, small)] for _ in range(TIMED_ROUNDS)]
    eager_time, compiled_time, small_time = map(statistics.median, zip(*rounds, strict=True))

    print(f"\nNearest pairs among {len(sentences)} sentences:")
    for similarity, first, second in nearest_pairs(embeddings, options.pairs):
        print(f"  {similarity:.2f}  {sentences[first]}\n        {sentences[second]}")
    stats = brushless.stats(fast)
    print(f"\nFirst call:          {first_call:.2f} s, tracing and compiling included")
    print(
        f"Later calls:         {compiled_time * 1e3:.1f} ms against eager's {eager_time * 1e3:.1f} ms"
        f" ({eager_time / compiled_time:.1f}x)"
    )
    print(f"Largest difference:  {(embeddings - expected).abs().max():.1e} from eager")
    print(f"Compiled to:         {stats.kernels} kernels, {stats.graph_breaks} graph breaks, {stats.host_ops} host ops")
    print(
        f"At 8 bits:           {small_time * 1e3:.1f} ms ({eager_time / small_time:.1f}x),"
        f" with a cosine of at least {cosines.min():.4f} to eager's"
    )


if __name__ == "__main__":
    main()

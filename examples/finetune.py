"""Fine-tunes MiniLM on a made-up task, compiled and in eager, and plots the two losses.

The task is to tell whether a sentence's first number is larger than its second. Both runs use one seed, so they see the
same batches and the same dropout, and their losses should agree.
"""

import argparse
import copy
import random
import time

import brushless
import torch
from matplotlib.figure import Figure
from tqdm import tqdm
from transformers import AutoModelForSequenceClassification, AutoTokenizer

NUMBERS = "one two three four five six seven eight nine ten".split()
THINGS = "apples boats candles drums engines feathers".split()


def make_batch(tokenizer, dice, size):
    pairs = [dice.sample(range(len(NUMBERS)), 2) for _ in range(size)]
    sentences = [
        f"She has {NUMBERS[first]} {dice.choice(THINGS)} and he has {NUMBERS[second]}." for first, second in pairs
    ]
    batch = tokenizer(sentences, padding="max_length", max_length=16, return_tensors="pt")
    return {**batch, "labels": torch.tensor([int(first > second) for first, second in pairs])}


def train(name, model, batches):
    """Returns the losses, and the median seconds that a step took."""
    torch.manual_seed(0)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    losses, seconds = [], []
    progress = tqdm(batches, desc=f"{name:>9}")
    for batch in progress:
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
        losses.append(loss.item())
        progress.set_postfix(loss=f"{losses[-1]:.3f}")
    return losses, sorted(seconds)[len(seconds) // 2]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--steps", type=int, default=80)
    parser.add_argument("--plot", default="loss.png", help="where to write the plot")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForSequenceClassification.from_pretrained(options.model, num_labels=2).train()
    dice = random.Random(0)
    batches = [make_batch(tokenizer, dice, 16) for _ in range(options.steps)]

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    runs = {"eager": (copy.deepcopy(model), "-"), "brushless": (brushless.compile(model), "--")}
    for name, (trained, style) in runs.items():
        losses, seconds = train(name, trained, batches)
        axes.plot(losses, style, label=f"{name}: {seconds * 1e3:.0f} ms a step")
        print(f"{name}: last loss {losses[-1]:.4f}, {seconds * 1e3:.0f} ms a step")
    axes.set(xlabel="step", ylabel="loss")
    axes.legend()
    figure.savefig(options.plot)
    print(f"wrote {options.plot}")


if __name__ == "__main__":
    main()

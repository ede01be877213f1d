"""Trains small models by seeded random recipes, compiled and in eager, and compares every step.

A recipe mixes checkpointing, hooks, accumulation, clipping, tied and frozen weights, autocast, changing lengths,
evaluation, a gradient penalty and resuming from a saved state. It compiles the model, both passes, or the whole step.
"""

import argparse
import copy
import io
import logging
import random
import sys
import warnings
from functools import partial

import brushless
import torch
import transformers
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

VOCABULARY, WIDTH, STEPS = 24, 16, 7
OPTIMIZERS = {
    "SGD": partial(torch.optim.SGD, lr=0.05, momentum=0.9, nesterov=True, weight_decay=0.01),
    # A large `eps` keeps them from magnifying the rounding error of a gradient that should be zero.
    "AdamW": partial(torch.optim.AdamW, lr=0.01, eps=1e-3),
    "fused AdamW": partial(torch.optim.AdamW, lr=0.01, eps=1e-3, fused=True),
    "foreach Adam": partial(torch.optim.Adam, lr=0.01, eps=1e-3, foreach=True, amsgrad=True),
    "NAdam": partial(torch.optim.NAdam, lr=0.01, eps=1e-3),
    "RMSprop": partial(torch.optim.RMSprop, lr=0.003, eps=1e-2, centered=True, momentum=0.5),
}
FEATURES = [
    *("forward hook", "backward hook", "parameter hook", "activation hook", "accumulation", "clip norm", "clip value"),
    *("lengths", "unfreezing", "evaluation", "resuming", "schedule", "average", "kept gradients", "two losses"),
    *("penalty", "autocast", "weight norm", "no dropout later"),
]


class Residual(nn.Module):
    def __init__(self, body, reentrant):
        super().__init__()
        self.body, self.reentrant = body, reentrant

    def forward(self, x):
        if self.reentrant is None or not self.training:
            return x + self.body(x)
        return x + checkpoint(self.body, x, use_reentrant=self.reentrant)


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layers = kind(WIDTH, WIDTH // 2, 2, batch_first=True, dropout=0.2, bidirectional=True)

    def forward(self, x):
        return self.layers(x)[0]


class Convolutional(nn.Sequential):
    """It takes the tokens as an image of two rows."""

    def __init__(self, norm):
        convolve = partial(nn.Conv2d, WIDTH, WIDTH, 3, padding=1)
        super().__init__(convolve(), norm(WIDTH), nn.ReLU(True), nn.MaxPool2d(3, 1, 1), nn.Dropout2d(0.1), convolve())

    def forward(self, x):
        return super().forward(torch.stack([x.mT, x.mT.flip(2)], 2)).mean(2).mT


class Stack(nn.Module):
    """One block runs twice, and the head shares the embedding's weight."""

    def __init__(self, make_block, reentrant):
        super().__init__()
        self.embedding, self.head = nn.Embedding(VOCABULARY, WIDTH, padding_idx=0), nn.Linear(WIDTH, VOCABULARY)
        self.head.weight = self.embedding.weight
        self.block, self.norm = Residual(make_block(), reentrant), nn.LayerNorm(WIDTH)
        self.projection = nn.Linear(WIDTH, WIDTH)

    def forward(self, tokens):
        return self.head(self.projection(self.norm(self.block(self.block(self.embedding(tokens))))) / 4)


class HuggingFace(nn.Module):
    def __init__(self, kind, settings, reentrant):
        super().__init__()
        self.model = kind(kind.config_class(vocab_size=VOCABULARY, use_cache=False, **settings))
        if reentrant is not None:
            self.model.gradient_checkpointing_enable({"use_reentrant": reentrant})

    def forward(self, tokens):
        targets = {"decoder_input_ids": tokens.flip(1)} if self.model.config.is_encoder_decoder else {}
        return self.model(tokens, attention_mask=tokens != 0, **targets).logits


SIZES = {"hidden_size": WIDTH, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
MODELS = {
    "encoder": partial(Stack, partial(nn.TransformerEncoderLayer, WIDTH, 2, 24, batch_first=True, activation="gelu")),
    "LSTM": partial(Stack, partial(Recurrent, nn.LSTM)),
    "GRU": partial(Stack, partial(Recurrent, nn.GRU)),
    "batch norm": partial(Stack, partial(Convolutional, nn.BatchNorm2d)),
    "group norm": partial(Stack, partial(Convolutional, partial(nn.GroupNorm, 2))),
    "BERT": partial(HuggingFace, transformers.BertForMaskedLM, SIZES),
    "Llama": partial(
        HuggingFace,
        transformers.LlamaForCausalLM,
        SIZES | {"num_key_value_heads": 1, "attention_dropout": 0.1, "tie_word_embeddings": True},
    ),
    "GPT-2": partial(HuggingFace, transformers.GPT2LMHeadModel, {"n_embd": WIDTH, "n_layer": 1, "n_head": 2}),
    "T5": partial(
        HuggingFace,
        transformers.T5ForConditionalGeneration,
        {"d_model": WIDTH, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2},
    ),
}


class Recipe:
    def __init__(self, seed):
        dice = random.Random(seed)
        self.seed, self.model, self.optimizer = seed, dice.choice([*MODELS]), dice.choice([*OPTIMIZERS])
        self.scope, self.reentrant = dice.choice(["model", "passes", "step"]), dice.choice([None, None, False, True])
        self.features = {each for each in FEATURES if dice.random() < 0.3}
        if self.reentrant:
            self.features -= {"penalty"}  # Eager refuses that.
        if "autocast" in self.features:
            self.optimizer = "SGD"
            # On some CPUs, eager has no LSTM in bfloat16.
            self.model = self.model.replace("LSTM", "GRU")

    def __contains__(self, feature):
        assert feature in FEATURES
        return feature in self.features

    def __repr__(self):
        return f"seed {self.seed}: {self.model}, {self.optimizer}, {self.scope}, reentrant={self.reentrant}, " + (
            ", ".join(sorted(self.features))
        )


def add_hooks(model, recipe, seen):
    def watch_gradient(module, inputs, output):
        if output.requires_grad:
            output.register_hook(lambda gradient: seen.append(gradient.detach().square().sum()))

    dice = random.Random(recipe.seed)
    layers = [each for each in model.modules() if type(each) in (nn.Linear, nn.LayerNorm, nn.Conv2d)]
    if "forward hook" in recipe:
        dice.choice(layers).register_forward_hook(lambda module, inputs, output: output * 0.9)
    if "activation hook" in recipe:
        dice.choice(layers).register_forward_hook(watch_gradient)
    if "backward hook" in recipe:
        layer = dice.choice([each for each in layers if type(each) is not nn.Conv2d])
        layer.register_full_backward_pre_hook(lambda module, gradients: (gradients[0] * 0.8,))
    if "parameter hook" in recipe:
        dice.choice(layers).weight.register_hook(lambda gradient: gradient.clamp(-0.05, 0.05))
        dice.choice(layers).weight.register_post_accumulate_grad_hook(
            lambda each: seen.append(each.grad.norm().detach())
        )
    if "weight norm" in recipe:
        parametrizations.weight_norm(layers[-2] if type(layers[-2]) is not nn.LayerNorm else layers[0], dim=None)


def train(recipe, compile):
    """Yields what can be seen after each step."""
    torch.manual_seed(recipe.seed)
    dice, seen = random.Random(recipe.seed), []
    model = MODELS[recipe.model](recipe.reentrant).to(torch.float32 if "autocast" in recipe else torch.float64).train()
    add_hooks(model, recipe, seen)
    parameters = list(model.parameters())
    average = [each.detach().clone() for each in parameters]
    optimizer = OPTIMIZERS[recipe.optimizer]([{"params": parameters[::2]}, {"params": parameters[1::2], "lr": 0.004}])
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    forward = compile(model) if recipe.scope == "model" else model

    def passes(tokens):
        with torch.autocast("cpu", enabled="autocast" in recipe):
            logits = forward(tokens)
            loss = functional.cross_entropy(logits.mT, tokens.roll(1, 1), ignore_index=0, label_smoothing=0.1)
        if "two losses" in recipe:
            (logits.square().mean() / 10).backward(retain_graph=True)
        if "penalty" in recipe:
            loss = loss + torch.autograd.grad(loss, parameters[-1], create_graph=True)[0].square().sum()
        loss.backward()
        return loss.detach()

    def step(batches):
        optimizer.zero_grad(set_to_none="kept gradients" not in recipe)
        results = [passes(tokens) for tokens in batches]
        if "clip norm" in recipe:
            results.append(nn.utils.clip_grad_norm_(parameters, 0.5))
        if "clip value" in recipe:
            nn.utils.clip_grad_value_(parameters, 0.05)
        optimizer.step()
        if "average" in recipe:
            with torch.no_grad():
                torch._foreach_lerp_(average, parameters, 0.1)
        return results

    passes = compile(passes) if recipe.scope == "passes" else passes
    step = compile(step) if recipe.scope == "step" else step
    for number in range(STEPS):
        for each in parameters[1:-1:3] if "unfreezing" in recipe else ():
            each.requires_grad_(number not in (0, 1, 5))
        for each in model.modules() if "no dropout later" in recipe and number == 4 else ():
            if isinstance(each, nn.Dropout):
                each.p = 0.0
        if "resuming" in recipe and number == 2:
            saved = io.BytesIO()
            torch.save([model.state_dict(), optimizer.state_dict(), torch.get_rng_state()], saved)
        if "resuming" in recipe and number == 4:
            states = torch.load(io.BytesIO(saved.getvalue()))
            model.load_state_dict(states[0]), optimizer.load_state_dict(states[1]), torch.set_rng_state(states[2])
        shapes = [(dice.randint(1, 3), dice.randint(3, 9)) if "lengths" in recipe else (3, 6) for _ in range(2)]
        batches = [torch.randint(1, VOCABULARY, shape) for shape in shapes[: 1 + ("accumulation" in recipe)]]
        batches[0][0, -1] = 0
        results = step(batches)
        if "schedule" in recipe:
            schedule.step()
        if "evaluation" in recipe and number % 2:
            model.eval()
            with torch.inference_mode():
                results.append(forward(batches[0]))
            model.train()
        yield copy.deepcopy(
            {
                "results": results,
                "hooks": sorted(seen),
                "gradients": [each.grad for each in parameters],
                "state": model.state_dict(),
                "average": average,
                "generator": torch.get_rng_state(),
            }
        )
        seen.clear()


def check(recipe):
    """Returns whether any of it ran natively, or None if eager refuses the recipe."""
    compiled = []

    def compile(function):
        compiled.append(brushless.compile(function))
        return compiled[-1]

    try:
        theirs = list(train(recipe, lambda function: function))
    except RuntimeError:
        return None
    # Hugging Face's models keep some sums in float32.
    tolerances = {"rtol": 0.1, "atol": 0.05} if "autocast" in recipe else {"rtol": 1e-4, "atol": 1e-5}
    for number, (ours, wanted) in enumerate(zip(train(recipe, compile), theirs, strict=True)):
        assert torch.equal(ours.pop("generator"), wanted.pop("generator")), f"step {number}: the generators differ"
        assert_close(ours, wanted, **tolerances, msg=lambda text, number=number: f"step {number}: {text}")
    return brushless.stats(compiled[0]).kernels > 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    outcomes, wrong = [], 0
    for recipe in map(Recipe, range(options.first, options.first + options.count)):
        try:
            outcomes.append(check(recipe))
        except Exception as error:
            wrong += 1
            print(f"WRONG {recipe}\n{type(error).__name__}: {error}", flush=True)
        brushless.reset()
    native = outcomes.count(True)
    print(f"{options.count} recipes, {outcomes.count(None)} refused by eager, {native} with kernels, {wrong} wrong")
    return 1 if wrong or not native else 0


if __name__ == "__main__":
    sys.exit(main())

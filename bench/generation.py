"""The time of a token in `compile(model).generate`, against llama.cpp at the same bits."""

import copy
import pathlib
import time
import types

import brushless
import torch
import transformers
import workloads
from brushless._bench import agreement, records, timing
from brushless._bench.llama_cpp_peer import LlamaCpp
from brushless._spec import Program

TIMED_TOKENS = 64


def smollm():
    return workloads.llama_of_smollm_shape()


def wide_llama():
    """Layers nearly three times as wide, with heads of 128."""
    config = transformers.LlamaConfig(
        num_hidden_layers=6,
        hidden_size=1536,
        intermediate_size=4096,
        num_attention_heads=12,
        num_key_value_heads=4,
        tie_word_embeddings=True,
    )
    return transformers.LlamaForCausalLM(config).eval()


class Clock:
    """A streamer. It is given the prompt, and then each token."""

    def __init__(self):
        self.times = []

    def put(self, tokens):
        self.times.append(time.perf_counter())

    def end(self):
        pass


def _start_brushless(model, context, token):
    """Returns the logits of the first step, compiled and in eager, and a function that times a token."""
    compiled = brushless.compile(model)
    cache = compiled(context, logits_to_keep=1).past_key_values
    tokens = torch.cat([context, token], 1)
    length = {"min_new_tokens": TIMED_TOKENS + 1, "max_new_tokens": TIMED_TOKENS + 1}

    def time_token():
        clock = Clock()
        options = {"attention_mask": torch.ones_like(tokens), "past_key_values": copy.deepcopy(cache)}
        compiled.generate(tokens, streamer=clock, do_sample=False, **options, **length)
        return (clock.times[-1] - clock.times[1]) / TIMED_TOKENS

    logits = [run(token, past_key_values=copy.deepcopy(cache)).logits for run in (compiled, model)]
    return *logits, time_token


def start_llama_cpp(model, context, token, folder, bits):
    engine = LlamaCpp(
        Program(model, (token,), types.SimpleNamespace(context=context, steps=TIMED_TOKENS)), folder, bits
    )
    engine.check_fairness()
    logits = engine.call().clone()

    def time_token():
        engine.step, tokens, began = 0, token.flatten().tolist(), time.perf_counter()
        for _ in range(TIMED_TOKENS):
            tokens = [int(engine.logits_at(engine.run(tokens)).numpy().argmax())]
        return (time.perf_counter() - began) / TIMED_TOKENS

    return logits, time_token


@torch.no_grad()
def measure(job):
    """Runs in a process of its own."""
    workload = job.workload
    torch.set_num_threads(workload.threads)
    torch.manual_seed(0)
    transformers.logging.set_verbosity_error()
    model, bits = globals()[workload.spec.rpartition(":")[2]](), workload.bits
    context, token = torch.randint(model.config.vocab_size, (1, workload.keywords["tokens"] + 1)).tensor_split([-1], 1)
    logits, timers = {}, {}
    if records.LLAMA_CPP in job.engines:
        folder = pathlib.Path(job.exports, records.LLAMA_CPP)
        logits[records.LLAMA_CPP], timers[records.LLAMA_CPP] = start_llama_cpp(model, context, token, folder, bits)
    model = model.bfloat16() if bits == 16 else brushless.quantize(model, bits)
    logits[records.BRUSHLESS], expected, timers[records.BRUSHLESS] = _start_brushless(model, context, token)
    result = records.Result(workload)
    for name, found in logits.items():
        tolerance = records.TOLERANCES_BY_BITS[bits][name == records.LLAMA_CPP]
        difference, agrees = agreement.compare([found], [expected], tolerance)
        result.engines[name] = records.Measurement(difference=difference, agrees=agrees)
    timing.race_timers(timers, result.engines, job.rounds, job.seconds)
    return result

"""Whole requests to pretrained models: brushless at 8 bits against eager in float32, with CTranslate2 beside them."""

import copy
import dataclasses
import functools
import importlib.util
import pathlib
import re
import tempfile
from collections.abc import Callable
from pydoc_data.topics import topics

import brushless
import torch
import transformers
from brushless._bench import agreement, records, timing
from brushless._bench.engines import Engine
from brushless._spec import Program

# Every engine makes this many tokens, so that all do the same work however they round.
NEW_TOKENS = 48
SENTENCE_COUNT = 500
LEAST_COSINE = 0.99
LENGTH = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}


@dataclasses.dataclass(frozen=True)
class Request:
    model: torch.nn.Module
    # Takes the model, or whatever stands for it, and returns a tensor.
    serve: Callable
    # Takes a function that converts a model of the hub, and the options of a CTranslate2 model. Returns its request.
    prepare_peer: Callable | None = None


def sentences():
    """The Python language reference, whose sentences have 15 to 400 characters."""
    found = (re.split(r"(?<=\.)\s+", " ".join(text.split())) for _, text in sorted(topics.items()))
    every = (sentence for topic in found for sentence in topic)
    return list(
        dict.fromkeys(one for one in every if 15 < len(one) < 400 and re.fullmatch(r"[A-Z][\w ,'\".()-]*", one))
    )


def whisper_tiny():
    """Transcribes ten seconds of seeded noise, from its log-mel features."""
    name = "openai/whisper-tiny"
    processor = transformers.AutoProcessor.from_pretrained(name)
    features = processor(0.1 * torch.randn(160_000).numpy(), sampling_rate=16_000, return_tensors="pt").input_features

    def prepare_peer(convert, options):
        import ctranslate2

        model = ctranslate2.models.Whisper(convert(name), **options)
        prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
        # It has no least length, and stops at half of `max_length`.
        length = {"max_length": 2 * NEW_TOKENS, "suppress_tokens": [-1, processor.tokenizer.eos_token_id]}
        view = ctranslate2.StorageView.from_array(features.numpy())
        return lambda: model.generate(view, [prompt], beam_size=1, **length)[0].sequences_ids[0]

    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    return Request(model, lambda m: m.generate(features, language="en", task="transcribe", **LENGTH), prepare_peer)


def t5_small():
    """Translates two sentences into German, from their tokens."""
    name = "google-t5/t5-small"
    text = "translate English to German: " + " ".join(sentences()[:2])
    inputs = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt")

    def prepare_peer(convert, options):
        import ctranslate2

        model = ctranslate2.Translator(convert(name), **options)
        length = {"min_decoding_length": NEW_TOKENS, "max_decoding_length": NEW_TOKENS}
        return lambda: model.translate_batch([inputs.tokens()], beam_size=1, **length)[0].hypotheses[0]

    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    return Request(model, lambda m: m.generate(**inputs, **LENGTH), prepare_peer)


def sentence_transformer():
    """Encodes sentences of mixed length with all-MiniLM-L6-v2, from their text."""
    from sentence_transformers import SentenceTransformer

    texts = sentences()[:SENTENCE_COUNT]
    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    return Request(model, lambda m: torch.from_numpy(m.encode(texts)))


def _engine(function):
    """After the calls that record."""
    engine = Engine(Program(function, ()))
    for _ in range(3):
        engine.call()
    return engine


def _start_peer(request, folder, threads):
    import ctranslate2

    def convert(name):
        converter = ctranslate2.converters.TransformersConverter(name)
        return converter.convert(str(pathlib.Path(folder, "model")), quantization="int8")

    engine = _engine(request.prepare_peer(convert, {"compute_type": "int8", "intra_threads": threads}))
    if len(engine.call()) != NEW_TOKENS:
        raise RuntimeError(f"it made {len(engine.call())} tokens, and not {NEW_TOKENS}")
    return engine


def _check(request, quantized, expected):
    """Tokens must be eager's when the model is compiled in float32. Embeddings must also be near them at 8 bits."""
    in_float32 = _engine(functools.partial(request.serve, brushless.compile(request.model)))
    difference, agrees = agreement.compare([in_float32.call()], [expected])
    if expected.is_floating_point():
        agrees &= torch.cosine_similarity(request.serve(quantized), expected).min().item() >= LEAST_COSINE
    return records.Measurement(difference=difference, agrees=agrees)


def measure(job):
    """Runs in a process of its own."""
    workload = job.workload
    torch.set_num_threads(workload.threads)
    torch.manual_seed(0)
    transformers.logging.set_verbosity_error()
    request = globals()[workload.spec.rpartition(":")[2]]()
    # A file's weights may lie misaligned, which would slow eager down.
    request = dataclasses.replace(request, model=copy.deepcopy(request.model))
    quantized = brushless.compile(brushless.quantize(copy.deepcopy(request.model), workload.bits))
    models = {records.EAGER: request.model, records.BRUSHLESS: quantized}
    engines = {name: _engine(functools.partial(request.serve, model)) for name, model in models.items()}
    result = records.Result(workload, {records.EAGER: records.Measurement(agrees=True)})
    result.engines[records.BRUSHLESS] = _check(request, quantized, engines[records.EAGER].call())
    with tempfile.TemporaryDirectory() as folder:
        if request.prepare_peer and importlib.util.find_spec("ctranslate2"):
            try:
                engines[records.CTRANSLATE2] = _start_peer(request, folder, workload.threads)
                result.engines[records.CTRANSLATE2] = records.Measurement(agrees=True)
            except Exception as error:
                result.engines[records.CTRANSLATE2] = records.Measurement(failure=f"{type(error).__name__}: {error}")
        timing.race(engines, result.engines, job.rounds, job.seconds)
    return result

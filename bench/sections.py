"""What the benchmark measures, in the order that it does."""

import dataclasses
import itertools
import pathlib

from brushless._bench import records

WORKLOADS_FILE = pathlib.Path(__file__).with_name("workloads.py").resolve()
REQUESTS_FILE = WORKLOADS_FILE.with_name("whole_requests.py")
MODELS = (
    "minilm",
    "minilm_batch",
    "bert_base",
    "distilgpt2",
    "whisper_encoder",
    "resnet18",
    "resnet50",
    "mobilenet_v2",
)
ENCODERS = ("minilm", "minilm_batch", "bert_base")
MAIN = ("add_one", "policy_mlp", "bias_gelu", "norm_softmax", "lstm_cell", "minilm", "distilgpt2", "resnet18")
MODULES = ("policy_mlp", "minilm", "distilgpt2", "resnet18")
OTHERS = ("llama_prompt", "vit_tiny", "pairwise_forces", "heat_stencil")
RECURRENT = ("lstm", "lstm_batch", "gru", "gru_batch")
GENERATION_FILE = WORKLOADS_FILE.with_name("generation.py")
DECODERS = ("smollm", "wide_llama")
REQUESTS = ("whisper_tiny", "t5_small", "sentence_transformer")
DEPTHS = (6, 60)
NEW_TOKENS = 32
COMPILERS = (records.TORCH_COMPILE, records.BRUSHLESS)
LLAMAS = (records.BRUSHLESS, records.LLAMA_CPP)


@dataclasses.dataclass(frozen=True)
class Section:
    title: str
    workloads: tuple[str, ...] = ()
    # Eager races beside these, but for GENERATION_FILE. With none, there is no race.
    engines: tuple[str, ...] = (records.BRUSHLESS,)
    cold: tuple[str, ...] = ()
    warm: tuple[str, ...] = ()
    gradients: bool = False
    threads: int | None = None
    # Each workload is built once with each of these sets of keywords.
    variants: tuple[dict[str, int], ...] = ({},)
    # And at each of these widths, where None is float32.
    bits: tuple[int | None, ...] = (None,)
    # Which defines the workloads.
    file: pathlib.Path = WORKLOADS_FILE

    @property
    def size(self):
        return len(self.workloads) * len(self.variants) * len(self.bits)


SECTIONS = {
    "models": Section("Models", MODELS, (records.BRUSHLESS, records.BRUSHLESS_FROZEN, *records.RUNTIMES)),
    "prompt": Section("A prompt, quantized", ("smollm_prompt",), LLAMAS, cold=(records.BRUSHLESS,), bits=(8, 4)),
    "decode": Section("A decode step, quantized", ("smollm_decode",), LLAMAS, bits=(16, 8, 4)),
    "encoders": Section("Encoders at 8 bits", ENCODERS, (records.BRUSHLESS, records.ONNX_RUNTIME), bits=(8,)),
    "recurrent": Section(
        "Recurrent layers", RECURRENT, (records.BRUSHLESS, records.BRUSHLESS_FROZEN, *records.RUNTIMES)
    ),
    "short_context": Section(
        "A token of generate() after 128",
        DECODERS,
        LLAMAS,
        variants=({"tokens": 128},),
        bits=(16, 8, 4),
        file=GENERATION_FILE,
    ),
    "long_context": Section(
        "A token of generate() after 2,048",
        DECODERS,
        LLAMAS,
        variants=({"tokens": 2048},),
        bits=(8, 4),
        file=GENERATION_FILE,
    ),
    "requests": Section("Whole requests at 8 bits", REQUESTS, bits=(8,), file=REQUESTS_FILE),
    "main": Section("Against torch.compile", MAIN, (records.BRUSHLESS, records.BRUSHLESS_FROZEN, *records.PEERS)),
    "starts": Section("The first two calls", tuple(dict.fromkeys(MAIN + MODELS)), (), cold=COMPILERS, warm=COMPILERS),
    "generation": Section(
        "Text generation", ("distilgpt2_generate",), COMPILERS, variants=({"new_tokens": NEW_TOKENS},)
    ),
    "symbolic": Section("Symbolic sizes", ("minilm",), (records.BRUSHLESS, records.BRUSHLESS_DYNAMIC)),
    "c": Section("A call from C"),
    "exported": Section(
        "An exported object, on one thread", ("minilm",), (records.BRUSHLESS, records.BRUSHLESS_EXPORTED), threads=1
    ),
    "gradients": Section("Inference with gradients left on", MODULES, gradients=True),
    "training": Section(
        "Training", ("policy_mlp_step", "minilm_step"), COMPILERS, cold=COMPILERS, warm=COMPILERS, gradients=True
    ),
    "finetuning": Section("Fine-tuning", ("bert_step", "resnet_step", "lora_step"), COMPILERS, gradients=True),
    "others": Section("Other programs", OTHERS, COMPILERS),
    "large": Section("Ten times the batch", MAIN, variants=({"scale": 10},)),
    "threads": Section("One thread", MAIN, threads=1),
    "depth": Section(
        "Ten times the layers",
        ("minilm",),
        cold=(records.BRUSHLESS,),
        variants=tuple({"layers": layers} for layers in DEPTHS),
    ),
}
CORE = ("models", "prompt", "decode", "encoders", "main", "starts", "generation", "symbolic")


def workloads_of(section, names, threads):
    """The section's workloads that are among `names`."""
    for name in section.workloads:
        for keywords, bits in itertools.product(section.variants if name in names else (), section.bits):
            label = f"{name}, {keywords['layers']} layers" if "layers" in keywords else name
            label += "" if bits is None else ", bfloat16" if bits == 16 else f", {bits} bits"
            spec = f"{section.file}:{name}"
            yield records.Workload(label, spec, section.threads or threads, section.gradients, keywords, bits)

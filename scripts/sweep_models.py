"""Compares brushless with eager on Hugging Face models, and prints a row for each.

By default the architectures are built from small configurations with random weights. Each is recorded on one input
and compared on another. --pretrained downloads five real models, which must also need no host call.
--wide makes the layers and the inputs large enough for the kernels that real models use.
--library takes a sample of timm or diffusers in their place, and calls each model at eight sizes.
"""

import argparse
import pathlib
import re
import sys
import warnings

import brushless
import torch
import transformers
from comparison import assert_same, isolated, summary, tensors_in, torch_computations
from image_models import LIBRARIES, SIZES

sys.path.append(str(pathlib.Path(__file__).parents[1] / "tests/python/helpers"))
from wording import assert_readable

# Each setting goes to the configurations that have it.
SMALL = {
    **dict.fromkeys(["hidden_size", "d_model", "n_embd", "dim", "embedding_size", "word_embed_proj_dim"], 32),
    **dict.fromkeys(["intermediate_size", "d_ff", "ffn_dim", "encoder_ffn_dim", "decoder_ffn_dim", "hidden_dim"], 48),
    **dict.fromkeys(["num_hidden_layers", "n_layer", "n_layers", "num_layers", "num_decoder_layers"], 2),
    **dict.fromkeys(["encoder_layers", "decoder_layers", "num_key_value_heads"], 2),
    **dict.fromkeys(["num_attention_heads", "n_head", "n_heads", "num_heads"], 4),
    **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads"], 4),
    **dict.fromkeys(["head_dim", "d_kv", "patch_size"], 8),
    **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 1),
    "vocab_size": 99,
    "image_size": 32,
    "rotary_dim": 4,
    "use_cache": False,
}
WIDER = {32: 384, 48: 1024, 8: 96}
WIDE = {key: WIDER.get(value, value) for key, value in SMALL.items() if key not in ("patch_size", "image_size")}
STAGES = {"hidden_sizes": [8, 16, 24, 32], "depths": [1, 1, 1, 1]}
WAVES = {"conv_dim": [16] * 7, "num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 2}
SETTINGS = {
    "resnet": STAGES,
    "regnet": {**STAGES, "groups_width": 8},
    "convnext": {**STAGES, "patch_size": 4},
    "convnextv2": {**STAGES, "patch_size": 4},
    "mobilenet_v1": {"depth_multiplier": 0.25},
    "mobilenet_v2": {"depth_multiplier": 0.25},
    "poolformer": STAGES,
    "segformer": {**STAGES, "num_attention_heads": [1, 2, 2, 4]},
    "swin": {"embed_dim": 16, "depths": [2, 2], "num_heads": [2, 4], "window_size": 4, "patch_size": 2},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "whisper": {"max_source_positions": 20},
    "wav2vec2": WAVES,
    "hubert": WAVES,
    "mixtral": {"num_local_experts": 4},
}


def text(config):
    length = 75 if getattr(config, "is_wide", False) else 11
    mask = torch.ones(2, length, dtype=torch.int64)
    mask[1, torch.randint(5, 10, ()) :] = 0
    return {"input_ids": torch.randint(2, 99, (2, length)), "attention_mask": mask}


def text_pair(config):
    return {**text(config), "decoder_input_ids": torch.randint(2, 99, (2, 5))}


def image(config):
    side = getattr(config, "image_size", 64)
    return {"pixel_values": torch.randn(2, 3, side, side)}


def spectrum(config):
    return {"input_features": torch.randn(1, config.num_mel_bins, 2 * config.max_source_positions)}


def speech_and_text(config):
    return {**spectrum(config), "decoder_input_ids": torch.randint(2, 99, (1, 5))}


def waveform(_config):
    return {"input_values": torch.randn(2, 4000)}


FAMILIES = [
    ("AutoModel", text, "albert bert deberta deberta-v2 distilbert electra ernie modernbert mpnet roberta roformer"),
    ("AutoModel", text, "xlm-roberta clip_text_model"),
    ("AutoModelForCausalLM", text, "bloom cohere falcon gemma gemma2 gemma3_text gpt2 gpt_bigcode gpt_neo gpt_neox"),
    ("AutoModelForCausalLM", text, "gptj granite llama mistral mixtral olmo2 opt phi phi3 qwen2 qwen3 stablelm"),
    ("AutoModelForCausalLM", text, "mamba starcoder2"),
    ("AutoModelForSeq2SeqLM", text_pair, "bart marian mbart mt5 pegasus t5"),
    ("AutoModel", image, "beit clip_vision_model convnext convnextv2 deit dinov2 mobilenet_v1 mobilenet_v2"),
    ("AutoModel", image, "poolformer regnet resnet segformer siglip_vision_model swin vit"),
    ("AutoModel", speech_and_text, "whisper"),
    ("AutoModel", waveform, "hubert wav2vec2"),
]
ARCHITECTURES = {name: (loader, inputs) for loader, inputs, names in FAMILIES for name in names.split()}
PRETRAINED = {
    "distilbert/distilgpt2": ("AutoModelForCausalLM", text),
    "google-t5/t5-small": ("AutoModelForSeq2SeqLM", text_pair),
    "microsoft/resnet-50": ("AutoModelForImageClassification", lambda _: {"pixel_values": torch.randn(1, 3, 224, 224)}),
    "google/vit-base-patch16-224": ("AutoModelForImageClassification", image),
    "openai/whisper-tiny": ("AutoModel", spectrum),
}


def build(name, is_wide=False):
    """Returns the model, and a function from its configuration to inputs."""
    if name in PRETRAINED:
        loader, inputs = PRETRAINED[name]
        model = getattr(transformers, loader).from_pretrained(name)
        return model.encoder if inputs is spectrum else model, inputs
    loader, inputs = ARCHITECTURES[name]
    known = transformers.AutoConfig.for_model(name).to_dict()
    own = SETTINGS.get(name, {})
    if is_wide and inputs is image and own:
        # Their widths are lists, with a stage each, and are left at the defaults.
        settings = {}
    else:
        settings = {key: value for key, value in (WIDE if is_wide else SMALL).items() if key in known} | own
    model = getattr(transformers, loader).from_config(transformers.AutoConfig.for_model(name, **settings))
    model.config.is_wide = is_wide
    # With their own scales, the results of deep convolutional networks vanish, and any would pass.
    for layer in model.modules() if is_wide else ():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    return model, inputs


@torch.no_grad()
def check(name, options):
    torch.manual_seed(0)
    model, inputs = build(name, options.wide)
    compiled = brushless.compile(model.eval(), dynamic=options.dynamic or None, freeze=options.freeze)
    for _ in range(3):
        arguments = inputs(model.config)
        got, want = compiled(**arguments), model(**arguments)
        assert type(got) is type(want) and got.keys() == want.keys()
        assert_same(tensors_in(dict(got)), tensors_in(dict(want)), slack=4)
    statistics = brushless.stats(compiled)
    assert statistics.kernels > 0, "nothing ran natively"
    computed = torch_computations(compiled, **arguments)
    if options.verbose and (statistics.graph_breaks or computed):
        print(brushless.explain(compiled), flush=True)
    # Another batch size, so that there is a retrace to read too.
    compiled(**{key: torch.cat([tensor, tensor]) for key, tensor in arguments.items()})
    assert_readable(brushless.explain(compiled).findings)
    return statistics.graph_breaks, statistics.host_ops, "yes" if computed else "no", statistics.traces


@torch.no_grad()
def check_at_changing_sizes(name, options):
    torch.manual_seed(0)
    model, inputs = LIBRARIES[options.library][1](name)
    compiled = brushless.compile(model.eval(), dynamic=options.dynamic or None, freeze=options.freeze)
    for sizes in SIZES:
        arguments = inputs(*sizes)
        got, want = compiled(**arguments), model(**arguments)
        assert type(got) is type(want)
        assert_same(tensors_in(got), tensors_in(want), slack=4)
    statistics = brushless.stats(compiled)
    computed = torch_computations(compiled, **arguments)
    if options.verbose and (statistics.graph_breaks or computed or statistics.traces > 2):
        print(brushless.explain(compiled), flush=True)
    assert_readable(brushless.explain(compiled).findings)
    return statistics.graph_breaks, statistics.host_ops, "yes" if computed else "no", statistics.traces


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", "--match", default="", help="only models whose name matches this pattern")
    parser.add_argument("--pretrained", action="store_true")
    parser.add_argument("--library", choices=LIBRARIES)
    parser.add_argument("--dynamic", action="store_true", help="make every size symbolic")
    parser.add_argument("--freeze", action="store_true", help="compile with freeze=True")
    parser.add_argument("--wide", action="store_true")
    parser.add_argument("-v", "--verbose", action="store_true", help="explain graph breaks and host calls")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    known, builder = LIBRARIES.get(options.library, (list(ARCHITECTURES), build))
    # Loads what every child would otherwise load for itself.
    builder(known[0])
    names = sorted(name for name in (PRETRAINED if options.pretrained else known) if re.search(options.match, name))
    print("| model | matches eager | graph breaks | host calls | torch computes | traces |")
    print("|---|---|---|---|---|---|", flush=True)
    rows = []
    for name in names:
        try:
            rows.append(isolated(check_at_changing_sizes if options.library else check, name, options))
            print(f"| `{name}` | yes | {' | '.join(map(str, rows[-1]))} |", flush=True)
        except ChildProcessError as error:
            print(f"| `{name}` | NO: {summary(str(error)[-400:])} | | | | |", flush=True)
    whole = sum(breaks == 0 for breaks, *_ in rows)
    native = sum(row[:3] == (0, 0, "no") for row in rows)
    print(f"\n{len(rows)} of {len(names)} match eager, {whole} with no graph break, {native} wholly native.")
    enough = native == len(names) if options.pretrained else whole >= 0.9 * len(names)
    return 0 if names and len(rows) == len(names) and enough else 1


if __name__ == "__main__":
    sys.exit(main())

"""llama.cpp as a peer, through llama-cpp-python. It runs a Hugging Face Llama's own weights, written as GGUF."""

from __future__ import annotations

import ctypes
import functools
import importlib
import pathlib
import timeit
from typing import Any

import torch

from brushless._bench.engines import CannotRun, Engine
from brushless._bench.runtimes import make_once
from brushless._doctor import describe_machine
from brushless._spec import Program

_FILE_TYPES = {16: "BF16", 8: "Q8_0", 4: "Q4_0"}
_FEWEST_CONTEXT_TOKENS = 512


def _write_gguf(model: Any, path: pathlib.Path) -> None:
    gguf = importlib.import_module("gguf")
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # It rotates neighbouring features, where transformers pairs the two halves of a head.
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LlamaCpp(Engine):
    """Gives the last token's logits. A caller with a `context` of tokens makes it decode after those, for `steps`."""

    def __init__(self, program: Program, folder: pathlib.Path, bits: int | None) -> None:
        if type(program.target).__name__ != "LlamaForCausalLM" or bits is None:
            raise CannotRun("only a Llama in 16, 8 or 4 bits is written as GGUF")
        self.library = library = importlib.import_module("llama_cpp")
        self.silence = library.llama_log_callback(lambda level, text, context: None)
        library.llama_log_set(self.silence, None)
        library.llama_backend_init()
        make_once(folder, functools.partial(self.export, program.target, bits))
        self.model = library.llama_model_load_from_file(
            bytes(folder / "model.gguf"), library.llama_model_default_params()
        )
        if not self.model:
            raise CannotRun(f"llama.cpp cannot load {folder / 'model.gguf'}")
        self.vocabulary = library.llama_vocab_n_tokens(library.llama_model_get_vocab(self.model))
        self.past: list[int] = getattr(program.caller, "context", torch.empty(0)).flatten().tolist()
        self.steps: int = getattr(program.caller, "steps", 1)
        self.dtype = torch.bfloat16 if bits == 16 else torch.float32
        self.function, self.arguments = self.run, (program.arguments[0].flatten().tolist(),)
        quicker, slower = sorted((self.open(False), self.open(True)), key=self.time_with)
        library.llama_free(slower)
        self.context, self.step = quicker, 0

    def export(self, model: Any, bits: int, folder: pathlib.Path) -> None:
        _write_gguf(model, folder / "float.gguf")
        options = self.library.llama_model_quantize_default_params()
        options.ftype = getattr(self.library, f"LLAMA_FTYPE_MOSTLY_{_FILE_TYPES[bits]}")
        paths = bytes(folder / "float.gguf"), bytes(folder / "model.gguf")
        if self.library.llama_model_quantize(*paths, ctypes.byref(options)) != 0:
            raise CannotRun(f"llama.cpp cannot convert the model to {_FILE_TYPES[bits]}")
        (folder / "float.gguf").unlink()

    def open(self, has_flash_attention: bool) -> Any:
        options = self.library.llama_context_default_params()
        options.n_ctx = max(_FEWEST_CONTEXT_TOKENS, len(self.past) + self.steps)
        options.n_batch = max(options.n_batch, len(self.past))
        options.n_threads = options.n_threads_batch = torch.get_num_threads()
        options.flash_attn_type = int(has_flash_attention)
        self.context = self.library.llama_init_from_model(self.model, options)
        if self.past:
            self.decode(self.past)
        return self.context

    def time_with(self, context: Any) -> float:
        self.context, self.step = context, 0
        return min(timeit.repeat(self.call, number=1, repeat=max(3, self.steps)))

    def decode(self, tokens: list[int]) -> None:
        array = (self.library.llama_token * len(tokens))(*tokens)
        if self.library.llama_decode(self.context, self.library.llama_batch_get_one(array, len(tokens))) != 0:
            raise CannotRun("llama_decode failed")

    def run(self, tokens: list[int]) -> Any:
        if self.step % self.steps == 0:
            self.library.llama_memory_seq_rm(self.library.llama_get_memory(self.context), 0, len(self.past), -1)
        self.step += 1
        self.decode(tokens)
        return self.library.llama_get_logits_ith(self.context, -1)

    def logits_at(self, address: Any) -> torch.Tensor:
        logits = ctypes.cast(address, ctypes.POINTER(ctypes.c_float * self.vocabulary)).contents
        return torch.frombuffer(logits, dtype=torch.float32)

    def call(self) -> torch.Tensor:
        """The race times `run`, which makes no tensor."""
        return self.logits_at(super().call()).view(1, 1, -1).to(self.dtype)

    def check_fairness(self) -> None:
        has_avx2 = "avx2" in describe_machine()["features"].split()
        if has_avx2 and b"AVX2 = 1" not in self.library.llama_print_system_info():
            raise CannotRun("this llama.cpp was built without AVX2, and would be no fair peer")

    def release_arenas(self) -> None:
        return None

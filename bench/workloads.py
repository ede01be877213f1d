"""The programs that are timed. Each builder returns a function or a module, and its arguments.

Weights are random, because speed does not depend on them. `scale` multiplies the batch.
"""

import torch
from torch import nn
from torch.nn import functional


def add_one(scale=1):
    """Nothing but the cost of a call."""

    def increment(values):
        return values + 1

    return increment, (torch.randn(8 * scale),)


def policy_mlp(scale=1):
    """A small control policy, run on one observation."""
    layers = [nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 8)]
    return nn.Sequential(*layers).eval(), (torch.randn(scale, 32),)


def bias_gelu(scale=1):
    """A chain of elementwise operators with two transcendental functions."""

    def gate(values, bias, residual):
        activated = functional.gelu(values + bias, approximate="tanh")
        return activated * torch.sigmoid(residual) + residual

    rows, width = 512 * scale, 1024
    return gate, (torch.randn(rows, width), torch.randn(width), torch.randn(rows, width))


def norm_softmax(scale=1):
    """Three reductions over each row."""

    def normalize(values, gain):
        mean_square = values.pow(2).mean(-1, keepdim=True)
        return torch.softmax(values * torch.rsqrt(mean_square + 1e-6) * gain, -1)

    return normalize, (torch.randn(512 * scale, 1024), torch.randn(1024))


def lstm_cell(scale=1):
    """A Python loop over 32 small steps."""

    def recur(sequence, hidden, cell, input_weight, hidden_weight, bias):
        for step in sequence.unbind(0):
            gates = functional.linear(step, input_weight, bias) + functional.linear(hidden, hidden_weight)
            admit, keep, candidate, emit = gates.chunk(4, 1)
            cell = torch.sigmoid(keep) * cell + torch.sigmoid(admit) * torch.tanh(candidate)
            hidden = torch.sigmoid(emit) * torch.tanh(cell)
        return hidden

    batch, width = 4 * scale, 64
    shapes = [(32, batch, width), (batch, width), (batch, width), (4 * width, width), (4 * width, width), (4 * width,)]
    return recur, tuple(0.1 * torch.randn(shape) for shape in shapes)


def _recurrent(kind, batch):
    return kind(256, 256).eval(), (torch.randn(100, batch, 256),)


def lstm():
    """One layer of width 256, on one sequence of 100 steps."""
    return _recurrent(nn.LSTM, 1)


def lstm_batch():
    """The same on 16 sequences."""
    return _recurrent(nn.LSTM, 16)


def gru():
    """One layer of width 256, on one sequence of 100 steps."""
    return _recurrent(nn.GRU, 1)


def gru_batch():
    """The same on 16 sequences."""
    return _recurrent(nn.GRU, 16)


def _minilm_config(layers=6, **settings):
    from transformers import BertConfig

    return BertConfig(
        num_hidden_layers=layers, hidden_size=384, intermediate_size=1536, num_attention_heads=12, **settings
    )


def minilm(scale=1, layers=6):
    """A sentence encoder on 32 tokens."""
    from transformers import BertModel

    return BertModel(_minilm_config(layers)).eval(), (torch.randint(30000, (scale, 32)),)


def minilm_batch():
    """The sentence encoder on 16 sentences of 128 tokens."""
    return minilm()[0], (torch.randint(30000, (16, 128)),)


def bert_base():
    """An encoder of 12 layers and width 768, on 128 tokens."""
    from transformers import BertConfig, BertModel

    return BertModel(BertConfig()).eval(), (torch.randint(30000, (1, 128)),)


def whisper_encoder():
    """Whisper tiny's encoder on 30 seconds of sound: two 1-D convolutions, then attention over 1500 frames."""
    from transformers import WhisperConfig
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    return WhisperEncoder(WhisperConfig()).eval(), (torch.randn(1, 80, 3000),)


def distilgpt2(scale=1):
    """A language model's logits for 64 tokens."""
    from transformers import GPT2Config, GPT2LMHeadModel

    return GPT2LMHeadModel(GPT2Config(n_layer=6, use_cache=False)).eval(), (torch.randint(50000, (scale, 64)),)


def resnet18(scale=1):
    """A convolutional network on one image."""
    from transformers import ResNetConfig, ResNetModel

    config = ResNetConfig(layer_type="basic", hidden_sizes=[64, 128, 256, 512], depths=[2, 2, 2, 2])
    return ResNetModel(config).eval(), (torch.randn(scale, 3, 224, 224),)


def resnet50():
    """A convolutional network of bottleneck blocks, on one image."""
    from transformers import ResNetConfig, ResNetModel

    return ResNetModel(ResNetConfig()).eval(), (torch.randn(1, 3, 224, 224),)


def mobilenet_v2():
    """Depthwise convolutions on one image."""
    from transformers import MobileNetV2Config, MobileNetV2Model

    model = MobileNetV2Model(MobileNetV2Config()).eval()
    # With one deviation for all layers, activations either fade to nothing or amplify rounding past the tolerance.
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    return model, (torch.randn(1, 3, 224, 224),)


def llama_prompt():
    """A decoder with rotary positions and grouped attention, on a prompt of 8 tokens."""
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        num_hidden_layers=4,
        hidden_size=512,
        intermediate_size=1376,
        num_attention_heads=8,
        num_key_value_heads=4,
        vocab_size=8000,
        use_cache=False,
    )
    return LlamaForCausalLM(config).eval(), (torch.randint(8000, (1, 8)),)


def llama_of_smollm_shape():
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        num_hidden_layers=30,
        hidden_size=576,
        intermediate_size=1536,
        num_attention_heads=9,
        num_key_value_heads=3,
        vocab_size=49152,
        tie_word_embeddings=True,
    )
    return LlamaForCausalLM(config).eval()


def _smollm():
    model = llama_of_smollm_shape()
    return model, torch.randint(model.config.vocab_size, (1, 128))


def _last_logits(model, tokens):
    return model(tokens, logits_to_keep=1).logits


def smollm_prompt():
    """A Llama of SmolLM2-135M's shape on 128 tokens. It fills its cache, and gives the last token's logits."""
    model, tokens = _smollm()
    return model, (tokens,), _last_logits


class _Decoding:
    """Calls the model on one token after the context. The cache grows, and is put back after some steps."""

    steps = 32

    def __init__(self, model, context):
        self.context, self.step = context, 0
        with torch.no_grad():
            self.cache = model(context, logits_to_keep=1).past_key_values
        self.saved = [(layer.keys, layer.values) for layer in self.cache.layers]

    def __call__(self, model, token):
        if self.step == 0:
            self.saved = [(keys.to(model.dtype), values.to(model.dtype)) for keys, values in self.saved]
        if self.step % self.steps == 0:
            for layer, (keys, values) in zip(self.cache.layers, self.saved, strict=True):
                layer.keys, layer.values = keys, values
        self.step += 1
        return model(token, past_key_values=self.cache).logits


def smollm_decode():
    """One step of that Llama alone, after 128 to 159 tokens."""
    model, tokens = _smollm()
    return model, (tokens[:, :1].clone(),), _Decoding(model, tokens)


def vit_tiny():
    """A vision transformer on one image of 197 patches."""
    from transformers import ViTConfig, ViTModel

    config = ViTConfig(num_hidden_layers=12, hidden_size=192, intermediate_size=768, num_attention_heads=3)
    return ViTModel(config).eval(), (torch.randn(1, 3, 224, 224),)


def pairwise_forces():
    """Gravity between 512 bodies: a pairwise broadcast whose inner dimension is 3."""

    def accelerate(positions, masses):
        offsets = positions[None, :, :] - positions[:, None, :]
        inverse_cubes = (offsets.square().sum(-1) + 0.01) ** -1.5
        return (offsets * (masses * inverse_cubes)[:, :, None]).sum(1)

    return accelerate, (torch.randn(512, 3), torch.rand(512))


def heat_stencil():
    """Four steps of diffusion, each of which updates a slice in place."""

    def diffuse(grid):
        for _ in range(4):
            neighbours = grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]
            grid[1:-1, 1:-1] += 0.1 * (neighbours - 4 * grid[1:-1, 1:-1])
        return grid

    return diffuse, (torch.rand(512, 512),)


def distilgpt2_generate(new_tokens=32):
    """Greedy generate() from 16 tokens, with the default growing cache. Only `forward` is compiled."""
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(n_layer=6)).eval()

    def generate(forward, prompt):
        model.forward = forward
        return model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            min_new_tokens=new_tokens,
            max_new_tokens=new_tokens,
            do_sample=False,
            pad_token_id=model.config.eos_token_id,
        )

    return model.forward, (torch.randint(50000, (1, 16)),), generate


def _training_step(model, compute_loss, arguments):
    optimizer = torch.optim.AdamW([each for each in model.train().parameters() if each.requires_grad], lr=1e-4)

    def step(inputs, targets):
        optimizer.zero_grad()
        loss = compute_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        return loss.detach()

    # The optimizer makes its state in its first step, which is therefore another program.
    step(*arguments)
    return step, arguments


def _cross_entropy(output, labels):
    return functional.cross_entropy(output.logits.flatten(0, -2), labels.flatten())


def policy_mlp_step():
    """A whole AdamW step on a batch of 64."""
    model, (observations,) = policy_mlp(scale=64)
    return _training_step(model, functional.mse_loss, (observations, torch.randn(64, 8)))


def minilm_step():
    """A whole AdamW step on 8 sentences of 32 tokens. Dropout is off, since torch.compile draws other numbers."""
    from transformers import BertForSequenceClassification

    model = BertForSequenceClassification(_minilm_config(hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0))
    return _training_step(model, _cross_entropy, (torch.randint(30000, (8, 32)), torch.randint(2, (8,))))


def bert_step():
    """A whole AdamW step on 16 sentences of 64 tokens, with dropout."""
    from transformers import BertForSequenceClassification

    model = BertForSequenceClassification(_minilm_config())
    return _training_step(model, _cross_entropy, (torch.randint(30000, (16, 64)), torch.randint(2, (16,))))


def resnet_step():
    """A whole AdamW step of ResNet-18 on 16 images of 64 × 64 pixels."""
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(layer_type="basic", hidden_sizes=[64, 128, 256, 512], depths=[2, 2, 2, 2], num_labels=10)
    arguments = (torch.randn(16, 3, 64, 64), torch.randint(10, (16,)))
    return _training_step(ResNetForImageClassification(config), _cross_entropy, arguments)


def lora_step():
    """A whole AdamW step of LoRA on a small Llama, for 4 × 64 tokens, with checkpointing and dropout."""
    import peft
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 192, "intermediate_size": 512, "num_hidden_layers": 4, "num_attention_heads": 4}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=2000, use_cache=False, **sizes))
    model.gradient_checkpointing_enable()
    model = peft.get_peft_model(model, peft.LoraConfig(r=8, lora_dropout=0.05, task_type="CAUSAL_LM"))
    return _training_step(model, _cross_entropy, (torch.randint(2000, (4, 64)), torch.randint(2000, (4, 64))))

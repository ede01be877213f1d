"""A sample of timm and diffusers for sweep_models.py: small configurations, and inputs whose sizes change.

Neither library is in requirements.txt, since timm needs a torchvision that was built for the installed torch.
"""

import torch

# Batch, height and width, the last two in units of the model's stride.
SIZES = [(2, 2, 3), (3, 3, 4), (4, 4, 2), (2, 5, 3), (5, 2, 2), (3, 4, 5), (2, 3, 3), (4, 2, 4)]

# These take images of any size.
TIMM_ANY_SIZE = """
    convnext_atto convnextv2_atto cspresnet50 densenet121 dla34 edgenext_xx_small efficientvit_b0 fastvit_t8
    focalnet_tiny_srf ghostnet_050 hgnetv2_b0 mambaout_femto mobilenetv4_conv_small_035 mobilevit_xxs poolformerv2_s12
    pvt_v2_b0 regnety_002 repvgg_a0 res2net50_48w_2s resnest14d rexnet_100 skresnet18 test_byobnet test_efficientnet
    test_nfnet test_resnet tf_mobilenetv3_small_minimal_100 xcit_nano_12_p16_224
""".split()  # noqa: SIM905
TIMM_SETTINGS = {
    "test_vit": {"dynamic_img_size": True},
    "eva02_tiny_patch14_224": {"dynamic_img_size": True, "patch_size": 16, "depth": 2},
    "swin_tiny_patch4_window7_224": {"strict_img_size": False, "embed_dim": 24, "depths": (2, 2, 2, 2)},
}
# For these only the batch changes.
TIMM_ONE_SIZE = """
    cait_xxs24_224 coat_lite_tiny crossvit_tiny_240 deit_tiny_distilled_patch16_224 efficientformerv2_s0 gmlp_ti16_224
    levit_128s maxvit_pico_rw_256 pit_ti_224 tiny_vit_5m_224
""".split()  # noqa: SIM905


def build_timm(name):
    import timm

    model = timm.create_model(name, **TIMM_SETTINGS.get(name, {}))

    def inputs(batch, height, width):
        sizes = model.default_cfg["input_size"] if name in TIMM_ONE_SIZE else (3, 32 * height, 32 * width)
        return {"x": torch.randn(batch, *sizes)}

    return model, inputs


def latent(batch, height, width):
    return torch.randn(batch, 4, 4 * height, 4 * width)


def steps(batch):
    return torch.randint(1000, (batch,))


def prompt(batch, length):
    return torch.randn(batch, 4 + length, 16)


def picture(batch, height, width):
    return {"sample": latent(batch, height, width)}


def noisy(batch, height, width):
    return {**picture(batch, height, width), "timestep": steps(batch)}


def conditioned(batch, height, width):
    return {**noisy(batch, height, width), "encoder_hidden_states": prompt(batch, width)}


def controlled(batch, height, width):
    return {**conditioned(batch, height, width), "controlnet_cond": torch.randn(batch, 3, 8 * height, 8 * width)}


def video(batch, height, width):
    return {**conditioned(batch, height, width), "sample": torch.randn(batch, 4, height, 4 * height, 4 * width)}


def patches(batch, height, width):
    states = {"hidden_states": latent(batch, height, width), "encoder_hidden_states": prompt(batch, width)}
    return {**states, "timestep": steps(batch)}


def pooled(batch, height, width):
    return {**patches(batch, height, width), "pooled_projections": torch.randn(batch, 16)}


def labelled(batch, height, _width):
    return {"hidden_states": latent(batch, height, height), "timestep": steps(batch), "class_labels": steps(batch)}


def tokens(batch, height, width):
    places = {"img_ids": torch.rand(height * width, 3), "txt_ids": torch.zeros(4 + width, 3)}
    states = {"hidden_states": torch.randn(batch, height * width, 4), "timestep": torch.rand(batch)}
    return pooled(batch, height, width) | places | states


def frames(batch, height, width):
    return {**patches(batch, height, width), "hidden_states": torch.randn(batch, 4, height, 4 * height, 4 * width)}


CHANNELS = {"in_channels": 4, "out_channels": 4}
BLOCKS = {"block_out_channels": (8, 16), "norm_num_groups": 4, "layers_per_block": 1}
CROSS = {**BLOCKS, "cross_attention_dim": 16, "attention_head_dim": 4}
HEADS = {**CHANNELS, "num_layers": 2, "num_attention_heads": 2, "attention_head_dim": 12}
JOINT = {**HEADS, "joint_attention_dim": 16, "pooled_projection_dim": 16}


def blocks(down, up=None):
    return {"down_block_types": down.split(), **({"up_block_types": up.split(), **CHANNELS} if up else {})}


CODER = {**BLOCKS, **blocks("DownEncoderBlock2D " * 2, "UpDecoderBlock2D " * 2)}
DIFFUSERS = {
    "UNet2DModel": (noisy, BLOCKS | blocks("DownBlock2D AttnDownBlock2D", "AttnUpBlock2D UpBlock2D")),
    "UNet2DConditionModel": (
        conditioned,
        CROSS | blocks("CrossAttnDownBlock2D DownBlock2D", "UpBlock2D CrossAttnUpBlock2D"),
    ),
    "UNet3DConditionModel": (video, CROSS | blocks("CrossAttnDownBlock3D DownBlock3D", "UpBlock3D CrossAttnUpBlock3D")),
    "ControlNetModel": (
        controlled,
        CROSS | blocks("CrossAttnDownBlock2D DownBlock2D") | {"conditioning_embedding_out_channels": (4, 8)},
    ),
    "AutoencoderKL": (picture, CODER),
    "VQModel": (picture, CODER),
    "AutoencoderTiny": (lambda *sizes: picture(*(2 * size for size in sizes)), CHANNELS),
    "DiTTransformer2DModel": (labelled, HEADS | {"sample_size": 8}),
    "PixArtTransformer2DModel": (
        patches,
        HEADS | {"sample_size": 8, "cross_attention_dim": 24, "caption_channels": 16},
    ),
    "SD3Transformer2DModel": (pooled, JOINT | {"caption_projection_dim": 24}),
    "FluxTransformer2DModel": (tokens, JOINT | {"num_single_layers": 2, "axes_dims_rope": (4, 4, 4)}),
    "WanTransformer3DModel": (frames, HEADS | {"text_dim": 16, "ffn_dim": 32, "freq_dim": 16}),
}


def build_diffusers(name):
    import diffusers

    inputs, settings = DIFFUSERS[name]
    return getattr(diffusers, name)(**settings), inputs


# For each library: its models, and a function from a name to the model and a function from sizes to inputs.
LIBRARIES = {
    "timm": ([*TIMM_ANY_SIZE, *TIMM_SETTINGS, *TIMM_ONE_SIZE], build_timm),
    "diffusers": (list(DIFFUSERS), build_diffusers),
}

"""Exported objects are linked into a C program, and compared with eager."""

import functools
import math
import os
import platform
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import brushless
import pytest
import torch
from export_helpers import dynamic
from torch import nn
from torch.nn import functional

HERE = Path(__file__).parent
UNSUPPORTED, GUARD_FAILED, BAD_DATA = 4, 6, 7
DLPACK_TYPES = {
    torch.float32: (2, 32),
    torch.float64: (2, 64),
    torch.float16: (2, 16),
    torch.bfloat16: (4, 16),
    torch.int64: (0, 64),
    torch.bool: (6, 8),
}

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host")


def encode(tensor):
    header = struct.pack(f"=iBBH{tensor.dim()}q", tensor.dim(), *DLPACK_TYPES[tensor.dtype], 1, *tensor.shape)
    return header + bytes(tensor.contiguous().flatten().view(torch.uint8).tolist())


def decode(data):
    while data:
        rank, code, bits = struct.unpack_from("=iBB", data)
        shape = struct.unpack_from(f"={rank}q", data, 8)
        (dtype,) = (dtype for dtype, pair in DLPACK_TYPES.items() if pair == (code, bits))
        start = 8 + 8 * rank
        end = start + math.prod(shape) * bits // 8
        yield torch.tensor(list(data[start:end]), dtype=torch.uint8).view(dtype).reshape(shape)
        data = data[end:]


class Program:
    """Two functions, exported and linked with export_driver.c, libc and libm alone."""

    def __init__(self, directory, first, second, target=None, first_header=None):
        self.path = directory / "driver"
        self.emulator = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"] if target == "aarch64" else []
        for name, (function, args) in {"first": first, "second": second}.items():
            brushless.export(function, args, directory / name, target=target)
        if first_header is not None:
            shutil.copyfile(first_header, directory / "first.h")
        compiler = "aarch64-linux-gnu-gcc" if target == "aarch64" else "cc"
        sources = [HERE / "export_driver.c", directory / "first.o", directory / "second.o"]
        flags = ["-std=c11", "-Wall", "-Wpedantic", "-Werror", "-Wl,--fatal-warnings", f"-I{directory}", "-pthread"]
        subprocess.run([compiler, *flags, *sources, "-lm", "-o", self.path], check=True)

    def run(self, *tensors, emulator=None):
        command = [*(emulator or self.emulator), self.path]
        # Without the environment: a preloaded sanitizer's shadow memory would make QEMU take all the machine has.
        environment = {"PATH": os.environ["PATH"]}
        return subprocess.run(command, input=b"".join(map(encode, tensors)), capture_output=True, env=environment)

    def __call__(self, *tensors, emulator=None):
        finished = self.run(*tensors, emulator=emulator)
        assert finished.returncode == 0, finished.stderr
        return list(decode(finished.stdout))


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 64)
        self.mix = nn.Linear(64, 192)
        self.norm = nn.LayerNorm(64)
        self.register_buffer("positions", torch.randn(40, 64))

    def forward(self, tokens):
        x = self.embedding(tokens) + self.positions[: tokens.shape[1]]
        query, key, value = self.mix(x).unflatten(-1, (3, 4, 16)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = self.norm(x + functional.gelu(attended.transpose(1, 2).flatten(2)))
        return {"states": x.transpose(0, 1), "unused": None, "best": x.softmax(-1).amax((1, 2))}


def make_models():
    torch.manual_seed(0)
    image = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)).eval()
    return Text().eval(), image


def link_models(directory, target):
    text, image = make_models()
    examples = (dynamic(torch.randint(50, (3, 3)), 0, 1),), (dynamic(torch.randn(1, 3, 8, 8), 0),)
    return Program(directory, (text, examples[0]), (image, examples[1]), target)


def assert_models_agree(program, batch, length, emulator=None):
    text, image = make_models()
    tokens, pixels = torch.randint(50, (batch, length)), torch.randn(batch, 3, 8, 8)
    with torch.no_grad():
        expected = [text(tokens)["states"], text(tokens)["best"], image(pixels)]
    torch.testing.assert_close(program(tokens, pixels, emulator=emulator), expected, atol=1e-4, rtol=1e-4)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return link_models(tmp_path_factory.mktemp("models"), None)


@pytest.mark.parametrize("batch, length", [(3, 3), (9, 40), (1, 17), (5, 1), (1, 1)])
def test_two_objects_serve_other_sizes_from_several_threads(models, batch, length):
    assert_models_agree(models, batch, length)


def test_loops_and_branches_take_any_length(tmp_path):
    layer = nn.GRU(4, 8, bidirectional=True).requires_grad_(False)

    def halve(x):
        _, sums = torch._higher_order_ops.scan(lambda total, row: (total + row, total * 1), x[0] * 0, x)
        (small,) = torch.while_loop(lambda x: x.max() > 1, lambda x: (x / 2,), (sums,))
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (small,))

    examples = (dynamic(torch.randn(5, 3, 4), 0, 1),), (dynamic(torch.rand(3, 2), 0),)
    program = Program(tmp_path, (layer, examples[0]), (halve, examples[1]))
    for length, batch, sign in [(9, 2, 1), (1, 7, -1), (30, 1, -1)]:
        x, rows = torch.randn(length, batch, 4), sign * torch.rand(length, 2)
        small = rows.cumsum(0) - rows
        while small.max() > 1:
            small = small / 2
        torch.testing.assert_close(program(x, rows), [*layer(x), small.sin() if sign > 0 else small.cos()])


def test_fourier_transforms_take_any_length(tmp_path):
    window = torch.hann_window(400)

    def spectrogram(x):
        return torch.stft(x, 400, 160, window=window, return_complex=True).abs()

    def smooth(x):
        return torch.fft.irfft(torch.fft.rfft(x) / 2, len(x))

    program = Program(tmp_path, (spectrogram, (dynamic(torch.randn(900), 0),)), (smooth, (dynamic(torch.randn(9), 0),)))
    for length in 4000, 1009:
        x = torch.randn(length)
        torch.testing.assert_close(program(x, x), [spectrogram(x), smooth(x)], rtol=1e-5, atol=1e-4)


def test_bad_inputs_are_a_status(models):
    pixels = torch.zeros(1, 3, 8, 8)
    assert models.run(torch.zeros(2, 41, dtype=torch.int64), pixels).returncode == GUARD_FAILED
    assert models.run(torch.zeros(2, 4), pixels).returncode == GUARD_FAILED
    assert models.run(torch.full((2, 4), 50), pixels).returncode == BAD_DATA


def test_an_object_has_only_its_own_symbols_and_a_header_that_describes_it(models):
    directory = models.path.parent
    listing = subprocess.check_output(["nm", "-g", "--defined-only", "-j", directory / "first.o"], text=True)
    assert listing.split() == [f"first_{name}" for name in "call check describe measure reset run shapes".split()]
    header = (directory / "first.h").read_text()
    assert "inputs[0]  int64[s0, s1]  tokens" in header
    assert "outputs[0]  float32[s1, s0, 64]  result['states']" in header
    assert "where s1 <= 40" in header
    for order in (["first.h", "brushless.h"], ["brushless.h", "first.h"]):
        source = "".join(f"#include <{name}>\n" for name in order)
        command = ["cc", "-fsyntax-only", f"-I{directory}", f"-I{HERE.parents[2] / 'include'}", "-xc", "-"]
        subprocess.run(command, input=source, text=True, check=True)


@on_x86
@pytest.mark.parametrize("target", ["aarch64", "x86-64-v2"])
def test_other_targets(tmp_path, target):
    program = link_models(tmp_path, target)
    assert_models_agree(program, 2, 19)
    assert_models_agree(program, 1, 1, emulator=["qemu-x86_64", "-cpu", "Nehalem"] if target != "aarch64" else None)


@on_x86
@pytest.mark.parametrize(
    "target, cpu", [("x86-64-v2", "core2duo"), ("x86-64-v3", "IvyBridge"), ("x86-64-v4", "Haswell")]
)
def test_a_cpu_without_the_features_is_refused(tmp_path, target, cpu):
    pair = (torch.exp, (torch.ones(40),))
    finished = Program(tmp_path, pair, pair, target).run(*pair[1], *pair[1], emulator=["qemu-x86_64", "-cpu", cpu])
    assert finished.returncode == UNSUPPORTED


@pytest.mark.parametrize(
    "target", [None, pytest.param("aarch64", marks=on_x86), pytest.param("x86-64-v2", marks=on_x86)]
)
def test_arguments_of_every_kind(tmp_path, target):
    offset = torch.arange(6.0).reshape(2, 3).t()

    def first(pair, unused, scale, *, flag):
        x, y = pair
        return x, (x + y * scale).t() + offset[:, :1], offset, x.half(), y.bfloat16(), x.double().lgamma(), ~flag

    def second():
        return torch.arange(5).cumsum(0)

    x = dynamic(torch.ones(4, 3), 0)
    args = {"pair": [x, x], "unused": dynamic(torch.ones(2), 0), "scale": 0.5, "flag": torch.tensor(True)}
    program = Program(tmp_path, (first, args), (second, ()), target)
    torch.manual_seed(0)
    x, y, unused, flag = torch.rand(7, 3), torch.rand(7, 3), torch.ones(9), torch.tensor(False)
    torch.testing.assert_close(program(x, y, unused, flag), [*first((x, y), unused, 0.5, flag=flag), second()])


def test_what_python_derives_from_a_size_is_computed_or_guarded(tmp_path):
    def converts(x):
        return x.flatten()[: int(len(x)) + 1] / torch.tensor(len(x)).sqrt()

    def compares(x):
        return x * 2 if x.shape == (5, 3) or len(x) in (7, 8) else x * 3

    example = (dynamic(torch.ones(4, 3), 0),)
    program = Program(tmp_path, (converts, example), (compares, example))
    for size in (1, 2, 4, 9):
        x = torch.randn(size, 3)
        torch.testing.assert_close(program(x, x), [converts(x), compares(x)])
    for size in (5, 7, 8):
        assert program.run(x, torch.ones(size, 3)).returncode == GUARD_FAILED


TABLE = {4: torch.ones(3), 5: torch.zeros(3)}


@pytest.mark.parametrize(
    "derive",
    [
        math.sqrt,
        lambda size: 1 / size,
        lambda size: size & 1,
        lambda size: int(size * 0.5),
        lambda size: 2 if size > 4.5 else 3,
        lambda size: 2 if size in range(3, 6) else 3,
        lambda size: len(str(size)),
        lambda size: [1.0, 2.0, 3.0, 4.0, 5.0, 6.0][size],
        lambda size: TABLE[size],
        lambda size: isinstance(2 ** (size - 4), int),
        lambda size: isinstance(max(size, 3.5), int),
        lambda size: (1 << (size - 4), 2)[1],
        lambda size: (12 // (int(size) - 3), 2)[1],
    ],
)
def test_other_python_on_a_dynamic_size_is_refused(tmp_path, derive):
    def function(x):
        return x * derive(len(x))

    with pytest.raises(brushless.Unsupported, match="dynamic"):
        brushless.export(function, (dynamic(torch.ones(4, 3), 0),), tmp_path / "model")
    brushless.export(function, (torch.ones(4, 3),), tmp_path / "model")


def test_a_size_in_a_message_that_is_never_shown_stays_dynamic(tmp_path):
    def function(x):
        size = len(x)
        message = f"{size:3} rows, {int(size) // 2} pairs" + " of %d" % size + " in {}".format(size)  # noqa: UP031, UP032
        torch._assert(size < 100, message)
        return x * 2

    pair = (function, (dynamic(torch.ones(4, 3), 0),))
    x = torch.randn(7, 3)
    torch.testing.assert_close(Program(tmp_path, pair, pair)(x, x), [x * 2] * 2)


def test_a_generator_from_outside_is_an_effect(tmp_path):
    def schedule():
        yield from (1.0, 0.5, 0.25, 0.125)

    def steps():
        step = 0
        while True:
            step += 1
            yield step

    for generator in (schedule(), steps()):
        with pytest.raises(brushless.Unsupported, match=f":{generator.gi_code.co_firstlineno}: .* generator"):
            brushless.export(lambda x, scales=generator: x * next(scales), (torch.ones(3),), tmp_path / "model")
    brushless.export(lambda x: x * sum(schedule()), (torch.ones(3),), tmp_path / "model")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: {"low": x - 1, "high": x + 1} if len(x) > 1 else {"high": x + 1, "low": x - 1},
        lambda x: (x - 1, None) if len(x) > 1 else (None, x + 1),
    ],
)
def test_an_output_means_the_same_for_every_size(tmp_path, function):
    pair = (function, (dynamic(torch.ones(4), 0),))
    program, x = Program(tmp_path, pair, pair), torch.randn(3)
    torch.testing.assert_close(program(x, x)[0], x - 1)
    assert program.run(x, torch.ones(1)).returncode == GUARD_FAILED


@pytest.mark.parametrize("change", [lambda state: state["scale"].add_(1), lambda state: state.update(scale=3)])
def test_state_that_only_a_size_of_one_changes_is_refused(tmp_path, change):
    state = {"scale": torch.ones(1)}

    def function(x):
        if len(x) == 1:
            change(state)
        return x * state["scale"]

    with pytest.raises(brushless.Unsupported, match="changed after .* size is 1"):
        brushless.export(function, (dynamic(torch.ones(4, 3), 0, 1),), tmp_path / "model")
    assert list(tmp_path.iterdir()) == []


def test_attributes_of_an_argument_are_arguments(tmp_path):
    def function(x):
        return x * getattr(x, "scale", 1) + getattr(x, "shift", 0)

    example = torch.ones(4)
    torch._dynamo.mark_dynamic(example, 0, min=2, max=9)
    example.scale, example.shift = 3, torch.zeros(1)
    program = Program(tmp_path, (function, (example,)), (function, (example,)))
    assert "inputs[1]  float32[1]  x.shift" in (tmp_path / "first.h").read_text()
    x, shift = torch.randn(5), torch.randn(1)
    torch.testing.assert_close(program(x, shift, x, shift), [x * 3 + shift] * 2)
    example.owner = object()
    with pytest.raises(TypeError, match="x.owner is <object"):
        brushless.export(function, (example,), tmp_path / "model")


def test_a_cached_function_and_a_default_device_are_no_effects(tmp_path):
    table = functools.cache(lambda size: torch.arange(size) * 2.0)
    pair = (lambda x: x + table(3), (torch.ones(3),))
    with torch.device("cpu"):
        program = Program(tmp_path, pair, pair)
    x = torch.randn(3)
    torch.testing.assert_close(program(x, x), [x + table(3)] * 2)


def test_a_size_of_one_that_the_function_refuses_is_left_out(tmp_path):
    x = torch.ones(3, 4)
    x._dynamo_dynamic_indices = {-1}  # As torch._dynamo.mark_dynamic(x, -1) leaves it.
    pair = (lambda x: x * (12 // (x.shape[1] - 1)), (x,))
    program = Program(tmp_path, pair, pair)
    torch.testing.assert_close(program(x, torch.ones(3, 7)), [x * 4, torch.full((3, 7), 2.0)])
    assert program.run(x, torch.ones(3, 1)).returncode == GUARD_FAILED


def test_sizes_that_only_a_reshape_relates_can_be_one_together(tmp_path):
    def function(x, mask):
        return x * mask.view(len(x), -1)

    pair = (function, (dynamic(torch.ones(2, 5), 0, 1), dynamic(torch.ones(2, 5), 0, 1)))
    program = Program(tmp_path, pair, pair)
    for shape in ((3, 4), (1, 4), (3, 1), (1, 1)):
        x, mask = torch.randn(shape), torch.randn(shape)
        torch.testing.assert_close(program(x, mask, x, mask), [x * mask] * 2)


def test_names_stay_inside_the_headers_comment(tmp_path):
    names = ["*/ int oops; /*", "quote\"'<b>", "new\nline ??/", "back\\", "模型", "\u202eturned \udcff"]
    directory = tmp_path / "模型 \"<i>' $x"
    args = dict.fromkeys(names, torch.ones(2))
    pair = (lambda **tensors: {name: tensors[name] * 2 for name in names[:2]}, args)
    Program(directory, pair, pair)
    header = (directory / "first.h").read_text(encoding="utf-8")
    comment = header[: header.index("*/")]
    assert all(text in comment for text in ("int oops;", names[1], "模型", "BL_BAD_DATA"))
    assert header.count("oops") == comment.count("oops")


def test_a_program_that_was_built_on_the_first_header_calls_todays_object(tmp_path):
    pair = (lambda x, picks: x[picks] * 2, (dynamic(torch.ones(4, 3), 0), torch.tensor([0, 1])))
    program = Program(tmp_path, pair, pair, first_header=HERE.parent / "kept" / "header-1.txt")
    x, picks = torch.randn(6, 3), torch.tensor([5, 2])
    torch.testing.assert_close(program(x, picks, x, picks), [x[picks] * 2] * 2)
    assert program.run(x, picks + 1, x, picks).returncode == BAD_DATA
    assert f"brushless {brushless.__version__}, ABI 1".encode() in (tmp_path / "first.o").read_bytes()


def test_each_obstacle_is_named_with_its_line(tmp_path):
    calls = []

    def function(x):
        calls.append(1)
        x = x + torch.rand(3)
        brushless.graph_break()
        print("halfway")
        return x * 2

    with pytest.raises(brushless.Unsupported) as raised:
        brushless.export(function, (torch.ones(3),), tmp_path / "new" / "model")
    first_line = function.__code__.co_firstlineno
    kinds = ["Python effect: calls is changed", "host call", "graph break", "split: something is printed"]
    for offset, kind in enumerate(kinds, start=1):
        assert f"{__file__}:{first_line + offset}: {kind}" in str(raised.value)
    assert list(tmp_path.iterdir()) == []


WEIGHT = torch.ones(3)


@pytest.mark.parametrize(
    "function, args, name, error, text",
    [
        (torch.exp, (torch.ones(3),), "my-model", ValueError, "'my-model' is not a C identifier"),
        (3, (), "model", TypeError, "not int"),
        (torch.exp, torch.ones(3), "model", TypeError, "tuple or a dict"),
        (torch.exp, {0: torch.ones(3)}, "model", TypeError, r"the keys \[0\]"),
        (lambda x: x, (object(),), "model", TypeError, "x is <object"),
        (lambda x: (x, 3), (torch.ones(3),), "model", brushless.Unsupported, r"result\[1\] is of type int"),
        (
            lambda x: x + WEIGHT,
            (dynamic(torch.ones(3), 0),),
            "model",
            brushless.Unsupported,
            "axis 0 of x .* fixes it at 3",
        ),
        (lambda x: x @ x, (torch.ones(2, 3),), "model", RuntimeError, "cannot be multiplied"),
    ],
)
def test_bad_requests_leave_no_file(tmp_path, function, args, name, error, text):
    with pytest.raises(error, match=text):
        brushless.export(function, args, tmp_path / name)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skip_sanitized
def test_pretrained_minilm_runs_from_c(tmp_path):
    subprocess.run([sys.executable, HERE.parents[2] / "examples" / "export_minilm.py", tmp_path], check=True)
    sections = subprocess.check_output(["size", "-A", tmp_path / "minilm.o"], text=True).splitlines()
    assert 0 < sum(int(line.split()[1]) for line in sections if line.startswith(".text")) <= 300_000


@pytest.mark.parametrize("target", [None, pytest.param("aarch64", marks=on_x86)])
def test_convolutions_by_every_method(tmp_path, target):
    torch.manual_seed(0)
    winograd = nn.Conv2d(32, 32, 3).requires_grad_(False)
    others = nn.Sequential(
        nn.Conv2d(32, 32, 3, padding=1, groups=32),
        nn.Conv2d(32, 64, 1),
        nn.Conv2d(64, 64, 3, padding=1, groups=16),
        nn.Conv2d(64, 24, 3, stride=2, padding=1),
    ).requires_grad_(False)
    image = torch.randn(1, 32, 17, 18)
    program = Program(tmp_path, (winograd, (image,)), (others, (image,)), target)
    infinite = image.clone()
    infinite[0, 3, 8, 9] = torch.inf
    torch.testing.assert_close(program(infinite, image), [winograd(infinite), others(image)])


@pytest.mark.parametrize("target", [None, "aarch64"])
@torch.no_grad()
def test_quantized_layers(tmp_path, target):
    first = brushless.quantize(nn.Sequential(nn.Embedding(20, 64), nn.Linear(64, 21)), 8)
    second = brushless.quantize(nn.Linear(70, 32), 4)
    tokens, rows = torch.randint(20, (9,)), torch.randn(2, 70)
    program = Program(tmp_path, (first, (dynamic(tokens.clone(), 0),)), (second, (rows,)), target)
    for count in 9, 3:
        torch.testing.assert_close(program(tokens[:count], rows), [first(tokens[:count]), second(rows)])


@pytest.mark.parametrize("target", [None, "aarch64"])
@torch.no_grad()
def test_sorting_and_experts(tmp_path, target):
    weights, x = torch.randn(3, 8, 12), torch.randint(0, 4, (40, 8)).float()

    def mixture(x):
        experts, order = x[:, :3].topk(1).indices.flatten().sort()
        return order, torch._grouped_mm(x[order], weights, experts.float().histc(3, 0, 2).cumsum(0, dtype=torch.int32))

    def ranks(x):
        return x.flatten().argsort(stable=True)

    program = Program(tmp_path, (mixture, (dynamic(x.clone(), 0),)), (ranks, (x,)), target)
    for count in 40, 3:
        torch.testing.assert_close(program(x[:count], x), [*mixture(x[:count]), ranks(x)])


def test_an_object_takes_transforms_that_a_compiled_call_leaves_to_eager(tmp_path):
    window, x = torch.hann_window(200), torch.randn(3, 900)

    def spectrogram(x):
        return torch.stft(x, 200, window=window, return_complex=True).abs()

    def inverse(x):
        return torch.linalg.inv(x[:, :3] + 9 * torch.eye(3))

    program = Program(tmp_path, (spectrogram, (dynamic(x.clone(), 1),)), (inverse, (x,)))
    torch.testing.assert_close(program(x[:, :700], x), [spectrogram(x[:, :700]), inverse(x)], rtol=1e-4, atol=1e-4)
    with pytest.raises(brushless.Unsupported, match="is complex"):
        brushless.export(lambda x: x * 1j, (x,), tmp_path / "complex")

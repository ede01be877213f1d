"""What an object tells its host, what it is lent, and the machines that it is for."""

import os
import platform
import subprocess
import threading

import brushless
import pytest
import torch
from brushless._bench.exported import Refusal
from export_helpers import dynamic, load
from torch import nn

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host")
TABLE, POSITIONS = torch.randn(50, 4), torch.randn(512, 4)


def embed(tokens, mask, total):
    states = (TABLE[tokens] + POSITIONS[: tokens.shape[1]]) * mask[..., None]
    total += states.sum((0, 1))
    return {"states": states.softmax(1)}


def arguments(batch=2, length=5):
    return [torch.zeros(batch, length, dtype=torch.int64), torch.ones(batch, length), torch.zeros(4)]


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    tokens, mask, total = arguments(3, 4)
    return load(embed, (dynamic(tokens, 0, 1), dynamic(mask, 0, 1), total), tmp_path_factory.mktemp("embed") / "model")


def test_inputs_and_outputs_are_listed(loaded):
    ports = loaded.inputs + loaded.outputs
    assert [(port.name, port.code, port.bits, port.shape[: port.rank], port.bytes, port.flags) for port in ports] == [
        (b"tokens", 0, 64, [-1, -1], 0, 0),
        (b"mask", 2, 32, [-1, -1], 0, 0),
        (b"total", 2, 32, [4], 16, 1),
        (b"result['states']", 2, 32, [-1, -1, 4], 0, 1),
    ]
    assert (len(loaded.inputs), loaded.interface.weight_bytes) == (3, 0)


SHARED = torch.ones(2, 5)


@pytest.mark.parametrize(
    "changes, status, message",
    [
        ({0: torch.zeros(2, 5, dtype=torch.int32)}, 6, "tokens is int32, and must be int64"),
        (dict(enumerate(arguments(2, 513))), 6, "tokens.shape[1] is 513, and must be at most 512"),
        (dict(enumerate(arguments(1, 513))), 6, "tokens.shape[1] is 513, and must be at most 512"),
        ({1: torch.ones(2, 6)}, 6, "mask.shape[1] is 6, and must be 5"),
        ({1: torch.ones(5)}, 6, "mask has rank 1, and must have rank 2"),
        ({1: torch.ones(5, 2).T}, 6, "mask is not row-major"),
        ({2: torch.ones(3)}, 6, "total.shape[0] is 3, and must be 4"),
        ({1: SHARED, 2: SHARED[1, :4]}, 2, "total is written, and overlaps mask"),
        ({0: torch.full((2, 5), 50)}, 7, "an index is out of range: it comes from tokens, and must be below 50"),
    ],
)
def test_a_failure_names_the_input_and_the_limit(loaded, changes, status, message):
    with pytest.raises(Refusal) as raised:
        loaded(*(changes.get(place, tensor) for place, tensor in enumerate(arguments())))
    assert (raised.value.status, raised.value.message) == (status, message)
    loaded(*arguments())
    assert loaded.context.message == b""


def test_a_workspace_of_the_measured_size_is_enough_at_any_address(loaded):
    call = loaded.prepare(*arguments(7, 300))
    size = len(call.workspace)
    for offset in 64, 65, 127:
        memory = torch.full((size + 256,), 0xAB, dtype=torch.uint8)
        call.workspace = memory[offset : offset + size]
        torch.testing.assert_close(call(), [embed(*arguments(7, 300))["states"]])
        assert (call.workspace != 0xAB).any()
        assert (memory[:offset] == 0xAB).all() and (memory[offset + size :] == 0xAB).all()
    call.workspace = call.workspace[1:]
    with pytest.raises(Refusal, match=f"status 1: the workspace has {size - 1} bytes, and these inputs need {size}"):
        call()


@pytest.mark.skip_sanitized
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_the_thread_pool_needs_no_library(tmp_path):
    x = torch.randn(300, 300)
    loaded = load(lambda x: x @ x, (x,), tmp_path / "model", threads=2)
    expected, threads = x @ x, set(os.listdir("/proc/self/task"))
    torch.testing.assert_close(loaded(x), [expected], atol=1e-3, rtol=1e-4)
    assert set(os.listdir("/proc/self/task")) - threads
    assert (tmp_path / "model.so").stat().st_size < 100_000


# It prints the object's target, and then its result on a ramp.
PROGRAM = r"""
#include <stdio.h>
#include "model.h"
int main(void) {
    static float x[6 * 64], y[6 * 32];
    for (int index = 0; index < 6 * 64; index++)
        x[index] = (float)(index % 17) - 8;
    bl_tensor input = {.data = x, .ndim = 2, .dtype = {BL_TYPE_FLOAT, 32, 1}, .shape = (int64_t[]){6, 64}};
    bl_tensor output = {.data = y, .shape = (int64_t[2]){0}};
    bl_context context = {HOST};
    bl_interface model;
    model_describe(&model);
    if (model_measure(&input, &output, NULL, &context) || model_call(&input, &output, &context))
        return puts(context.message) < 0;
    puts(model.target);
    for (int index = 0; index < 6 * 32; index++)
        printf("%.9g\n", y[index]);
}
"""
RAMP = (torch.arange(6 * 64) % 17 - 8.0).reshape(6, 64)


def mixed_function():
    """It has integer microkernels, a sort, and a call of libm."""
    torch.manual_seed(0)
    layer = brushless.quantize(nn.Linear(64, 32), 8)
    return lambda x: (layer(x).sort().values.abs() + 1).lgamma()


def build(folder, compiler, function, *more, **options):
    brushless.export(function, (RAMP,), folder / "model", **options)
    (folder / "main.c").write_text(PROGRAM.replace("HOST", "bl_default_host()" if "thread_pool" in options else "0"))
    command = [compiler, "-std=c11", "-Wall", "-Werror", "main.c", "model.o", *more, "-lm", "-o", "main.exe"]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "main.exe"


def run(command, function, **environment):
    """Returns the first line, having compared any others with eager."""
    environment["PATH"] = os.environ["PATH"]
    finished = subprocess.run(command, capture_output=True, text=True, env=environment, check=True)
    first, *numbers = finished.stdout.splitlines()
    if numbers:
        actual = torch.tensor([float(number) for number in numbers])
        torch.testing.assert_close(actual, function(RAMP).flatten(), atol=1e-4, rtol=1e-4)
    return first


@on_x86
@pytest.mark.skip_sanitized
def test_an_object_picks_its_code_as_it_runs(tmp_path):
    function = mixed_function()
    program = build(tmp_path, "cc", function, target=["x86-64-v2", "x86-64-v4", "x86-64-v3"])
    picked = [run(["qemu-x86_64", "-cpu", cpu, program], function) for cpu in ("Haswell", "Nehalem", "core2duo")]
    assert picked == ["x86-64-v3", "x86-64-v2", "this CPU lacks the instructions of x86-64-v2"]
    with open("/proc/cpuinfo") as file:
        flags = file.read().split()
    assert run([program], function).endswith("+vnni") == ("avx512_vnni" in flags or ("avx_vnni" in flags))


@on_x86
@pytest.mark.skip_sanitized
def test_the_dot_product_of_aarch64_is_used_where_there_is_one(tmp_path):
    function = mixed_function()
    program = build(tmp_path, "aarch64-linux-gnu-gcc", function, target="aarch64")
    emulator = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu"]
    assert [run([*emulator, cpu, program], function) for cpu in ("cortex-a53", "max")] == ["aarch64", "aarch64+dotprod"]


@pytest.mark.skip_sanitized
def test_an_object_for_windows_links(tmp_path):
    """With WINEPREFIX set it also runs. To make a prefix takes a minute."""
    mixed, more = mixed_function(), ["brushless_threads.c", "-pthread", "-static"]

    def function(x):
        """With work enough for threads."""
        return mixed(x) + (x.flatten()[:, None] * torch.arange(4000.0) / 4000).sin().mean()

    targets = ["x86-64-v2", "x86-64-v3", "x86-64-v4"]
    program = build(
        tmp_path, "x86_64-w64-mingw32-gcc", function, *more, system="windows", target=targets, thread_pool=True
    )
    assert (tmp_path / "model.o").read_bytes().startswith(b"\x64\x86")
    if "WINEPREFIX" in os.environ:
        assert run(["wine", program], function, WINEPREFIX=os.environ["WINEPREFIX"]).startswith("x86-64")


@pytest.mark.skip_sanitized
def test_an_object_for_macos_links(tmp_path):
    brushless.export(mixed_function(), (RAMP,), tmp_path / "model", system="macos")
    # All that it may need of libSystem.
    needed = [
        word for name in ("malloc", "free", "memcpy", "memset", "bzero", "lgammaf_r") for word in ("-U", f"_{name}")
    ]
    command = ["ld64.lld-19", "-arch", "arm64", "-platform_version", "macos", "11.0", "11.0", "-dylib", "-fixup_chains"]
    subprocess.run([*command, "-fatal_warnings", *needed, "model.o", "-o", "model.dylib"], cwd=tmp_path, check=True)
    assert "_model_call" in subprocess.check_output(["llvm-nm-19", "-gUj", tmp_path / "model.dylib"], text=True).split()


@pytest.mark.parametrize(
    "options, error, text",
    [
        ({"target": ["x86-64-v3", "aarch64"]}, ValueError, "cannot mix instruction sets"),
        ({"target": ["x86-64-v3", "z80"]}, ValueError, "unknown target 'z80'"),
        ({"target": []}, TypeError, "a list of them"),
        ({"system": "plan9"}, ValueError, "unknown system 'plan9'"),
        ({"system": "macos", "target": "x86-64-v3"}, ValueError, "objects for macos have targets such as aarch64"),
        ({"weight_file": "model.bin"}, TypeError, "True or False for weight_file"),
    ],
)
def test_bad_options_are_named(tmp_path, options, error, text):
    with pytest.raises(error, match=text):
        brushless.export(torch.exp, (RAMP,), tmp_path / "model", **options)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * id(x),
        lambda x: x + id(TABLE) % 7 / 2,
        lambda x: x if id(x) & 64 else -x,
        lambda x: x * (hash(x) % 5),
        lambda x: x * (hash("seed") % 5),
        lambda x: x * (hash((1, "seed")) % 5),
        lambda x: x * len(str(threading.get_ident())),
    ],
)
def test_a_value_that_differs_between_runs_is_refused(tmp_path, function):
    with pytest.raises(brushless.Unsupported, match="differs between runs"):
        brushless.export(function, (RAMP,), tmp_path / "model")


def test_identities_can_be_compared(tmp_path):
    def function(x, y):
        distinct = {id(tensor): tensor for tensor in (x, y, x)}
        return sum(distinct.values()) * hash(2) + (id(x) == id(y)) + (id(x) in [id(y)])

    torch.testing.assert_close(load(function, (RAMP, RAMP), tmp_path / "model")(RAMP, RAMP), [RAMP * 4])

"""Convolutions of random geometry against eager. Whole numbers keep every order of summing exact."""

import random

import brushless
import pytest
import torch
from brushless._report import _compiled_of
from brushless._steps import plans_of


def whole_numbers(*shape):
    return torch.randint(-3, 4, shape).float()


def assert_native_and_equal(function, make_arguments, **options):
    compiled = brushless.compile(function, **options)
    compiled(*make_arguments())
    arguments = make_arguments()
    torch.testing.assert_close(compiled(*arguments), function(*arguments), rtol=0, atol=0, check_stride=True)
    stats = brushless.stats(compiled)
    assert (stats.traces, stats.host_ops, stats.uncompiled_calls) == (1, 0, 0)
    return compiled


@pytest.mark.parametrize("seed", range(16))
def test_transposed_strides_kernels_and_paddings(seed):
    dice = random.Random(seed)
    torch.manual_seed(seed)
    rank, groups = dice.choice([1, 2, 2, 3]), dice.choice([1, 2])
    strides, kernel, padding = ([dice.randint(*bounds) for _ in range(rank)] for bounds in [(1, 3), (1, 5), (0, 3)])
    extra = [dice.randrange(stride) for stride in strides]
    sizes = [dice.randint(1, 4) + 2 * amount for amount in padding]
    columns = dice.choice([1, 5])

    def transposed(image, filters):
        return torch.convolution(image, filters, None, strides, padding, [1] * rank, True, extra, groups)

    assert_native_and_equal(transposed, lambda: (whole_numbers(2, 4, *sizes), whole_numbers(4, columns, *kernel)))


@pytest.mark.parametrize("seed", range(12))
def test_a_window_wider_than_its_image(seed):
    dice = random.Random(seed)
    torch.manual_seed(seed)
    kernel, strides, dilations, sizes = (
        [dice.choice(choices) for _ in range(2)] for choices in [(3, 4, 7), (1, 2), (1, 2, 5), (1, 2, 6)]
    )
    padding = [side // 2 * dilation + dice.choice([0, 0, 1]) for side, dilation in zip(kernel, dilations, strict=True)]
    channels = dice.choice([2, 9])

    def convolve(image, filters):
        return torch.conv2d(image, filters, None, strides, padding, dilations)

    assert_native_and_equal(
        convolve, lambda: (whole_numbers(2, channels, *sizes), whole_numbers(20, channels, *kernel))
    )


@pytest.mark.parametrize(("channels", "filters"), [(8, 3), (256, 20)])
def test_windows_that_tile_the_result_are_one_product(channels, filters):
    compiled = assert_native_and_equal(
        lambda image, weight: torch.conv_transpose2d(image, weight, None, 2),
        lambda: (whole_numbers(2, channels, 9, 7), whole_numbers(channels, filters, 2, 2)),
    )
    (plan,) = plans_of(_compiled_of(compiled), None)
    assert sum(step.name.startswith("product") for step in plan.steps) == 1


@pytest.mark.parametrize(("side", "stride", "padding"), [(4, 2, 1), (2, 3, 0), (5, 4, 3)])
def test_one_trace_takes_a_transposed_signal_of_any_length_by_phases(side, stride, padding):
    def transposed(signal, filters):
        return torch.conv_transpose1d(signal, filters, None, stride, padding, groups=2)

    signal, filters = whole_numbers(1, 16, 30), whole_numbers(16, 20, side)
    brushless.mark_dynamic(signal, 2)
    compiled = assert_native_and_equal(transposed, lambda: (signal, filters))
    for length in (31, 7, 200, 3):
        signal = whole_numbers(1, 16, length)
        assert torch.equal(compiled(signal, filters), transposed(signal, filters))
    assert brushless.stats(compiled).traces == 1
    (plan,) = plans_of(_compiled_of(compiled), None)
    assert sum(step.name.startswith("product") for step in plan.steps) == min(side, stride)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("side", "stride", "groups"), [(3, 1, 40), (7, 2, 40), (1, 1, 40), (5, 1, 20)])
def test_depthwise(side, stride, groups, memory_format):
    torch.manual_seed(0)

    def depthwise(image, filters):
        return torch.conv2d(image, filters, None, stride, side // 2, 1, groups)

    def make_arguments():
        image = whole_numbers(2, 40, 11, 19).contiguous(memory_format=memory_format)
        return image, whole_numbers(40, 40 // groups, side, side)

    assert_native_and_equal(depthwise, make_arguments)


@pytest.mark.parametrize("seed", range(8))
def test_frozen_residual_blocks(seed):
    dice = random.Random(seed)
    torch.manual_seed(seed)
    channels, inner = dice.choice([32, 35, 64]), dice.choice([32, 50, 96])
    shape = dice.randint(1, 3), channels, dice.randint(7, 24), dice.randint(7, 24)
    memory_format = dice.choice([torch.contiguous_format, torch.channels_last])

    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first = torch.nn.Parameter(whole_numbers(inner, channels, 3, 3))
            self.second = torch.nn.Parameter(whole_numbers(channels, inner, 3, 3))

        def forward(self, image):
            hidden = torch.conv2d(image, self.first, padding=1).clamp(0, 4)
            return torch.conv2d(hidden, self.second, padding=1).add_(image)

    def make_arguments():
        return (whole_numbers(*shape).contiguous(memory_format=memory_format),)

    with torch.no_grad():
        compiled = assert_native_and_equal(Block(), make_arguments, freeze=True, dynamic=seed % 2 == 1)
    (plan,) = plans_of(_compiled_of(compiled), None)
    assert sum(step.name.startswith("winograd") for step in plan.steps) == 2


@pytest.mark.parametrize("seed", range(8))
def test_depthwise_gradients(seed):
    dice = random.Random(seed)
    torch.manual_seed(seed)
    rank, is_transposed, multiplier = dice.choice([1, 2, 2]), seed % 4 == 3, 2 if seed == 0 else 1
    geometry = [[dice.randint(*bounds) for _ in range(rank)] for bounds in [(1, 2), (0, 2), (1, 2)]]

    def gradients(image, filters):
        result = torch.convolution(image, filters, None, *geometry, is_transposed, [0] * rank, 20)
        return torch.autograd.grad(result.clamp(-4, 4).square().sum(), (image, filters))

    def make_arguments():
        shapes = (3, 20, *[9, 12][:rank]), (20 * multiplier, 1, *[3, 2][:rank])
        return [whole_numbers(*shape).requires_grad_() for shape in shapes]

    assert_native_and_equal(gradients, make_arguments)


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("shape", [(2, 26), (20, 20)], ids=["small tiles", "large tiles"])
def test_winograd_counts_a_mask_exactly_and_rounds_little(freeze, shape):
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(256, 32, 3, padding=1, bias=False).requires_grad_(False)
    compiled, image = brushless.compile(layer, freeze=freeze, fullgraph=True), torch.randn(1, 256, *shape)
    compiled(image)
    exact = torch.conv2d(image.double(), layer.weight.double(), padding=1)
    assert (compiled(image) - exact).abs().max() < 4e-6 * exact.abs().max()
    layer.weight.fill_(1)
    mask = (image[:, :1] > 1).expand_as(image).float().contiguous()
    assert torch.equal(compiled(mask), layer(mask))
    (plan,) = plans_of(_compiled_of(compiled), None)
    assert any(step.name.startswith("winograd") for step in plan.steps)


@pytest.mark.parametrize("shape", [(2, 28), (14, 15)], ids=["small tiles", "large tiles"])
def test_a_huge_pixel_changes_only_its_own_windows(shape):
    layer = torch.nn.Conv2d(32, 40, 3, padding=1).requires_grad_(False)
    layer.weight[3] = 0
    compiled = brushless.compile(layer, fullgraph=True)
    for row, column, size in (0, 0, 1), (1, 2, 1e4), (1, 5, -1e9), (-1, -1, 1e30), (1, 7, 1e38):
        image = torch.randn(1, 32, *shape)
        is_outside = torch.ones(shape)
        is_outside[row, column] = 0
        is_outside = -torch.max_pool2d(-is_outside[None], 3, 1, 1)[0] > 0
        image[0, 5, row, column] = size
        torch.testing.assert_close(compiled(image)[..., is_outside], layer(image)[..., is_outside], rtol=0, atol=1e-4)
    (plan,) = plans_of(_compiled_of(compiled), None)
    assert any(step.name.startswith("winograd") for step in plan.steps)


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("infinite", ["pixel", "weight"])
@pytest.mark.parametrize(
    ("shape", "groups"), [((4, 28), 1), ((14, 15), 1), ((14, 15), 2)], ids=["small tiles", "large tiles", "groups"]
)
def test_winograd_gives_the_infinities_of_the_plain_sum(freeze, infinite, shape, groups):
    torch.manual_seed(0)
    layer, image = torch.nn.Conv2d(32, 40, 3, groups=groups).requires_grad_(False), torch.randn(groups, 32, *shape)
    (image if infinite == "pixel" else layer.weight)[-1, -5, 2, 2] = torch.inf
    compiled = brushless.compile(layer, freeze=freeze, fullgraph=True)
    compiled(image)
    result, expected = compiled(image), layer(image)
    assert expected.isinf().any()
    torch.testing.assert_close(result, expected)
    (plan,) = plans_of(_compiled_of(compiled), None)
    assert any(step.name.startswith("winograd") for step in plan.steps)


@pytest.mark.parametrize("seed", range(10))
def test_bfloat16_in_any_layout(seed):
    dice = random.Random(seed)
    torch.manual_seed(seed)
    groups, channels, side = dice.choice([1, 1, 2]), dice.choice([2, 10, 16, 70]), dice.choice([1, 1, 3, 3, 6])
    options = {"stride": dice.choice([1, 2]), "padding": dice.choice([0, side // 2]), "groups": groups}
    layouts = [dice.choice([torch.channels_last, torch.contiguous_format]) for _ in range(2)]

    def make_arguments():
        tensors = whole_numbers(2, groups * channels, 19, 17), whole_numbers(groups * 40, channels, side, side)
        return [
            tensor.to(torch.bfloat16, memory_format=layout) for tensor, layout in zip(tensors, layouts, strict=True)
        ]

    assert_native_and_equal(lambda image, filters: torch.conv2d(image, filters, **options), make_arguments)

"""Where eager's results depend on the kind of CPU. scripts/aarch64 runs these on the other kind."""

import brushless
import torch
from harness import assert_compiled
from torch.testing import assert_close

ODDITIES = [torch.nan, torch.inf, -torch.inf, 3e9, -3e9, 1e19, -1e19, 300.5, -200.5, -1.5, 7e4, 0.0]


def compare(function, *arguments, **tolerances):
    compiled = brushless.compile(function)
    compiled(*arguments)
    assert_close(compiled(*arguments), function(*arguments), equal_nan=True, **tolerances)
    assert_compiled(compiled, traces=1)


def test_floats_out_of_range_become_eagers_integers():
    dtypes = torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8
    compare(lambda x: [x.to(dtype) for dtype in dtypes], torch.tensor(ODDITIES * 3))


def test_extremes_keep_a_nan():
    x = torch.tensor(ODDITIES * 3).view(3, -1)
    compare(lambda x, y: (x.maximum(y), x.minimum(y), x.fmax(y), x.clamp(-1, 1), x.amax(1), x.relu()), x, x.roll(1))


def test_a_bfloat16_layer_is_within_eagers_rounding():
    x, weight = torch.randn(9, 64).bfloat16(), torch.randn(20, 64).bfloat16()
    compare(torch.nn.functional.linear, x, weight, atol=1e-3, rtol=2**-7)

"""A function that handles other data on every call, and leads to no tensor work, is not traced again and again."""

import brushless
import torch
from harness import torch_work, vector


def test_it_settles_and_a_later_branch_with_tensor_work_is_still_found():
    def report(log, x):
        numbers = x.tolist()
        log += numbers
        return x.exp() if len(numbers) > 20 else x

    def serve(log, x):
        return report(log, x + 1) * 2

    compiled, log, traces = brushless.compile(serve), [], []
    for length in range(2, 14):
        assert torch.equal(compiled(log, vector(length)), serve([], vector(length)))
        traces.append(brushless.stats(compiled).traces)
    assert traces[4] == traces[-1] and len(log) == sum(range(2, 14))
    for _ in range(70):
        torch.testing.assert_close(compiled([], vector(21)), serve([], vector(21)))
    assert "aten::exp" not in torch_work(compiled, [], vector(21))

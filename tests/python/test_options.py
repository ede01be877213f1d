"""What code that was written for torch.compile meets."""

import logging

import brushless
import pytest
import torch


def double(x):
    return x * 2


@pytest.mark.parametrize("options", [{"mode": "max-autotune"}, {"backend": "inductor"}, {"options": {}}])
def test_harmless_options_are_accepted(options):
    compiled, x = brushless.compile(**options)(double), torch.randn(4)
    assert torch.equal(compiled(x), x * 2) and brushless.stats(compiled).kernels == 1


@pytest.mark.parametrize("options", [{"mode": "fastest"}, {"backend": "tvm"}, {"options": {"epilogue_fusion": True}}])
def test_other_options_are_refused_by_name(options):
    (value,) = options.values()
    with pytest.raises(ValueError, match="fastest|tvm|epilogue_fusion") as error:
        brushless.compile(double, **options)
    assert repr(value) in str(error.value)


def test_disable_returns_the_target():
    assert brushless.compile(double, disable=True) is double


def test_falling_back_for_good_warns_once(caplog):
    compiled, x = brushless.compile(lambda x, tensors: sum(tensors, x)), torch.ones(2)
    with caplog.at_level(logging.WARNING, "brushless"):
        for count in range(1, 25):
            assert compiled(x, [x] * count).tolist() == [count + 1] * 2
    (message,) = caplog.messages
    assert "the guards keep failing" in message and __file__ in message
    assert brushless.stats(compiled).uncompiled_calls == 8

"""What code that was written for torch.compile meets."""

import inspect
import logging

import brushless
import pytest
import torch


def double(x):
    return x * 2


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "max-autotune"},
        {"mode": "lite"},
        {"model": None},
        {"backend": "inductor"},
        {"options": {}},
        {"backend": None, "recompile_limit": 3},
    ],
)
def test_harmless_options_are_accepted(options):
    compiled, x = brushless.compile(**options)(double), torch.randn(4)
    assert torch.equal(compiled(x), x * 2) and brushless.stats(compiled).kernels == 1


@pytest.mark.parametrize("options", [{"mode": "fastest"}, {"backend": "tvm"}, {"options": {"epilogue_fusion": True}}])
def test_other_options_are_refused_by_name(options):
    (value,) = options.values()
    with pytest.raises(ValueError, match="fastest|tvm|epilogue_fusion") as error:
        brushless.compile(double, **options)
    assert repr(value) in str(error.value)


def test_every_argument_of_torch_compile_is_known():
    defaults = {name: each.default for name, each in inspect.signature(torch.compile).parameters.items()}
    module = torch.nn.Tanh()
    compiled = brushless.compile(**defaults | {"model": module})
    assert compiled(torch.zeros(2)).tolist() == [0, 0] and brushless.stats(compiled).kernels == 1
    assert compiled._orig_mod is module


def test_disable_returns_the_target():
    assert brushless.compile(double, disable=True) is double


@pytest.mark.parametrize("logger, count", [("brushless", 2), (None, 0)])
def test_each_finding_is_logged_once_if_our_own_logger_asks(logger, count, caplog):
    compiled = brushless.compile(lambda x: x + 1 if x.sum() > 0 else torch.rand(2) + x)
    with caplog.at_level(logging.INFO, logger):
        for sign in (1, 1, -1, -1):
            compiled(torch.ones(2) * sign)
    findings = [str(finding) for finding in brushless.explain(compiled).findings if finding.kind != "retrace"]
    assert [message for message in caplog.messages if ": retrace" not in message] == findings[:count]
    assert len(findings) == 2


def test_falling_back_for_good_warns_once(caplog):
    compiled, x = brushless.compile(lambda x, tensors: sum(tensors, x)), torch.ones(2)
    with caplog.at_level(logging.WARNING, "brushless"):
        for count in range(1, 25):
            assert compiled(x, [x] * count).tolist() == [count + 1] * 2
    (message,) = caplog.messages
    assert "the guards keep failing" in message and __file__ in message
    assert brushless.stats(compiled).uncompiled_calls == 8


def test_kinds_of_call_that_come_back_use_up_no_traces():
    compiled, x = brushless.compile(lambda x, tensors: sum(tensors, x)), torch.ones(2)
    for count in range(1, 25):
        for length in count, max(count - 1, 1):
            assert compiled(x, [x] * length).tolist() == [length + 1] * 2
    assert brushless.stats(compiled).uncompiled_calls == 0

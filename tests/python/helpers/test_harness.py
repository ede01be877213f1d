"""The harness fails a scenario that agrees with eager only because it was not compiled."""

import sys

import brushless
import pytest
import torch
from harness import like_eager, vector


def double(x):
    return x * 2


def with_break(x):
    brushless.graph_break()
    return x * 2


def run_scenario(subject, **options):
    like_eager(lambda run: run(subject, vector()), **options)()


def test_a_compiled_subject_passes():
    run_scenario(double)
    run_scenario(with_break, expect=["graph break"])


@pytest.mark.parametrize("expect", [[], ["graph break"]])
def test_a_disabled_subject_fails(expect):
    with pytest.raises(AssertionError, match="run by CPython"):
        run_scenario(brushless.disable(double), expect=expect)


@pytest.mark.parametrize(("subject", "shortfall"), [(with_break, "graph break"), (torch.rand_like, "host call")])
def test_a_shortfall_must_be_declared(subject, shortfall):
    with pytest.raises(AssertionError, match=f"expect=.'{shortfall}'"):
        run_scenario(subject)


def test_a_declared_shortfall_must_happen():
    with pytest.raises(AssertionError, match=r"expect=\[\]"):
        run_scenario(double, expect=["graph break"])


def test_a_frame_that_is_handed_to_cpython_fails():
    def with_debugger(x):
        sys.settrace(lambda *event: None)
        sys.settrace(None)
        return x * 2

    with pytest.raises(AssertionError, match="run by CPython"):
        run_scenario(with_debugger, expect=["graph break"])


def test_a_subject_that_records_on_every_call_fails():
    def scenario(run):
        layers = []

        def grow(x):
            layers.append(torch.neg)
            for layer in layers:
                x = layer(x)
            return x

        run(grow, vector())

    with pytest.raises(AssertionError, match="never cached"):
        like_eager(scenario)()

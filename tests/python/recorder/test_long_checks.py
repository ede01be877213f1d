"""After some calls, a long check compares a memo of what it has read. It must still see every change."""

import brushless
import pytest
import torch
from harness import assert_compiled, vector
from torch import nn


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.offset = nn.Parameter(vector(), False), 1

    def forward(self, x):
        return x + self.weight + self.offset


class Negated(Scale):
    def forward(self, x):
        return -x


CHANGES = {
    "attribute": lambda model: setattr(model[70], "offset", 5),
    "parameter": lambda model: setattr(model[70], "weight", nn.Parameter(vector(start=9), False)),
    "sizes": lambda model: setattr(model[70].weight, "data", torch.ones(1)),
    "hook": lambda model: model[70].register_forward_hook(lambda module, inputs, result: result * 2),
    "class": lambda model: setattr(model[70], "__class__", Negated),
    "dict": lambda model: setattr(model[70], "__dict__", vars(model[70]) | {"offset": 5}),
    "module": lambda model: model.__setitem__(70, Negated()),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_after_many_calls_is_seen(change):
    model = nn.Sequential(*(Scale() for _ in range(80)))
    compiled = brushless.compile(model, fullgraph=True)
    for _ in range(14):
        before = compiled(vector())
    assert_compiled(compiled, traces=1)
    CHANGES[change](model)
    assert torch.equal(compiled(vector()), model(vector()))
    assert not torch.equal(before, model(vector()))

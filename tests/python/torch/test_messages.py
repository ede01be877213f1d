"""What `explain` says of tensor guards and torch calls."""

import brushless
import pytest
import torch
from torch.utils.checkpoint import checkpoint
from wording import assert_readable

CHANGES = {
    "has another dtype than float32": lambda x: x.double(),
    "changed shape from (2, 3)": lambda x: x[:1],
    "changed strides from (3, 1)": lambda x: x.T.contiguous().T,
    "now requires a gradient": lambda x: x.clone().requires_grad_(),
    "changed its device, its layout or its inference mode": torch.inference_mode()(torch.clone),
}


@pytest.mark.parametrize("label", CHANGES)
def test_a_tensor_guard_says_what_changed(label):
    compiled, x = brushless.compile(lambda x: x + 1), torch.ones(2, 3)
    compiled(x)
    compiled(CHANGES[label](x))
    (finding,) = brushless.explain(compiled).findings
    assert finding.detail.endswith(label)
    assert_readable([finding])


CAUSES = {
    "igamma (aten.igamma)": lambda x: torch.igamma(x, x),
    "nonzero (aten.nonzero)": lambda x: x.nonzero(),
    "the function writes a tensor that it did not make": lambda x: checkpoint(
        lambda y: y * x.add_(1), x.clone().requires_grad_(), use_reentrant=False
    ),
}


@pytest.mark.parametrize("detail", CAUSES)
def test_a_cause_names_the_call(detail):
    compiled = brushless.compile(lambda x: CAUSES[detail](x * 2))
    compiled(torch.ones(2, 3))
    findings = brushless.explain(compiled).findings
    assert detail in [finding.detail for finding in findings]
    assert_readable(findings)

"""Programs for break_torch.py. They reach the rows of surface.h that the self-test's own programs do not."""

import copy
import pickle

import brushless
import torch
from brushless._self_test.trial import Check
from torch import distributions, func, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

CHECKS = []


def program(part=""):
    """The function takes a matrix of 3 by 3."""

    def add(function):
        def scenario(trial):
            with torch.enable_grad():
                trial.run(function, (3, 3))

        CHECKS.append(Check(function.__name__, (part,), scenario))

    return add


@program()
def gradients_inside(x):
    leaf = x.clone().requires_grad_()
    inner = leaf.sin()
    inner.register_hook(lambda gradient: gradient * 2)
    (inner * inner).sum().backward()
    return leaf.grad + torch.autograd.grad(leaf.exp().sum(), leaf)[0]


@program()
def operators_by_name(x):
    for owner, name in ((torch.ops.aten, "sinh"), (torch.ops.aten.cosh, "default")):
        vars(owner).pop(name, None)
    return torch.ops.aten.sinh(x) + torch.ops.aten.cosh.default(x)


@program()
def settings(x):
    torch.manual_seed(1)
    heads = x[None, None]
    with sdpa_kernel(SDPBackend.MATH), torch.backends.cudnn.flags(), torch.backends.mkldnn.flags(False):
        return F.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.5) + torch.rand(3)


@program()
def copies_and_text(x):
    x = x.round()
    return copy.deepcopy(x) + pickle.loads(pickle.dumps(x)), repr(x), f"{x[0, 0]:.1f}", torch.__version__ > "2"


@program()
def validation(x):
    square = x @ x.T + torch.eye(3)
    square = distributions.Normal(x, 1, validate_args=True).log_prob(x) * 0 + square
    constraints = distributions.constraints
    kinds = (constraints.symmetric, constraints.positive_definite, constraints.positive_semidefinite)
    return [bool(kind.check(square)) for kind in kinds], nn.modules.transformer._detect_is_causal_mask(x)


@program()
def written_for_dynamo(x):
    dynamo = torch._dynamo
    # Their answers differ from eager's by design.
    torch.compiler.is_compiling(), torch._utils.is_compiling(), dynamo.external_utils.is_compiling()
    dynamo.graph_break()
    dynamo.mark_dynamic(x, 0)
    dynamo.mutation_guard.GenerationTracker.tag(nn.Identity())
    x = torch._disable_dynamo(lambda x: x.sin())(x + 1) + torch.compiler.disable(torch.cos)(x)
    x = dynamo.external_utils.wrap_dunder_call_ctx_manager(torch.no_grad(), lambda x: x * 2)(x)
    return dynamo.run(lambda x: x + 1)(x)


@program()
def profiled(x):
    with torch.profiler.profile():
        return x * 2


def quantized_attention(trial):
    layer = brushless.quantize(nn.MultiheadAttention(32, 2))
    with torch.no_grad():
        trial.run(lambda query, key: layer(query, key, key)[0] + 0, (3, 32), (4, 32))


CHECKS.append(Check("quantized attention", ("",), quantized_attention))


@program()
def decompositions_and_checkpoints(x):
    leaf = x.clone().requires_grad_()
    result = torch.utils.checkpoint.checkpoint(torch.sin, leaf, use_reentrant=False)
    return func.vmap(torch.sin)(x), torch.autograd.grad(result.sum(), leaf)[0] + 0


@program("torch.func")
def other_transforms(x):
    def total(x):
        return x.sin().sum()

    results = func.grad_and_value(total)(x), func.vjp(torch.sin, x)[1](x), func.jvp(torch.sin, (x,), (x,))
    results += func.jacfwd(total)(x), func.functionalize(torch.sin)(x), func.linearize(torch.sin, x)[1](x)
    return torch.cat([each.flatten() for result in results for each in (result if type(result) is tuple else [result])])


@program("cond and loops")
def the_operator_of_cond(x):
    return torch.ops.higher_order.cond(x.sum() > 0, torch.sin, torch.cos, (x,)) + 0


@program("optimizers")
def adafactor_on_lists(x):
    weight = nn.Parameter(x.clone())
    weight.grad = x
    torch.optim.Adafactor([weight], foreach=True).step()
    return weight.detach() + 0

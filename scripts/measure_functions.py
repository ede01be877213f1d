"""Prints the table in docs/operators.md: each float32 function's largest error in ULP, against eager in float64."""

import brushless
import torch

COUNT = 1 << 20
# The largest magnitude tried, and whether negative arguments are.
DOMAINS = {
    "exp": (87, True),
    "expm1": (87, True),
    "log": (1e38, False),
    "log1p": (1e38, False),
    "tanh": (20, True),
    "sigmoid": (87, True),
    "erf": (10, True),
    "sin": (1e6, True),
    "cos": (1e6, True),
    "rsqrt": (1e38, False),
}


def largest_error(function, limit, signed):
    # Half are spread evenly, and half evenly in their logarithm.
    x = limit * torch.cat([1 - torch.rand(COUNT), torch.exp(-80 * torch.rand(COUNT))])
    if signed:
        x[::2] *= -1
    compiled = brushless.compile(lambda values: function(values), fullgraph=True)
    compiled(x)  # The first call is eager's.
    got, exact = compiled(x), function(x.double())
    assert brushless.stats(compiled).kernels > 0
    magnitude = exact.float().abs()
    unit = torch.nextafter(magnitude, torch.tensor(torch.inf)) - magnitude
    return ((got - exact).abs() / unit).max().item()


def main():
    torch.manual_seed(0)
    print("| function | arguments | largest error, ULP |\n|---|---|---|")
    for name, (limit, signed) in DOMAINS.items():
        brushless.reset()
        error = largest_error(getattr(torch, name), limit, signed)
        print(f"| `{name}` | {-limit if signed else 0:g} to {limit:g} | {error:.2f} |")


if __name__ == "__main__":
    main()

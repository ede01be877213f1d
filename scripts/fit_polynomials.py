"""Fits the minimax polynomials of codegen/loops/polynomials.h, and prints them as C.

Lawson's iteration finds the least maximum error. The coefficients are rounded to float32 one at a time, lowest first,
and the rest are fitted again to make up for each rounding.
"""

import argparse
import math
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

HEADER = Path(__file__).parents[1] / "codegen" / "loops" / "polynomials.h"
POINTS, ITERATIONS = 600, 400
UNIT = 2.0**-24  # The least relative size of a unit in the last place of a float32.
# Near the optimum many polynomials are as good, and which one is found depends on rounding in the solver.
MOST_DIFFERENCE = 0.01 * UNIT

erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)
HALF_LN2 = math.log(2) / 2


@dataclass(frozen=True)
class Problem:
    """A polynomial in x**power, with so many coefficients, that approximates `function` of x on the interval."""

    count: int
    interval: tuple[float, float]
    function: Callable
    weight: Callable  # Turns the polynomial's error into the relative error of the kernel's result.
    power: int = 1
    fixed: tuple[float, ...] = ()  # The first coefficients, where they must be exact.

    def samples(self):
        low, high = self.interval
        x = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(POINTS) + 0.5) / POINTS)
        return np.vander(x**self.power, self.count, increasing=True), self.function(x), np.abs(self.weight(x))


PROBLEMS = {
    "exp": Problem(7, (-HALF_LN2, HALF_LN2), np.exp, lambda x: np.exp(-x), fixed=(1, 1)),
    "exp2": Problem(7, (-0.5, 0.5), np.exp2, lambda x: np.exp2(-x), fixed=(1,)),
    "expm1": Problem(5, (-HALF_LN2, HALF_LN2), lambda x: (np.expm1(x) - x) / x**2, lambda x: x**2 / np.expm1(x)),
    "erf": Problem(7, (0, 1), lambda x: erf(x) / x - 1, lambda x: x / erf(x), power=2),
    "log2_erfc": Problem(8, (1, 4), lambda x: np.log2(erfc(x)), lambda x: math.log(2) * erfc(x) / erf(x)),
    # Its error is absolute, for a sum with one.
    "log2_erfc_from_zero": Problem(9, (0, 4), lambda x: np.log2(erfc(x)), lambda x: math.log(2) * erfc(x), fixed=(0,)),
    "log": Problem(9, (0.5**0.5 - 1, 2**0.5 - 1), lambda x: (np.log1p(x) - x) / x**2, lambda x: x**2 / np.log1p(x)),
    "sin": Problem(3, (0, math.pi / 4), lambda x: (np.sin(x) - x) / x**3, lambda x: x**3 / np.sin(x), power=2),
    "cos": Problem(5, (0, math.pi / 4), np.cos, lambda x: 1 / np.cos(x), power=2, fixed=(1, -0.5)),
}


def minimax(matrix, values):
    """Least squares, again and again, with more emphasis each time on the points whose error is large."""
    emphasis = np.ones(len(values))
    for _ in range(ITERATIONS):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(matrix * root[:, None], values * root)[0]
        emphasis *= np.abs(matrix @ solution - values)
        emphasis /= emphasis.sum()
    return solution


def fit(problem):
    powers, values, weights = problem.samples()
    coefficients = list(problem.fixed)
    while (known := len(coefficients)) < problem.count:
        rest = values - powers[:, :known] @ coefficients
        coefficients.append(float(np.float32(minimax(powers[:, known:] * weights[:, None], rest * weights)[0])))
    return np.array(coefficients)


def read_header():
    arrays = re.findall(r"(\w+)_polynomial\[\] = \{(.*?)\}", HEADER.read_text(), re.S)
    return {name: np.array(text.split(","), float).astype(np.float32) for name, text in arrays}


def check():
    used = read_header()
    if used.keys() != PROBLEMS.keys():
        sys.exit(f"{HEADER.name} has {sorted(used)}, and this script fits {sorted(PROBLEMS)}")
    for name, problem in PROBLEMS.items():
        powers, _, weights = problem.samples()
        difference = np.abs(weights * (powers @ (used[name] - fit(problem)))).max()
        print(f"{name}: within {difference / UNIT:.4f} units in the last place of the fit")
        if not difference <= MOST_DIFFERENCE:
            sys.exit(f"{name}_polynomial in {HEADER.name} is not the fitted one")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail unless the header has the fitted polynomials")
    if parser.parse_args().check:
        check()
        return
    for name, problem in PROBLEMS.items():
        print(f"static const double {name}_polynomial[] = {{{', '.join(f'{value:.9g}' for value in fit(problem))}}};")


if __name__ == "__main__":
    main()

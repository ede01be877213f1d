"""Ratios of times, with the noise that says how far to trust them."""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections.abc import Sequence

CONFIDENCE = 0.9
# The most noise under which a ratio is printed at all, and under which one that may be 1 is called a tie.
MOST_NOISE = 0.25
MOST_NOISE_OF_TIE = 0.05


@dataclasses.dataclass(frozen=True)
class Ratio:
    value: float
    # The confidence interval.
    low: float
    high: float

    @property
    def noise(self) -> float:
        return (self.high - self.low) / (2 * self.value)

    @property
    def may_be_one(self) -> bool:
        return self.low <= 1 <= self.high

    @property
    def is_too_noisy(self) -> bool:
        return self.noise > (MOST_NOISE_OF_TIE if self.may_be_one else MOST_NOISE)

    def __str__(self) -> str:
        if self.is_too_noisy:
            return "too noisy"
        return f"{'tie' if self.may_be_one else times(self.value)} ±{self.noise:.0%}"


def times(value: float) -> str:
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f}×"


def of_turns(numerators: Sequence[float], denominators: Sequence[float]) -> Ratio:
    """The median of each round's own ratio, in which drift cancels, with the sign test's interval."""
    ratios = sorted(above / below for above, below in zip(numerators, denominators, strict=True))
    count = len(ratios)
    low, high, outside = 0.0, math.inf, 0
    for rank in range(count // 2):
        outside += 2 * math.comb(count, rank)
        if outside / 2**count > 1 - CONFIDENCE:
            break
        low, high = ratios[rank], ratios[-1 - rank]
    return Ratio(statistics.median(ratios), low, high)


def geometric_mean(ratios: Sequence[Ratio]) -> Ratio:
    """Of ratios whose noise is independent."""
    value = statistics.geometric_mean(ratio.value for ratio in ratios)
    noise = math.hypot(*(ratio.noise for ratio in ratios)) / len(ratios)
    return Ratio(value, value * (1 - noise), value * (1 + noise))

"""Figures and names, as people read them."""

import math
import re

ABSENT = "-"


def _scaled(value: float | None, units: dict[str, float]) -> str:
    if value is None:
        return ABSENT
    unit = next((name for name, size in units.items() if value >= size), list(units)[-1])
    value /= units[unit]
    return f"{value:.{max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0}f} {unit}"


def duration(seconds: float | None) -> str:
    return _scaled(seconds, {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9})


def size(count: int | None) -> str:
    return f"{count} B" if count is not None and count < 1000 else _scaled(count, {"GB": 1e9, "MB": 1e6, "kB": 1e3})


def as_written(source: str) -> str:
    """`self.layer.weight`, where the recorder read `self._modules.layer._parameters.weight`."""
    return re.sub(r"\._(modules|parameters|buffers)\.", ".", source)


def printable(text: str) -> str:
    """Control characters become escapes, so that a name cannot start a line or steer a terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)

"""Decides which parts can be used with a torch that brushless has not been tested on.

Probes show that names and layouts are there, but not what they do. So the checks of this package run programs compiled
and in eager, and compare them. They run in another process, since one may crash, and their outcome is kept on disk.

*Faults* map the name of each part that is off (torch/abi/parts.h), or "operator NAME", to the reason.
"""

import sys

from brushless._report import LOGGER

# What scripts/versions runs.
TESTED_RELEASES = ("2.10.0", "2.11.0", "2.12.1", "2.13.0", "2.14.1", "2.15.0", "2.16.0")
CALLS = "compiled calls"

Faults = dict[str, str]

# Set where they have been found already, as in the self-test's own process.
known_faults: Faults | None = None


def is_tested_release() -> bool:
    import torch

    return str(torch.__version__).partition("+")[0] in TESTED_RELEASES


def find_faults() -> Faults:
    """The first compiled call asks this, before it touches anything private of torch's."""
    if known_faults is not None:
        return known_faults
    if is_tested_release():
        return {}
    from brushless._self_test import outcome

    return (outcome.load() or outcome.renew()).faults


def warn_of(faults: Faults) -> None:
    version = getattr(sys.modules.get("torch"), "__version__", "none")
    if CALLS in faults:
        text = "brushless cannot work with this Python and torch %s, so calls run uncompiled: %s"
        LOGGER.warning(text, version, faults[CALLS])
    else:
        listed = ", ".join(f"{name} ({reason})" for name, reason in faults.items())
        LOGGER.warning("brushless leaves these to torch %s, which is slower: %s", version, listed)

"""Notices the kernels that torch.library registers. See torch/abi/overrides.c."""

from collections.abc import Callable, Iterator, MutableSet

import torch


class _Reporting(MutableSet[str]):
    """Forwards to torch's own set, which the finalizers of older libraries still hold, and reports each addition."""

    def __init__(self, keys: set[str], report: Callable[[], None]) -> None:
        self.keys, self.report = keys, report

    def __contains__(self, key: object) -> bool:
        return key in self.keys

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys)

    def __len__(self) -> int:
        return len(self.keys)

    def add(self, value: str) -> None:
        self.keys.add(value)
        self.report()

    def discard(self, value: str) -> None:
        self.keys.discard(value)


def report_additions(report: Callable[[], None]) -> None:
    vars(torch.library)["_impls"] = _Reporting(torch.library._impls, report)

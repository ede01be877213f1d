"""The memory that a call takes, and the least time that the machine allows for it."""

from __future__ import annotations

import concurrent.futures
import functools
import itertools
import os
import time
from collections.abc import Callable
from typing import Any

import torch

from brushless import _native
from brushless._bench.agreement import tensors_in
from brushless._bench.engines import Engine
from brushless._bench.records import Floor

PROBE_TRIALS = 5
PROBE_FMA_ROUNDS = 4_000_000
PROBE_BYTES = 500_000_000


def _status_bytes(field: str) -> int:
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith(field + ":"))


def watch_resident_memory() -> Callable[[], int]:
    """Returns a function that tells how far the process's peak has risen above its present size."""
    before = _status_bytes("VmRSS")
    try:
        with open("/proc/self/clear_refs", "w") as control:
            control.write("5")
    except OSError:
        return lambda: max(0, _status_bytes("VmRSS") - before)
    return lambda: max(0, _status_bytes("VmHWM") - before)


def peak_tensor_bytes(engine: Engine) -> int | None:
    """The most that one call holds of torch's allocator, plus the engine's arena."""
    if engine.release_arenas() is None:
        return None
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        engine.call()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return int(max(itertools.accumulate(changes, initial=0))) + (engine.release_arenas() or 0)


def _count_work(eager: Engine) -> tuple[int, int]:
    """The FLOPs of products, and the bytes of every result and of every older tensor that is read."""
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils.flop_counter import FlopCounterMode

    from brushless._quantized.linear import quantized_linear

    made: set[int] = set()
    touched: dict[int, int] = {}

    def touch(tensor: torch.Tensor) -> None:
        storage = tensor.untyped_storage()
        size = min(storage.nbytes(), tensor.numel() * tensor.element_size())
        touched[storage.data_ptr()] = max(size, touched.get(storage.data_ptr(), 0))

    class Reads(TorchDispatchMode):  # type: ignore[no-untyped-call]
        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = func(*args, **kwargs or {})
            if not func.is_view:
                # A look-up reads only a few rows of its table.
                is_lookup = func.overloadpacket.__name__ in ("embedding", "index", "index_select", "gather", "take")
                for tensor in tensors_in((args[1:] if is_lookup else args, kwargs)):
                    if tensor.untyped_storage().data_ptr() not in made:
                        touch(tensor)
                made.update(tensor.untyped_storage().data_ptr() for tensor in tensors_in(result))
            return result

    def quantized_flops(input_shape: torch.Size, *_: Any, out_shape: torch.Size) -> int:
        return 2 * input_shape[-1] * out_shape.numel()

    formulas = {quantized_linear.overloadpacket: quantized_flops}
    # The counter does not know the CPU's fused attention.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        eager.call()
    with Reads():  # type: ignore[no-untyped-call]
        results = eager.call()
    for tensor in tensors_in(results):
        touch(tensor)
    return counter.get_total_flops(), sum(touched.values())


def _best_rate(tasks: list[Callable[[], float]]) -> float:
    """Work done each second, with every task on a core of its own."""
    cores = itertools.cycle(sorted(os.sched_getaffinity(0)))

    def run_on(core: int, task: Callable[[], float]) -> float:
        os.sched_setaffinity(0, {core})
        return task()

    rates = []
    with concurrent.futures.ThreadPoolExecutor(len(tasks)) as pool:
        for _ in range(PROBE_TRIALS):
            start = time.perf_counter()
            rates.append(sum(pool.map(run_on, cores, tasks)) / (time.perf_counter() - start))
    return max(rates)


def measure_floor(eager: Engine, threads: int) -> Floor:
    flops, size = _count_work(eager)
    # Buffers of the workload's own size are served by the same level of cache.
    share = max(size // threads, 1 << 14)
    rounds = max(1, PROBE_BYTES // share)
    readers: list[Callable[[], float]] = [
        functools.partial(_native.read_memory, bytearray(b"?") * share, rounds) for _ in range(threads)
    ]
    spinner = functools.partial(_native.spin_multiply_adds, PROBE_FMA_ROUNDS)
    return Floor(flops, size, _best_rate([spinner] * threads), _best_rate(readers))

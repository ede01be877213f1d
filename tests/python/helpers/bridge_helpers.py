"""What the tests of the torch bridge share."""

import itertools

import brushless
import torch

_BOOKKEEPING = {"empty", "empty_like", "empty_strided", "new_empty", "as_strided", "view", "alias", "detach"}


def computed_by_torch(function, *arguments):
    """The aten operators that compute something during one call."""
    with torch.autograd.profiler_legacy.profile() as profile:
        function(*arguments)
    names = {event.name for event in profile.function_events}
    return {name.removeprefix("aten::") for name in names if name.startswith("aten::")} - _BOOKKEEPING


# What the scratch of a product may add to a peak. Eager's own lies outside torch's allocator.
SCRATCH_BYTES = 400_000


def peak_bytes(function):
    """On one thread, since each has scratch of its own."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    brushless._native.release_arenas()
    try:
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            function()
    finally:
        torch.set_num_threads(thread_count)
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return max(itertools.accumulate(changes)) + brushless._native.release_arenas()


def tensors_of(result):
    return [leaf for leaf in torch.utils._pytree.tree_leaves(result) if isinstance(leaf, torch.Tensor)]


def observables(tensors):
    """All that a program can learn of some tensors, apart from their values."""
    storages = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    return [
        (
            type(tensor),
            tensor.stride(),
            tensor.storage_offset(),
            tensor.requires_grad,
            tensor.is_inference() or (tensor._version, tensor._is_view()),
            [other is tensor for other in tensors].index(True),
            storages.index(storage) if tensor.numel() else None,
        )
        for tensor, storage in zip(tensors, storages, strict=True)
    ]


def assert_call_matches(compiled, function, make_arguments, seed=0):
    """Call both on equal arguments, and compare results, arguments, aliasing and the generator's state."""
    outcomes = []
    for each in (compiled, function):
        torch.manual_seed(seed)
        arguments = make_arguments()
        result = each(*arguments)
        outcomes.append(((result, arguments, torch.get_rng_state()), observables(tensors_of((arguments, result)))))
    (ours, our_facts), (theirs, their_facts) = outcomes
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)
    assert our_facts == their_facts


def compile_and_compare(function, make_arguments, **options):
    """The first call records. The others must be cached."""
    compiled = brushless.compile(function, fullgraph=True, **options)
    for seed in range(3):
        assert_call_matches(compiled, function, make_arguments, seed)
    statistics = brushless.stats(compiled)
    assert (statistics.traces, statistics.uncompiled_calls) == (1, 0), brushless.explain(compiled)
    return compiled


def randoms(*shapes, **options):
    return lambda: tuple(torch.randn(shape, **options) for shape in shapes)

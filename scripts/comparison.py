"""What the sweeps share: comparing a compiled call with eager, and surviving a crash."""

import ctypes
import mmap
import multiprocessing
import traceback

import torch
from torch.utils._pytree import tree_flatten, tree_leaves

# Relative to the largest finite element, since sums in another order differ by that much.
TOLERANCES = {torch.float64: 1e-9, torch.float32: 5e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
# All that a cached call may ask of torch while computing nothing.
BOOKKEEPING = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "as_strided", "view", "alias"}
BOOKKEEPING |= {"detach", "view_as_real", "view_as_complex", "conj", "_conj"}


def is_plain(value):
    return isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_meta


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if is_plain(leaf)]


def span(tensor):
    if tensor.numel() == 0:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def before_protected_page(tensor):
    """A copy with the same strides, such that touching the byte after its last one faults."""
    length = span(tensor) * tensor.element_size()
    if length == 0:
        return tensor.clone()
    usable = -(-length // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, usable + mmap.PAGESIZE)
    flat = torch.frombuffer(memory, dtype=tensor.dtype, count=span(tensor), offset=usable - length)
    flat.copy_(tensor.as_strided(flat.shape, (1,)))
    page = ctypes.c_void_p(flat.data_ptr() + length)
    if ctypes.CDLL(None, use_errno=True).mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), 0) != 0:
        raise OSError(ctypes.get_errno(), "mprotect failed")
    return flat.as_strided(tensor.shape, tensor.stride()).detach()


def attempt(function, *arguments, **keywords):
    """The function's result, or its exception. Every attempt sees the same random numbers."""
    torch.default_generator.manual_seed(0)
    try:
        return function(*arguments, **keywords)
    except Exception as error:
        return error


def bounds_around(want, dtype, slack):
    tolerance = slack * TOLERANCES.get(dtype.to_real(), 0)
    scale = want.detach().abs().nan_to_num(0, 0, 0).max().item() if tolerance and want.numel() > 0 else 0
    return {"rtol": tolerance, "atol": tolerance * max(scale, 1), "equal_nan": True}


def assert_same_tensor(got, want, slack):
    assert type(got) is type(want), f"a {type(got).__name__} in place of a tensor"
    assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{got.dtype} {got.shape}, not {want.dtype} {want.shape}"
    assert got.requires_grad == want.requires_grad, "requires_grad differs"
    if want.numel() > 0:
        steps = zip(want.shape, got.stride(), want.stride(), strict=True)
        assert all(size == 1 or ours == theirs for size, ours, theirs in steps), (
            f"strides {got.stride()}, not {want.stride()}"
        )
    if slack is None or want.numel() == 0 or (not want.is_complex() and torch.equal(got, want)):
        return
    bounds = bounds_around(want, want.dtype, slack)
    # The second says more, and takes far longer.
    if not (bounds["rtol"] and torch.allclose(got, want, **bounds)):
        torch.testing.assert_close(got, want, **bounds)


def excuse_rounding(got, want, exact, slack=1):
    """`got`, with eager's element wherever ours agrees with the float64 one, and is no further from it than eager's.

    Eager can round an element more often in the tail of a vector loop than in its body, and a formula that cancels
    magnifies that. So this goes by elements, and what is left must agree with eager.
    """
    if not is_plain(want):
        return got
    ours, theirs = got.to(exact.dtype), want.to(exact.dtype)
    agrees = torch.isclose(ours, exact, **bounds_around(exact, want.dtype, slack))
    is_further = (ours - exact).abs() > (theirs - exact).abs()
    return torch.where(agrees & ~is_further, want, got)


def message_of(error):
    """Without the C++ traceback that some of torch's messages quote."""
    return str(error).partition("\nException raised from")[0]


def assert_same(got, want, slack=1):
    """Compares results or exceptions. `slack` scales the tolerances: 0 wants equal values, and None ignores them."""
    if isinstance(want, Exception) or isinstance(got, Exception):
        assert (type(got), message_of(got)) == (type(want), message_of(want)), f"{got!r:.300}, not {want!r:.300}"
        return
    if is_plain(want):
        assert_same_tensor(got, want, slack)
        return
    (ours, our_structure), (theirs, their_structure) = tree_flatten(got), tree_flatten(want)
    assert our_structure == their_structure, f"{our_structure}, not {their_structure}"
    for one, other in zip(ours, theirs, strict=True):
        if is_plain(other):
            assert_same_tensor(one, other, slack)
        elif isinstance(other, torch.Tensor | float | complex):
            torch.testing.assert_close(one, other, rtol=1e-4, atol=1e-4, equal_nan=True)
        else:
            assert one == other, f"{one!r}, not {other!r}"


def assert_same_zeros(got, want):
    """Where both hold a zero, it has one sign."""
    for one, other in zip(tensors_in(got), tensors_in(want), strict=True):
        if other.is_floating_point():
            differs = (one == 0) & (other == 0) & (one.signbit() != other.signbit())
            assert not differs.any(), f"{one[differs][0].item()}, not {other[differs][0].item()}"


def sharing(tensors):
    """For each tensor that has elements, the first that shares its storage, and the distance between the two."""
    tensors = [tensor for tensor in tensors if tensor.numel() > 0]
    storages = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    firsts = [storages.index(storage) for storage in storages]
    return [(first, each.data_ptr() - tensors[first].data_ptr()) for first, each in zip(firsts, tensors, strict=True)]


def assert_same_call(compiled, function, make_arguments, slack=1):
    """Calls both on arguments of their own, and compares results, writes to the arguments, and aliasing."""
    ours, theirs = make_arguments(), make_arguments()
    got, want = attempt(compiled, *ours), attempt(function, *theirs)
    assert_same(got, want, slack)
    our_inputs, their_inputs = tensors_in(ours), tensors_in(theirs)
    for one, other in zip(our_inputs, their_inputs, strict=True):
        assert_same_tensor(one, other, slack)
        assert other.is_inference() or (one._version > 0) == (other._version > 0), "other version counters moved"
    assert sharing(our_inputs + tensors_in(got)) == sharing(their_inputs + tensors_in(want)), (
        "the results share memory differently"
    )
    return (ours, got), (theirs, want)


def torch_computations(function, *arguments, **keywords):
    """The operators with which torch computes something during one call."""
    # The newer profiler takes far longer to start.
    with torch.autograd.profiler_legacy.profile() as profile:
        attempt(function, *arguments, **keywords)
    names = {event.name for event in profile.function_events}
    return {name[6:] for name in names if name.startswith("aten::")} - BOOKKEEPING


def isolated(function, *arguments):
    """Calls the function in a child process. Raises ChildProcessError if that fails or dies."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def run():
        try:
            sender.send(function(*arguments))
        except Exception:
            sender.send(ChildProcessError(traceback.format_exc(limit=-3)))

    child = context.Process(target=run)
    child.start()
    sender.close()
    try:
        result = receiver.recv()
    except EOFError:
        child.join()
        result = ChildProcessError(f"crashed with status {child.exitcode}")
    child.join()
    if isinstance(result, ChildProcessError):
        raise result
    return result


def summary(error):
    return " ".join(str(error).split())[:400]

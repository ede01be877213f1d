"""A write stores only the elements that eager stores, since another thread may be writing the others.

The others lie on a read-only page here, so a stray store kills the process, whatever the timing.
"""

import ctypes
import mmap

import brushless
import pytest
import torch

mprotect = ctypes.CDLL(None).mprotect
mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
WRITABLE = 101  # Elements before the read-only page. It is odd, so a vector straddles the border.
LENGTH = 240


def read_later(x, mask, index):
    before = x.clone()
    x[index] = 1
    return before * x.sum()


def shift(x, mask, index):
    x[1:WRITABLE] = x[: WRITABLE - 1].clone()
    x[:7] += 1


def fail_later(x, mask, index):
    x.masked_fill_(mask, 3)
    x[:WRITABLE:2] = 2
    return torch.arange(4)[x[:2].long() + index[0] - 3]


WRITES = {
    "masked_fill_": lambda x, mask, index: x.masked_fill_(mask, 1),
    "masked_fill_ twice": lambda x, mask, index: x.masked_fill_(mask, 1).masked_fill_(mask & (index[0] > 0), 2) + 1,
    "masked_fill_ of a view": lambda x, mask, index: x[::3].masked_fill_(mask[::3], 1),
    "masked_fill_ of a transpose": lambda x, mask, index: x.view(15, 16).t().masked_fill_(mask.view(15, 16).t(), 1),
    "masked_scatter_": lambda x, mask, index: x.masked_scatter_(mask, x.flip(0)),
    "number under a mask": lambda x, mask, index: x.__setitem__(mask, 5),
    "index_put_": lambda x, mask, index: x.index_put_((index,), x[-3:].clone()),
    "index_fill_": lambda x, mask, index: x.index_fill_(0, index, 4),
    "index_copy_": lambda x, mask, index: x.index_copy_(0, index, x[-3:].clone()),
    "scatter_": lambda x, mask, index: x.scatter_(0, index, x.clone()),
    "put_": lambda x, mask, index: x.put_(index, x[-3:].clone()),
    "scatter_reduce_": lambda x, mask, index: x.scatter_reduce_(0, index, x.flip(0), "amax"),
    "tril_": lambda x, mask, index: x.view(24, 10).tril_(),
    "where into a slice": lambda x, mask, index: torch.where(
        mask[:WRITABLE], x[-WRITABLE:], x[0] * 2, out=x[:WRITABLE]
    ),
    "strided slice": lambda x, mask, index: x[:WRITABLE:2].mul_(2),
    "read later": read_later,
    "shift": shift,
    "fail later": fail_later,
}


def bordering_read_only(values):
    memory = torch.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), dtype=values.dtype)
    start = len(memory) // 2 - WRITABLE
    tensor = memory[start : start + len(values)].copy_(values)
    assert mprotect(memory.data_ptr() + mmap.PAGESIZE, mmap.PAGESIZE, mmap.PROT_READ) == 0
    return tensor


def outcome(function, x, *arguments):
    try:
        return function(x, *arguments), x
    except IndexError:
        return "IndexError", x


@pytest.mark.parametrize("dtype", [torch.float32, torch.int16])
@pytest.mark.parametrize("name", WRITES)
def test_other_elements_are_not_stored(name, dtype):
    write, values = WRITES[name], torch.arange(LENGTH, dtype=dtype)
    mask = (values < WRITABLE) & (values % 5 != 2)
    compiled = brushless.compile(write)
    for first in (1, 1, 0, 50):
        index = torch.tensor([first, 40, WRITABLE - 1])
        actual = outcome(compiled, bordering_read_only(values), mask, index)
        expected = outcome(write, values.clone(), mask, index)
        assert isinstance(actual[0], str) == isinstance(expected[0], str)
        torch.testing.assert_close(*[pair[isinstance(pair[0], str) :] for pair in (actual, expected)], rtol=0, atol=0)
        if first == 0:
            stats = brushless.stats(compiled)
            assert stats.kernels > 0
            assert stats.host_ops == stats.graph_breaks == stats.uncompiled_calls == 0, brushless.explain(compiled)

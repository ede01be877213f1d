"""Every new segment runs beside the real run, and no test leaves torch's state changed for the next."""

import os
import threading

import brushless
import pytest
import torch

os.environ.setdefault("BRUSHLESS_DEBUG", "1")


@pytest.fixture(autouse=True)
def seeded_and_tidy():
    torch.manual_seed(0)
    brushless.reset()  # Tests that compile the same function would share its segments.
    yield
    left = [torch._C._pop_torch_function_stack() for _ in range(torch._C._len_torch_function_stack())]
    assert not left


@pytest.fixture
def another_thread():
    finished = threading.Event()
    thread = threading.Thread(target=finished.wait)
    thread.start()
    yield
    finished.set()
    thread.join()

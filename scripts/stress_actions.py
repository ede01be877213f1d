"""The statements that scripts/stress.py makes programs of, each with what eager guarantees about it.

A program is a function of `me` (the thread), `turn` (how many calls that thread has made), `ticket` (different in
every call), and `x` (a tensor full of the ticket). An action's names end in `_N`, where N becomes its place in the
program. It may assign `seen_N`, which the call returns.
"""

import dataclasses
from collections.abc import Callable

import torch


@dataclasses.dataclass(frozen=True)
class Action:
    statements: str
    setup: str = ""
    # An expression for how often the statements have taken effect.
    count: str | None = None
    # Given the calls that returned, each with what it has seen, and a function that evaluates an expression.
    invariant: Callable[..., bool] | None = None
    # Whether eager's own state survives an exception between any two instructions.
    is_interruptible: bool = True


def nothing_is_seen_twice(calls, evaluate):
    seen = [tuple(call.seen.tolist()) if torch.is_tensor(call.seen) else call.seen for call in calls]
    return len(set(seen)) == len(seen)


def each_ticket_is_stored_once(calls, evaluate):
    stored = list(evaluate("items_N"))
    return len(set(stored)) == len(stored) and {call.ticket for call in calls} <= set(stored)


def all_see_the_stored_value(calls, evaluate):
    return all(call.seen == evaluate("items_N")[call.turn] for call in calls)


def a_whole_tensor_is_seen(calls, evaluate):
    """Its elements are all one ticket. Freed or unrelated memory holds something else."""
    tickets = evaluate("TICKETS")
    return all(call.seen.unique().numel() == 1 and call.seen.flatten()[0].item() in tickets for call in calls)


def one_of_two_sees_the_other(calls, evaluate):
    """Each sets its own flag and then reads its neighbour's, so the last of a turn to set one cannot miss."""
    turns = {}
    for call in calls:
        turns.setdefault(call.turn, []).append(call.seen)
    return all(any(seen) for seen in turns.values() if len(seen) == evaluate("THREADS"))


def sees(expression):
    """The value depends on nothing that is shared. The expression runs in eager."""

    def gives_eagers_value(calls, evaluate):
        return all(
            torch.allclose(call.seen, evaluate(expression, ticket=call.ticket, x=call.x), rtol=1e-3, atol=1e-3)
            for call in calls
        )

    return gives_eagers_value


def counter(place, setup, declaration=""):
    """CPython switches threads only at calls and backward jumps, so these increments are atomic."""
    return Action(f"{declaration}{place} += 1", setup, place)


def numbering(place, setup):
    return Action(f"{place} = seen_N = {place} + 1", setup, place, nothing_is_seen_twice)


def taking(expression, make):
    return Action(
        f"seen_N = {expression}", f"items_N = {make}(range(CALLS))", "CALLS - len(items_N)", nothing_is_seen_twice
    )


def storing(statement, empty):
    return Action(statement, f"items_N = {empty}", "len(items_N)", each_ticket_is_stored_once)


def writing_own_elements(statement):
    """Each thread owns every THREADS-th element, and reads back what it has written there."""
    setup = """
        shared_N = torch.zeros(THREADS << 14)
        masks_N = [torch.arange(len(shared_N)) % THREADS == me for me in range(THREADS)]
        indices_N = [mask.nonzero().flatten() for mask in masks_N]
    """
    statements = f"{statement}\nWORK\nseen_N = (shared_N * masks_N[me]).amax() + shared_N[indices_N[me]].amin()"
    return Action(statements, setup, invariant=sees("x[0] * 2"))


def computing(expression, setup=""):
    return Action(f"seen_N = {expression}", setup, invariant=sees(expression))


LAYER = "layer_N = torch.nn.Linear(8, 8)"
ACTIONS = {
    "attribute": counter("state.calls_N", "state.calls_N = 0"),
    "slot": counter("slotted_N.calls", "slotted_N = Slotted()"),
    "global": counter("calls_N", "calls_N = 0", "global calls_N\n"),
    "dict_entry": counter("table_N['calls']", "table_N = {'calls': 0}"),
    "list_item": counter("items_N[0]", "items_N = [0]"),
    "cell": Action("count_N()", "count_N = make_counter()", "count_N.__closure__[0].cell_contents"),
    "attribute_number": numbering("state.last_N", "state.last_N = 0"),
    "dict_number": numbering("table_N['last']", "table_N = {'last': 0}"),
    "deque_pop": taking("items_N.popleft()", "collections.deque"),
    "list_pop": taking("items_N.pop()", "list"),
    "set_pop": taking("items_N.pop()", "set"),
    "dict_pop": taking("items_N.popitem()", "dict.fromkeys"),
    "list_append": storing("items_N.append(ticket)", "[]"),
    "deque_append": storing("items_N.appendleft(ticket)", "collections.deque()"),
    "set_add": storing("items_N.add(ticket)", "set()"),
    "dict_store": storing("items_N[ticket] = me", "{}"),
    "setdefault": Action("seen_N = items_N.setdefault(turn, ticket)", "items_N = {}", None, all_see_the_stored_value),
    "count": Action("seen_N = next(ids_N)", "ids_N = itertools.count()", "next(ids_N)", nothing_is_seen_twice),
    "iterator": Action(
        "seen_N = next(jobs_N)",
        "jobs_N = iter(list(range(CALLS)))",
        "CALLS - operator.length_hint(jobs_N)",
        nothing_is_seen_twice,
    ),
    "rebind_tensor": Action(
        "seen_N = state.tensor_N * 1\nstate.tensor_N = x + 0",
        "state.tensor_N = torch.zeros(8)",
        invariant=a_whole_tensor_is_seen,
    ),
    "rebind_with_gradient": Action(
        "seen_N = holder_N.last * holder_N.weight\nholder_N.last = x * holder_N.weight",
        "holder_N = Scale(1)\nholder_N.last = torch.zeros(8)",
        invariant=a_whole_tensor_is_seen,
    ),
    "rebind_module": Action(
        "seen_N = state.layer_N(torch.ones(8))\nstate.layer_N = layers_N[me]",
        "layers_N = [Scale(me) for me in range(THREADS)]\nstate.layer_N = layers_N[0]",
        invariant=a_whole_tensor_is_seen,
    ),
    "lock": Action(
        "with lock_N:\n    before = state.total_N\n    WORK\n    state.total_N = before + 1",
        "lock_N = threading.Lock()\nstate.total_N = 0",
        "state.total_N",
        is_interruptible=False,
    ),
    "event": Action(
        "flags_N[turn][me].set()\nWORK\nseen_N = flags_N[turn][me - 1].is_set()",
        "flags_N = [[threading.Event() for _ in range(THREADS)] for _ in range(CALLS)]",
        invariant=one_of_two_sees_the_other,
        is_interruptible=False,
    ),
    "queue": Action(
        "queue_N.put(ticket)\nWORK\nseen_N = queue_N.get_nowait()",
        "queue_N = queue.Queue()",
        "queue_N.unfinished_tasks",
        nothing_is_seen_twice,
        is_interruptible=False,
    ),
    "simple_queue": Action(
        "queue_N.put(ticket)\nWORK\nseen_N = queue_N.get_nowait()",
        "queue_N = queue.SimpleQueue()",
        invariant=nothing_is_seen_twice,
    ),
    "masked_fill": writing_own_elements("shared_N.masked_fill_(masks_N[me], x[0])"),
    "mask_assignment": writing_own_elements("shared_N[masks_N[me]] = ticket"),
    "index_fill": writing_own_elements("shared_N.index_fill_(0, indices_N[me], ticket)"),
    "strided_fill": writing_own_elements("shared_N[me::THREADS] = x[0]"),
    "tensor_counter": Action(
        "totals_N[me].add_(1)", "totals_N = list(torch.zeros(THREADS))", "int(sum(totals_N).item())"
    ),
    "random": Action("seen_N = torch.rand(4)", invariant=nothing_is_seen_twice),
    "failing_step": Action(
        """
        noise = torch.rand(4)
        WORK
        try:
            seen_N = noise + torch.zeros(3)[(x[:1] % 4).long()]
        except IndexError:
            seen_N = noise
        """,
        invariant=nothing_is_seen_twice,
    ),
    "host_call": computing("torch.linalg.matrix_exp(x.diag() / 1000)"),
    "forward": computing("layer_N(x).relu()", LAYER),
    "gradient": computing("torch.autograd.grad(layer_N(x).square().sum(), layer_N.weight)[0]", LAYER),
    "no_grad": Action("with torch.no_grad():\n    seen_N = layer_N(x)", LAYER, None, sees("layer_N(x)"), False),
}

# What stands for WORK, and between the actions. The long ones give up the GIL.
WORK = [
    "pass",
    "work = work + 1",
    "work = work + (matrix @ matrix).amax()",
    "work = work + (matrix * work[0]).tanh().sum()",
    "work = work + torch.dropout(matrix, 0.5, True).amax()",
]

PRELUDE = """
import collections, itertools, operator, queue, threading
import torch

class Slotted:
    __slots__ = ["calls"]

    def __init__(self):
        self.calls = 0

class Scale(torch.nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.full([8], float(factor)))

    def forward(self, x):
        return x * self.weight

def make_counter():
    calls = 0

    def count():
        nonlocal calls
        calls += 1

    return count

class State:
    pass

state = State()
matrix = torch.rand(192, 192)
"""

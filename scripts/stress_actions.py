"""The statements that scripts/stress.py makes programs of, each with what eager guarantees about it.

A program is a function of `me` (an object for each thread), `turn` (an object that the n-th calls of all threads
share), `ticket` (a number that differs in every call) and `x` (a tensor full of the ticket). An action's names end in
`_N`, where N becomes its place in the program. It may assign `seen_N`, which the call returns.

A container's length is guarded, so one that kept growing would use up the traces and run uncompiled. That is why most
containers belong to a turn.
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
    return all(call.seen is evaluate("turn.items_N['first']", turn=call.turn) for call in calls)


def a_whole_tensor_is_seen(calls, evaluate):
    """Its elements are all one ticket. Freed or unrelated memory holds something else."""
    tickets = evaluate("TICKETS")
    return all(call.seen.unique().numel() == 1 and call.seen.flatten()[0].item() in tickets for call in calls)


def one_of_two_sees_the_other(calls, evaluate):
    """Each sets its own flag and then reads its neighbour's, so the last of a turn to set one cannot miss."""
    turns = {}
    for call in calls:
        turns.setdefault(call.turn, []).append(call.seen)
    return all(any(seen) for seen in turns.values() if len(seen) == evaluate("len(THREADS)"))


def the_flag_is_seen_after_the_tensor(calls, evaluate):
    """The flag is set before the tensor is written, and read after the tensor is read."""
    return all(is_set or not posted for posted, is_set in (call.seen for call in calls))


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


IN_ALL_TURNS = "sum(len(turn.items_N) for turn in TURNS)"


def taking(method, make):
    setup = f"for turn in TURNS: turn.items_N = {make}(object() for _ in THREADS)"
    return Action(f"seen_N = turn.items_N.{method}()", setup, f"len(TICKETS) - {IN_ALL_TURNS}", nothing_is_seen_twice)


def adding(method, make):
    return Action(f"turn.items_N.{method}(me)", f"for turn in TURNS: turn.items_N = {make}()", IN_ALL_TURNS)


def storing(statement, empty):
    return Action(statement, f"items_N = {empty}", "len(items_N)", each_ticket_is_stored_once)


def writing_own_elements(statement):
    """The threads' elements alternate in one tensor. Each thread reads back what it has written."""
    setup = """
        shared_N = torch.zeros(len(THREADS) << 15)
        for me in THREADS: me.mask_N = torch.arange(len(shared_N)) % len(THREADS) == me.number
        for me in THREADS: me.indices_N, me.view_N = me.mask_N.nonzero()[:, 0], shared_N[me.number :: len(THREADS)]
    """
    return Action(f"{statement}\nWORK\nseen_N = read_back(me.view_N)", setup, invariant=sees("x[0]"))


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
    "deque_pop": taking("popleft", "collections.deque"),
    "list_pop": taking("pop", "list"),
    "set_pop": taking("pop", "set"),
    "dict_pop": taking("popitem", "dict.fromkeys"),
    "list_append": storing("items_N.append(ticket)", "[]"),
    "deque_append": adding("appendleft", "collections.deque"),
    "set_add": adding("add", "set"),
    "dict_store": storing("items_N[ticket] = None", "{}"),
    "setdefault": Action(
        "seen_N = turn.items_N.setdefault('first', me)",
        "for turn in TURNS: turn.items_N = {}",
        invariant=all_see_the_stored_value,
    ),
    "count": Action("seen_N = next(ids_N)", "ids_N = itertools.count()", "next(ids_N)", nothing_is_seen_twice),
    "iterator": Action(
        "seen_N = next(jobs_N)",
        "jobs_N = iter(list(TICKETS))",
        "len(TICKETS) - operator.length_hint(jobs_N)",
        nothing_is_seen_twice,
    ),
    "rebind_tensor": Action(
        "seen_N = state.tensor_N * 1\nstate.tensor_N = x + 0",
        "state.tensor_N = torch.zeros(8)",
        invariant=a_whole_tensor_is_seen,
    ),
    "rebind_with_gradient": Action(
        "seen_N = holder_N.last * holder_N.weight\nholder_N.last = x + 0",
        "holder_N = Scale(1)\nholder_N.last = torch.zeros(8)",
        invariant=a_whole_tensor_is_seen,
    ),
    "rebind_module": Action(
        "seen_N = state.layer_N(torch.ones(8))\nstate.layer_N = me.layer_N",
        "for me in THREADS: state.layer_N = me.layer_N = Scale(me.number)",
        invariant=a_whole_tensor_is_seen,
    ),
    "lock": Action(
        "with lock_N:\n    before = state.total_N\n    WORK\n    state.total_N = before + 1",
        "lock_N = threading.Lock()\nstate.total_N = 0",
        "state.total_N",
        is_interruptible=False,
    ),
    "event": Action(
        "me.flags_N[0].set()\nWORK\nseen_N = me.flags_N[1].is_set()\nme.flags_N = next(me.later_N)",
        """
        flags_N = [[threading.Event() for _ in THREADS] for _ in range(turn_count + 1)]
        for me in THREADS: me.later_N = iter([(row[me.number], row[me.number - 1]) for row in flags_N])
        for me in THREADS: me.flags_N = next(me.later_N)
        """,
        invariant=one_of_two_sees_the_other,
        is_interruptible=False,
    ),
    "event_order": Action(
        "WORK\nseen_N = turn.posted_N + 0, turn.flag_N.is_set()\npost(turn.flag_N, turn.posted_N)",
        "for turn in TURNS: turn.flag_N, turn.posted_N = threading.Event(), torch.zeros(())",
        invariant=the_flag_is_seen_after_the_tensor,
        is_interruptible=False,
    ),
    "queue": Action(
        "queue_N.put(x)\nWORK\nseen_N = queue_N.get_nowait()",
        "queue_N = queue.Queue()",
        "queue_N.unfinished_tasks",
        nothing_is_seen_twice,
        is_interruptible=False,
    ),
    "simple_queue": Action(
        "queue_N.put(x)\nWORK\nseen_N = queue_N.get_nowait()",
        "queue_N = queue.SimpleQueue()",
        invariant=nothing_is_seen_twice,
    ),
    "masked_fill": writing_own_elements("shared_N.masked_fill_(me.mask_N, x[0])"),
    "mask_assignment": writing_own_elements("shared_N[me.mask_N] = ticket"),
    "index_fill": writing_own_elements("shared_N.index_fill_(0, me.indices_N, ticket)"),
    "strided_fill": writing_own_elements("me.view_N.copy_(x[0])"),
    "tensor_counter": Action(
        "me.total_N.add_(1)",
        "for me in THREADS: me.total_N = torch.zeros(())",
        "sum(me.total_N.item() for me in THREADS)",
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
SHORT_WORK = ["pass", "work = work + 1"]
LONG_WORK = [
    "work = work + (matrix @ matrix).amax()",
    "work = work + (matrix * work[0]).tanh().sum()",
    "work = work + torch.dropout(matrix, 0.5, True).amax()",
]

PRELUDE = """
import collections, itertools, operator, queue, threading
import brushless, torch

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

@brushless.disable
def read_back(view):
    return torch.stack(view.aminmax())

@brushless.disable
def post(flag, tensor):
    flag.set()
    tensor.fill_(1)

class State:
    def __init__(self, number=0):
        self.number = number

state = State()
THREADS, TURNS = [State(number) for number in range(thread_count)], [State() for _ in range(turn_count)]
TICKETS = range(thread_count * turn_count)
matrix = torch.rand(192, 192)
"""

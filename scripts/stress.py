#!/usr/bin/env python3
"""Runs seeded random programs over shared state in several threads, with signals that raise at random moments.

A race has many right outcomes, so each program is judged by invariants that eager always keeps. The seed fixes the
program, but not the schedule: a failure may take several runs to come back.
"""

import argparse
import dataclasses
import faulthandler
import inspect
import logging
import random
import re
import signal
import sys
import threading
import time
import traceback

import brushless
import torch
from comparison import isolated
from stress_actions import ACTIONS, LONG_WORK, PRELUDE, SHORT_WORK

SECONDS_UNTIL_HUNG = 60


@dataclasses.dataclass
class Program:
    seed: int
    names: list[str]
    source: str
    threads: int
    turns: int
    warm_turns: int  # Taken one thread at a time.
    # Threads wait for each other this often. Otherwise some would finish while one is still recording.
    turns_between_barriers: int
    interruption: type[BaseException] | None

    def __str__(self):
        interruption = f", signals raise {self.interruption.__name__}" if self.interruption else ""
        settings = f"{self.threads} threads, {self.turns} turns of which {self.warm_turns} warm{interruption}"
        return f"seed {self.seed} ({settings})\n{self.source}"


@dataclasses.dataclass
class Call:
    turn: object
    ticket: int
    x: torch.Tensor
    seen: object


def placed(text, place):
    return re.sub(r"_N\b", f"_{place}", inspect.cleandoc("\n" + text))


def generate(seed, pattern):
    dice = random.Random(seed)
    names = dice.choices([name for name in ACTIONS if re.search(pattern, name)], k=dice.randint(1, 4))
    setup, body = [], ["work = x * 2"]
    for place, name in enumerate(names):
        setup += placed(ACTIONS[name].setup, place).splitlines()
        body += [*placed(ACTIONS[name].statements, place).splitlines(), "WORK"]
    seen = [f"seen_{place}" if ACTIONS[name].invariant else "None" for place, name in enumerate(names)]
    seen = [each if any(each in line for line in body) else "None" for each in seen]
    body.append(f"return work, [{', '.join(seen)}]")
    source = "\n".join([*setup, "def step(me, turn, ticket, x):", *(f"    {line}" for line in body)])
    # Some races fit in a few instructions, and take many short calls to hit.
    turns, work, barriers = (
        (1000, SHORT_WORK, [500]) if dice.random() < 0.25 else (48, SHORT_WORK + LONG_WORK, [1, 1, 8])
    )
    source = re.sub("WORK", lambda _: dice.choice(work), source)
    interruption = dice.choice([None, None, None, KeyboardInterrupt, SystemExit, TimeoutError])
    if not all(ACTIONS[name].is_interruptible for name in names):
        interruption = None
    threads = dice.choice([1, 2, 3] if interruption else [2, 3, 4])
    return Program(seed, names, source, threads, turns, dice.choice([0, 0, 4]), dice.choice(barriers), interruption)


class Alarm:
    """Raises an exception in the main thread, at a random moment of a call or not at all."""

    def __init__(self, kind, seed):
        self.kind = kind
        self.dice = random.Random(seed)
        self.is_armed = False
        self.raised = None
        self.last_seconds = 0.01
        signal.signal(signal.SIGALRM, self.handle)
        sys.unraisablehook = self.note_unraisable

    def note_unraisable(self, report):
        """CPython itself drops an exception that is raised in a finalizer or a weak reference's callback."""
        if report.exc_value is self.raised:
            self.raised = None
        else:
            sys.__unraisablehook__(report)

    def handle(self, number, frame):
        if self.is_armed:
            self.is_armed = False
            self.raised = self.kind()
            self.place = "".join(traceback.format_stack(frame, limit=3))
            raise self.raised

    def call(self, function, *args):
        """The result, or None if the call was interrupted."""
        # A call that records takes a thousand times as long as a cached one, and either may come next.
        delay = self.dice.random() * self.dice.choice([self.last_seconds, self.last_seconds, 0.03])
        self.raised, start = None, time.perf_counter()
        try:
            try:
                self.is_armed = True
                signal.setitimer(signal.ITIMER_REAL, delay + 1e-6)
                result = function(*args)
            finally:
                self.is_armed = False
                signal.setitimer(signal.ITIMER_REAL, 0)
        except self.kind as error:
            assert error is self.raised, f"{error!r} is not the exception that the signal handler raised"
            return None
        assert self.raised is None, f"a signal handler's {self.kind.__name__} was lost at\n{self.place}"
        self.last_seconds = time.perf_counter() - start
        return result


class Run:
    """One program's state, and what its calls did."""

    def __init__(self, program, wrap):
        self.program = program
        self.world = {"__name__": "program", "thread_count": program.threads, "turn_count": program.turns}
        exec(PRELUDE, self.world)
        exec(compile(program.source, "<program>", "exec"), self.world)
        self.step = wrap(self.world["step"])
        self.alarm = program.interruption and Alarm(program.interruption, program.seed)
        self.barrier = threading.Barrier(program.threads)
        self.calls, self.faults = [], []
        self.interrupted = 0

    def take_turn(self, me, turn):
        ticket = turn * self.program.threads + me
        x = torch.full([8], float(ticket))
        args = self.world["THREADS"][me], self.world["TURNS"][turn], ticket, x
        result = self.alarm.call(self.step, *args) if self.alarm and me == 0 else self.step(*args)
        assert torch.is_grad_enabled() and not brushless.is_compiling(), "a call left the thread's state changed"
        if result is None:
            self.interrupted += 1
        else:
            # A gradient graph would keep alive the tensors that a race could otherwise free.
            seen = [each.detach() if torch.is_tensor(each) else each for each in result[1]]
            self.calls.append(Call(args[1], ticket, x, seen))

    def serve(self, me, turns):
        try:
            for turn in turns:
                if turn % self.program.turns_between_barriers == 0 and turn >= self.program.warm_turns:
                    self.barrier.wait()
                self.take_turn(me, turn)
        except threading.BrokenBarrierError:
            pass
        except BaseException:
            self.faults.append(traceback.format_exc(limit=-4))
            self.barrier.abort()

    def execute(self):
        for turn in range(self.program.warm_turns):
            for me in range(self.program.threads):
                self.serve(me, [turn])
        turns = range(self.program.warm_turns, self.program.turns)
        others = [threading.Thread(target=self.serve, args=(me, turns)) for me in range(1, self.program.threads)]
        for thread in others:
            thread.start()
        self.serve(0, turns)
        for thread in others:
            thread.join()

    def broken_invariants(self):
        """An interrupted call has done the program up to some point, so no count exceeds that of an earlier action."""
        least, most = len(self.calls), len(self.calls) + self.interrupted
        for place, name in enumerate(self.program.names):
            action = ACTIONS[name]

            def evaluate(expression, place=place, **arguments):
                return eval(placed(expression, place), self.world, arguments)

            if action.count:
                count = evaluate(action.count)
                if least <= count <= most:
                    most = count
                else:
                    yield f"{name} (action {place}) took effect {count} times, and not {least} to {most}"
            calls = [dataclasses.replace(call, seen=call.seen[place]) for call in self.calls]
            if action.invariant and not action.invariant(calls, evaluate):
                yield f"{name} (action {place}) broke the invariant: {action.invariant.__name__.replace('_', ' ')}"


def judge(program, is_compiled):
    """The faults of one run, and whether most of its calls were compiled."""
    faulthandler.enable()
    faulthandler.dump_traceback_later(SECONDS_UNTIL_HUNG, exit=True)
    sys.setswitchinterval(1e-6)
    torch.manual_seed(program.seed)
    run = Run(program, brushless.compile if is_compiled else lambda function: function)
    run.execute()
    stats = brushless.stats(run.step) if is_compiled else None
    ran_natively = is_compiled and stats.kernels > 0 and 2 * stats.uncompiled_calls < program.turns * program.threads
    return run.faults or list(run.broken_invariants()), ran_natively


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=200, help="how many programs")
    parser.add_argument("--repeat", type=int, default=1, help="run each program this many times")
    parser.add_argument("-k", "--match", default="", help=f"only actions that match, of: {', '.join(ACTIONS)}")
    parser.add_argument("--uncompiled", action="store_true", help="run in eager, which tests the invariants")
    parser.add_argument("--least-native", type=float, default=0, help="fail below this share of compiled runs")
    options = parser.parse_args()
    if not any(re.search(options.match, name) for name in ACTIONS):
        parser.error(f"no action matches {options.match!r}")

    torch.set_num_threads(1)
    logging.getLogger("brushless").setLevel(logging.ERROR)
    if not options.uncompiled:
        # Each program runs in a child process. What a first call loads is loaded once, here.
        brushless.compile(torch.nn.Linear(2, 2))(torch.ones(2))
    runs = failures = native = 0
    for seed in range(options.first, options.first + options.count):
        program = generate(seed, options.match)
        for _ in range(options.repeat):
            try:
                faults, ran_natively = isolated(judge, program, not options.uncompiled)
            except ChildProcessError as error:
                faults, ran_natively = [str(error)], False
            runs += 1
            native += ran_natively
            if faults:
                failures += 1
                print(program, *(f"FAULT: {fault}" for fault in faults), "", sep="\n", flush=True)
                break
    print(f"{runs} runs, {failures} failed, {native} mostly compiled")
    sys.exit(failures > 0 or native < options.least_native * runs)


if __name__ == "__main__":
    main()

"""Dropping a suspended generator closes it. That is a split only if closing can run the program's code."""

import brushless
import pytest
from harness import vector

# What follows `try: yield 1; yield 2`, and whether a GeneratorExit passes it by.
CLAUSES = {
    "except IndexError: log.append(1)": True,
    "except (KeyError, Caught) as error: log.append(1)\nexcept Exception: log.append(2)": True,
    "except KeyError: pass\nexcept GeneratorExit: log.append(1)": False,
    "except (KeyError, BaseException): log.append(1)": False,
    "except: log.append(1)": False,
    "except log.append(1) or KeyError: pass": False,
    "except KeyError: pass\nfinally: log.append(1)": False,
    "finally: log.append(1)": False,
}


def program(clauses):
    source = f"""
def numbers(log):
    try:
        try: yield 1; yield 2
        {clauses.replace(chr(10), chr(10) + " " * 8)}
    except ZeroDivisionError: log.append(3)

def function(x, log):
    x = x + next(numbers(log))
    return x * len(log)
"""
    namespace = {"Caught": ValueError}
    exec(source, namespace)
    return namespace, brushless.compile(namespace["function"], fullgraph=True)


def assert_like_eager(namespace, compiled):
    for _ in range(2):
        x, ours, theirs = vector(), [], []
        assert compiled(x, ours).equal(namespace["function"](x, theirs)) and ours == theirs
    return theirs


@pytest.mark.parametrize(("clauses", "is_passed_by"), CLAUSES.items())
def test_only_a_handler_that_can_run_is_a_split(clauses, is_passed_by):
    namespace, compiled = program(clauses)
    assert (assert_like_eager(namespace, compiled) == []) == is_passed_by
    assert (brushless.explain(compiled).findings == ()) == is_passed_by


@pytest.mark.parametrize("name", ["Caught", "KeyError"])
def test_the_classes_of_a_clause_are_guarded(name):
    namespace, compiled = program("except (KeyError, Caught): log.append(1)")
    assert assert_like_eager(namespace, compiled) == []
    namespace[name] = GeneratorExit
    assert assert_like_eager(namespace, compiled) == [1]

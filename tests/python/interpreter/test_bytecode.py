"""What CPython's versions compile differently, and frames that pass between CPython and the interpreter."""

import contextlib
import ctypes
import gc
import inspect
import sys
import traceback
import weakref

import brushless
import pytest
import torch
from harness import assert_compiled, like_eager, vector


def since(minor):
    return pytest.mark.skipif(sys.version_info < (3, minor), reason=f"new in Python 3.{minor}")


def defined(source):
    """The function `use`, from source that older versions cannot parse."""
    namespace = {"brushless": brushless}
    exec(inspect.cleandoc(source), namespace)
    return namespace["use"]


class Base:
    def scale(self, value, by=2):
        return value * by

    @property
    def scaler(self):
        return self.scale


class Derived(Base):
    def scale(self, value, by=3):
        return super().scale(value, by=by) + super(Derived, self).scaler.__name__.count("a")  # noqa: UP008

    def missing(self):
        return super().absent


class Verdict:
    """A comparison's result that is no bool."""

    def __init__(self, log, pause=lambda: None):
        self.log, self.pause = log, pause

    def __lt__(self, other):
        self.pause()
        self.log.append("compare")
        return self

    def __bool__(self):
        self.log.append("truth")
        return len(self.log) % 4 == 0


@contextlib.contextmanager
def noting(log):
    try:
        yield log
    except KeyError:
        log.append("handled")


def tour(tensor, log, pause):
    """Calls `pause` with each kind of unfinished work on the stack."""
    item = "outer"
    first, second = tensor[1:], tensor[: len(log) % 2 + 1]
    readers = [lambda: item for item in (pause(), 1, 2) if pause() is None]  # noqa: B023
    table = {key: [pause() or key + other for other in range(2)] for key in range(2)}
    table[0][pause() : 1] = [7, 8]
    with contextlib.suppress(ZeroDivisionError):
        [1 / item for item in (1, pause() or 0)]
    if Verdict(log, pause) < 1:
        log.append("less")
    log.append(not Verdict(log, pause) < 1)
    with noting(log):
        try:
            raise KeyError(pause())
        finally:
            pause()
    scaled = Derived().scaler(first, by=pause() or 4) + Derived().scale(*[second[0]], **{"by": 1}, **(pause() or {}))
    text = f"{item!r:>{pause() or 9}}{len(table)}"
    return scaled, item, [read() for read in readers], table, text, any(pause() or key for key in table)


def numbers(log):
    def inner():
        log.append((yield 1))
        return 2

    with noting(log):
        log.append((yield from inner()))
        try:
            raise KeyError((yield 3))
        except KeyError:
            yield 4
            raise
        finally:
            yield 5
    yield [6, (yield log)]
    raise ValueError("the end")


@like_eager(fullgraph=True)
def test_newer_instructions_need_no_break(run):
    run(tour, vector(), [], lambda: None)


@like_eager(expect=["graph break"])
def test_a_break_can_fall_inside_any_construct(run):
    run(tour, vector(), [], brushless.graph_break)


def test_cpython_can_take_over_inside_any_construct():
    def outcome(call, moment):
        log, pauses = [], iter(range(100))

        def pause():
            if next(pauses) == moment:
                sys.settrace(lambda *event: None)

        try:
            scaled, *rest = call(vector(), log, pause)
            return scaled.tolist(), rest, log, next(pauses)
        finally:
            sys.settrace(None)

    expected = outcome(tour, None)
    for moment in range(expected[-1]):
        assert outcome(lambda *args: brushless.interpret(tour, *args), moment) == expected
        assert outcome(brushless.compile(tour), moment) == expected


@pytest.mark.parametrize("wrap", [brushless.compile, lambda step: lambda *args: brushless.interpret(step, *args)])
def test_a_generator_passes_back_and_forth_at_each_yield(wrap):
    def step(tensor, generator):
        for item in generator:
            return tensor * 2, item

    def history(steps):
        log = []
        generator = numbers(log)
        try:
            for take in steps:
                item = take(vector(), generator)[1]
                frame = generator.gi_frame
                log.append((repr(item), frame.f_lineno, frame.f_lasti, generator.gi_yieldfrom is None))
                gc.collect(0)
        except ValueError as error:
            log.append([entry.lineno for entry in traceback.extract_tb(error.__traceback__)[-1:]])
        return log, inspect.getgeneratorstate(generator)

    expected, ours = history([step] * 7), wrap(step)
    assert expected[1] == inspect.GEN_CLOSED
    for choices in (0b1111111, 0b1010101, 0b0101010, 0b0011001, 0b1100110) * 2:
        assert history([ours if choices >> index & 1 else step for index in range(7)]) == expected


def test_a_frame_that_cpython_finishes_is_whole_and_then_freed():
    def fail(value):
        sys.settrace(lambda *event: None)
        raise KeyError

    def outer(value):
        fail(value)

    value, references = Base(), sys.getrefcount(fail.__code__)
    alive = weakref.ref(value)
    try:
        brushless.interpret(outer, value)
    except KeyError as error:
        frame = error.__traceback__.tb_next.tb_next.tb_frame
    finally:
        sys.settrace(None)
    assert (frame.f_code, frame.f_back.f_code) == (fail.__code__, outer.__code__)
    assert frame.f_locals["value"] is value
    del frame, value
    remaining = sys.getrefcount(fail.__code__)
    assert alive() is None and remaining == references


@like_eager
def test_errors_are_worded_as_in_this_version(run):
    def unpack(source):
        first, second = source

    def enter(manager):
        with manager:
            pass

    class Half:
        def __exit__(self, *error):
            pass

    def stop():
        yield next(iter(()))

    for source in ([1, 2, 3], range(3), dict.fromkeys("abc"), "a"):
        run(unpack, source)
    for manager in (1, Half(), contextlib.AsyncExitStack()):
        run(enter, manager)
    run(lambda value: value.missing(), Derived())
    run(lambda keywords: Base().scale(by=1, **keywords), {"by": 2})
    run(lambda items: Base().scale(*items), 1)
    run(lambda: list(stop()))


def test_a_branch_on_data_takes_one_trace_for_each_way():
    def clamp(tensor):
        return tensor * 2 if tensor.sum() > 0 else tensor - 1

    compiled = brushless.compile(clamp)
    for sign in (1, -1, 1, -1):
        assert torch.equal(compiled(sign * vector()), clamp(sign * vector()))
    assert_compiled(compiled, traces=2)
    assert "a guard failed" not in str(brushless.explain(compiled))


@like_eager(fullgraph=True)
def test_annotations_of_an_inner_function(run):
    def make(kind):
        def inner(value: kind, other=1, *, last: int = 2) -> None:
            return kind

        return inner

    inner = run(make, float)
    annotate = getattr(inner, "__annotate__", make)
    run.notes.append((inner.__annotations__, inner.__defaults__, inner.__kwdefaults__, annotate.__qualname__))


@since(12)
@like_eager(expect=["graph break", "never cached"])
def test_type_parameters(run):
    use = defined("""
        def use(value):
            def same[T: int, *Rest, **Spec](item: T) -> T:
                return item
            type Pair[T] = tuple[T, T]
            return same(value), repr(same.__type_params__), same.__type_params__[0].__bound__, repr(Pair.__value__)
    """)
    run(use, 3)


@since(14)
@like_eager
def test_template_strings(run):
    use = defined("""
        def use(value, width):
            return repr(t"a{value!r:>{width}}b{value + 1}")
    """)
    run(use, 3, 5)
    run(use, 4, 6)


@since(12)
@pytest.mark.parametrize("tool", ["DEBUGGER_ID", "COVERAGE_ID", "PROFILER_ID"])
def test_a_monitoring_tool_sees_each_line_unless_it_is_a_profiler(tool):
    def double(tensor):
        return tensor * 2

    monitoring, lines = sys.monitoring, []
    number, is_profiler = getattr(monitoring, tool), tool == "PROFILER_ID"
    compiled = brushless.compile(double)
    compiled(vector())
    monitoring.use_tool_id(number, "test")
    try:
        monitoring.register_callback(number, monitoring.events.LINE, lambda code, line: lines.append(code))
        monitoring.set_events(number, monitoring.events.LINE)
        compiled(vector())
    finally:
        monitoring.set_events(number, 0)
        monitoring.register_callback(number, monitoring.events.LINE, None)
        monitoring.free_tool_id(number)
    compiled(vector())
    assert lines.count(double.__code__) == brushless.stats(compiled).uncompiled_calls == (0 if is_profiler else 1)


@since(12)
def test_a_function_whose_call_an_extension_has_replaced():
    def number():
        return 1

    def scale(tensor):
        return tensor * number()

    signature = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 4)
    replacement = signature(lambda *call: 5)
    ctypes.PYFUNCTYPE(None, ctypes.py_object, signature)(("PyFunction_SetVectorcall", ctypes.pythonapi))(
        number, replacement
    )
    assert torch.equal(brushless.compile(scale)(vector()), vector() * 5)
    assert torch.equal(brushless.interpret(scale, vector()), vector() * 5)

"""Logging, print and warnings as effects, disabled functions, and what offloading hooks need."""

import contextlib
import io
import logging
import threading
import warnings

import brushless
import pytest
import torch
from harness import assert_compiled, like_eager, run_python, vector


def logger_into(records):
    class Keeper(logging.Handler):
        def emit(self, record):
            records.append((record.pathname, record.funcName, record.lineno, record.levelno, record.getMessage()))

    logger = logging.Logger("test")
    logger.addHandler(Keeper())
    return logger


@like_eager(fullgraph=True, traces=1)
def test_levels_and_logged_values_need_no_trace(run):
    logger = logger_into(run.watch([]))

    def work(x, step, name):
        logger.debug("step %d of %s", step, name)
        y = x + 1
        logger.info("before %s", y)
        y.mul_(2)
        logger.warning(f"{step + 1}: {y.sum():.1f}")
        return y

    for step, level in enumerate((logging.ERROR, logging.DEBUG, logging.INFO, logging.ERROR), 2):
        logger.setLevel(level)
        logger._cache.clear()
        run(work, vector(start=step), step, f"run {step}")


@pytest.mark.parametrize("level", [logging.DEBUG, logging.ERROR])
def test_plain_log_lines_and_warnings_add_no_guard_and_no_split(level, monkeypatch):
    logger, stream = logging.Logger("plain", level), io.StringIO()
    logger.addHandler(logging.StreamHandler(stream))
    monkeypatch.setattr("sys.stderr", stream)
    # Importing Lightning, as other tests do, replaces it for good.
    monkeypatch.setattr(warnings, "formatwarning", warnings._formatwarning_orig)

    def quiet(x, step):
        return x * 2

    def talkative(x, step):
        logger.info("step %s: %s", step, x)
        logger.debug(f"next is {step + 1}")
        logger.warning(f"{tuple(x.shape)} of {x.dtype} at {step:03d}, sum {x.sum():.1f}")
        warnings.warn("careful", stacklevel=1)
        return x * 2

    def output_of(function):
        stream.seek(0)
        stream.truncate()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for step in range(3):
                function(vector(start=step), step)
        return stream.getvalue(), [(str(item.message), item.lineno) for item in caught]

    compiled = [brushless.compile(function, fullgraph=True) for function in (quiet, talkative)]
    compiled[0](vector(), 3)
    assert output_of(compiled[1]) == output_of(talkative)
    assert brushless.stats(compiled[0]).guards == brushless.stats(compiled[1]).guards > 0
    assert not brushless.explain(compiled[1]).findings


@like_eager(fullgraph=True)
def test_filter_that_is_added_later_sees_the_state_of_its_line(run):
    logger, seen, state = logging.Logger("scoped"), run.watch([]), {}
    logger.addHandler(logging.NullHandler())

    def work(x):
        state["scope"] = scope = []
        for name in ("encoder", "decoder"):
            scope.append(name)
            with torch.no_grad():
                logger.info("done")
            x.add_(1)
        return state.pop("answer", None)

    def look(record):
        seen.append((list(state["scope"]), torch.is_grad_enabled(), x.tolist()))
        state["answer"] = len(seen)

    x = vector()
    run(work, x)
    logger.addFilter(look)
    run(work, x)


@like_eager(fullgraph=True)
def test_reserved_extra_key_is_caught_where_it_stands(run):
    logger = logging.Logger("extra", logging.ERROR)
    logger.addHandler(logging.NullHandler())

    def work(x):
        try:
            logger.info("step", extra={"name": "mine"})
        except KeyError:
            return x * 3
        return x * 2

    run(work, vector())
    logger.setLevel(logging.INFO)
    logger._cache.clear()
    run(work, vector())


@like_eager(fullgraph=True)
def test_print_that_fails_is_caught_where_it_stands(run):
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii")

    def show(x, word):
        print("token", word, file=stream)
        x.add_(1)

    def work(x, word, words):
        try:
            show(x, word)
        except UnicodeEncodeError:
            words.append("?")
        words.append(word)

    for word in ("a", "b", "caf\xe9"):
        run(work, vector(), word, [])


def test_log_file_that_cannot_be_opened_is_caught_where_it_stands(tmp_path):
    logger, handler = logging.Logger("test"), logging.FileHandler(tmp_path / "log", delay=True)
    logger.addHandler(handler)

    def work(x):
        try:
            logger.warning("step")
        except OSError:
            return x * 3
        return x * 2

    compiled = brushless.compile(work)
    for _ in range(3):
        compiled(vector())
    handler.close()
    (tmp_path / "log").unlink()
    (tmp_path / "log").mkdir()
    # Later versions of `logging` catch the error themselves.
    assert torch.equal(compiled(torch.ones(3)), work(torch.ones(3)))
    assert_compiled(compiled)


@like_eager(fullgraph=True, traces=2)
def test_is_enabled_for_is_guarded(run):
    logger = logger_into([])

    def work(x):
        return x + 1 if logger.isEnabledFor(logging.INFO) else x

    for level in (logging.DEBUG, logging.INFO, logging.ERROR, logging.WARNING):
        logger.setLevel(level)
        logger._cache.clear()
        run(work, vector())


@like_eager
def test_records_from_wrappers_adapters_and_handlers(run):
    logger = logger_into(run.watch([]))
    adapter = logging.LoggerAdapter(logger, {"user": 1})

    def note(text):
        logger.info(text, stacklevel=2)

    def work(items):
        note("from the caller")
        adapter.warning("items: %s", items)
        items[0] += 1
        try:
            items[9]
        except IndexError:
            logger.exception("failed")

    run(work, [0])


@like_eager(fullgraph=True)
def test_print_follows_the_stream(run):
    def work(x, items):
        print(x + 1, items, sep="|", end="!")
        items[0] += 1

    for start in (1, 2):
        with contextlib.redirect_stdout(io.StringIO()) as stream:
            run(work, vector(start=start), [start])
        run.notes.append(stream.getvalue())


@like_eager
def test_print_starts_to_raise(run):
    def work(x, stream):
        try:
            print("text", file=stream)
        except ValueError:
            return "closed"
        return x.add_(1)

    stream = io.StringIO()
    run(work, vector(), stream)
    stream.close()
    run(work, vector(), stream)


@like_eager
def test_warnings_follow_the_filter(run):
    def work(x):
        x.add_(1)
        warnings.warn("careful", stacklevel=1)
        return x.add_(1)

    for action in ("always", "ignore", "default", "error", "always"):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter(action)
            run(work, vector())
        run.notes.append([(item.filename, item.lineno, str(item.message)) for item in caught])


@like_eager(fullgraph=True)
def test_offloading_hooks(run):
    layer = torch.nn.Linear(4, 4, bias=False).requires_grad_(False)
    stored = torch.eye(4) * 3
    layer.weight.data = torch.empty(0)

    @contextlib.contextmanager
    def loaded(parameter):
        empty = parameter.data
        parameter.data = stored if stored.is_pinned() else stored.clone()
        try:
            yield
        finally:
            parameter.data = empty

    def work(x):
        with loaded(layer.weight):
            return layer(x), layer.weight.shape

    run.watch(layer.weight)
    run(work, vector())
    stored += 1
    run(work, vector())


def test_is_compiling_only_in_compiled_code_of_this_thread():
    def callee():
        return brushless.is_compiling()

    def in_another_thread():
        seen = []
        thread = threading.Thread(target=lambda: seen.append(callee()))
        thread.start()
        thread.join()
        return seen[0]

    hidden = brushless.disable(lambda: callee())

    @brushless.compile
    def work(x):
        return x + 1, callee(), hidden(), in_another_thread(), torch.compiler.is_compiling()

    for _ in range(3):
        assert work(vector())[1:] == (True, False, False, True)
    assert not brushless.is_compiling() and not torch.compiler.is_compiling()


@pytest.mark.parametrize("disable", [brushless.disable, torch.compiler.disable, torch._disable_dynamo])
def test_disabled_method_runs_as_plain_python(disable):
    class Model:
        @disable
        def secret(self, x):
            return x + brushless.is_compiling()

        def forward(self, x):
            return self.secret(x * 2) * 3

    compiled = brushless.compile(Model().forward)
    for _ in range(3):
        torch.testing.assert_close(compiled(vector()), vector() * 6)
    assert_compiled(compiled, traces=1)
    with pytest.raises(brushless.Unsupported, match="secret"):
        brushless.compile(Model().forward, fullgraph=True)(vector())


def test_disable_imports_nothing_of_torch():
    script = """
        import sys, brushless
        print(brushless.disable(lambda: 3)(), brushless.is_compiling(), "torch" in sys.modules)
    """
    assert run_python(script) == "3 False False\n"


def test_popped_mode_does_not_see_a_logged_tensor(capsys):
    class Spy(torch.overrides.TorchFunctionMode):
        seen = []

        def __torch_function__(self, func, types, args=(), kwargs=None):
            self.seen.append(func)
            return func(*args, **(kwargs or {}))

    def show(x):
        mode = torch._C._pop_torch_function_stack()
        print(x + 1)
        torch._C._push_on_torch_function_stack(mode)

    compiled, x = brushless.compile(show, fullgraph=True), torch.ones(1)
    with Spy():
        for _ in range(3):
            compiled(x)
    assert Spy.seen == [] and capsys.readouterr().out == "tensor([2.])\n" * 3

"""The benchmark harness: what it reports and how it judges, but never how long anything took."""

import importlib.util
import itertools
import math
import pathlib
import shutil
import subprocess
import sys
import types
from xml.etree import ElementTree

import brushless
import pytest
import torch
from brushless._bench import agreement, chart, engines, ratios, records, resources, runtimes, timing, worker
from brushless._bench.records import BRUSHLESS, EAGER, TORCH_COMPILE, Job, Measurement, Result, Start, Workload
from brushless._spec import Program

BENCH = pathlib.Path(__file__).parents[3] / "bench"
sys.path += [str(BENCH), str(BENCH.parent / "scripts")]

import page  # noqa: E402
import report  # noqa: E402
import sections  # noqa: E402
import sweep_layers  # noqa: E402
import targets  # noqa: E402
import workloads  # noqa: E402


def timed(*turns, **fields):
    return Measurement(**{"agrees": True} | fields, turns=list(turns), seconds=sorted(turns)[len(turns) // 2])


def steady(seconds, **fields):
    return timed(*[seconds] * 5, **fields)


@pytest.mark.skip_sanitized
def test_a_run_measures_everything(tmp_path):
    choices = ["--sections", "main", "starts", "--workloads", "policy_mlp", "--peers", "onnxruntime", "--rounds", "2"]
    folders = ["--output", tmp_path, "--peer-cache", tmp_path / "cache"]
    command = [sys.executable, BENCH / "run.py", *choices, "--threads", "1", *folders]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stdout + finished.stderr

    loaded = report.Report.load(tmp_path / "results.json")
    (result,) = loaded.results["main"]
    assert set(result.engines) == {EAGER, records.ONNX_RUNTIME, BRUSHLESS, records.BRUSHLESS_FROZEN}
    assert all(measurement.agrees and measurement.seconds is not None for measurement in result.engines.values())
    ours = result.engines[BRUSHLESS]
    assert ours.facts["traces"] == 1 and len(ours.turns) == 2 and ours.tail_seconds > 0 and ours.cpu_seconds > 0
    started = loaded.results["starts"][0].engines[BRUSHLESS]
    assert started.cold.is_native and started.warm.is_native
    weights = 32 * 64 + 64 * 64 + 64 * 8
    assert (result.floor.flops, result.floor.bytes) == (2 * weights, 4 * (weights + 64 + 64 + 8 + 32 + 8))
    assert report.markdown(loaded) in finished.stdout
    assert "too noisy" in finished.stdout
    assert len(list(tmp_path.glob("cache/policy_mlp-*/onnxruntime/model.onnx"))) == 1


def test_the_work_of_a_quantized_layer_is_counted():
    layer, rows = brushless.quantize(torch.nn.Linear(64, 16, bias=False)), torch.randn(3, 64)
    flops, size = resources._count_work(types.SimpleNamespace(call=lambda: layer(rows)))
    assert (flops, size) == (2 * 3 * 64 * 16, 16 * 68 + 4 * 3 * (64 + 16))


# OpenVINO loads a library with RTLD_DEEPBIND on some machines, and AddressSanitizer then ends the process.
@pytest.mark.skip_sanitized
@pytest.mark.parametrize("name", records.RUNTIMES)
def test_a_runtime_agrees_and_exports_once(name, tmp_path, monkeypatch):
    if importlib.util.find_spec(name) is None:
        pytest.skip(f"{name} is not installed")
    arguments = (torch.randn(3, 4), torch.randn(2), torch.randn(4, 5))
    program = Program(lambda left, unused, right: (left @ right).tanh(), arguments)
    with torch.no_grad():
        runtimes.RUNTIMES[name](program, tmp_path / name)
        monkeypatch.delattr(runtimes.RUNTIMES[name], "export")
        engine = runtimes.RUNTIMES[name](program, tmp_path / name)
        engine.check_fairness()
        assert agreement.compare(list(agreement.tensors_in(engine.call())), [program.target(*program.arguments)])[1]
    assert sys.modules.get("openvino_telemetry") is None


def test_the_tail_is_of_single_calls(monkeypatch):
    now, durations = 0, itertools.cycle([1e-4] * 49 + [1e-3])

    def call():
        nonlocal now
        now += next(durations)

    clock = types.SimpleNamespace(perf_counter=lambda: now, process_time=lambda: 2 * now, sleep=lambda seconds: None)
    monkeypatch.setattr(timing, "time", clock)
    monkeypatch.setattr(timing, "gc", types.SimpleNamespace(collect=int, freeze=int))
    found = Measurement()
    timing.race({EAGER: engines.Engine(Program(call, ()))}, {EAGER: found}, rounds=9, seconds=1)
    assert (found.seconds, found.cpu_seconds) == pytest.approx((1.18e-4, 2.36e-4), rel=0.05)
    assert (found.tail_seconds, found.spin_seconds, len(found.turns)) == (pytest.approx(1e-3), 0, 9)


@pytest.mark.parametrize(
    ("theirs", "ours", "text"),
    [
        ([2, 4, 6, 8, 10], [1, 2, 3, 4, 5], "2.00× ±0%"),
        ([2, 2, 2, 2], [1] * 4, "too noisy"),
        ([0.8, 0.8, 0.9, 0.98, 0.98], [1] * 5, "0.90× ±10%"),
        ([0.98, 1, 1.01, 1.02, 1.02], [1] * 5, "tie ±2%"),
        ([0.9, 1, 1.1, 1.1, 1.2], [1] * 5, "too noisy"),
        ([1.5, 2, 2, 2, 9], [1] * 5, "too noisy"),
        ([0.1, 2, 2, 2, 2, 2, 2, 9], [1] * 8, "2.00× ±0%"),
    ],
)
def test_a_ratio_is_printed_only_if_its_noise_can_carry_it(theirs, ours, text):
    assert str(ratios.of_turns(theirs, ours)) == text


def test_wrong_and_failing_engines_are_reported(monkeypatch):
    def wrong(program):
        return engines.Engine(Program(lambda values: values + 1.01, program.arguments))

    def failing(program):
        raise ValueError("no such operator")

    monkeypatch.setitem(engines.ENGINES, "wrong", wrong)
    monkeypatch.setitem(engines.ENGINES, "failing", failing)
    workload = Workload("add_one", f"{sections.WORKLOADS_FILE}:add_one", torch.get_num_threads())
    result = worker.measure(
        Job(workload, ["wrong", "failing", EAGER], rounds=0, seconds=0, exports=""), import_seconds=0
    )
    assert result.engines["wrong"].agrees is False
    assert result.engines["failing"].failure == "ValueError: no such operator"


@pytest.mark.parametrize(
    ("got", "expected", "agrees"),
    [
        ([1.00001, math.nan, math.inf], [1.0, math.nan, math.inf], True),
        ([1.001, math.inf], [1.0, math.inf], False),
        ([math.nan, 1.0], [1.0, 1.0], False),
        ([1.0, 1.0], [math.inf, 1.0], False),
        ([1e-9], [0.0], False),
        ([100001], [100000], False),
        ([True], [True], True),
        ([1.0], [[1.0]], False),
        ([], [], True),
    ],
)
def test_agreement(got, expected, agrees):
    assert agreement.compare([torch.tensor(got)], [torch.tensor(expected)])[1] is agrees


def test_peak_memory_counts_the_arena():
    program = Program(lambda left, right: (left @ right) @ right.T, (torch.randn(2048, 8), torch.randn(8, 256)))
    product, result = 4 * 2048 * 256, 4 * 2048 * 8
    assert resources.peak_tensor_bytes(engines.Engine(program)) == product + result
    compiled = engines.Brushless(program)
    compiled.call()
    assert resources.peak_tensor_bytes(compiled) > result


@pytest.mark.parametrize(
    ("ours", "peer", "verdicts"),
    [
        (steady(1, cold=Start(1, 0, True)), steady(2, cold=Start(40, 0)), [True, True]),
        (steady(1, cold=Start(1, 0, True)), steady(1.9, cold=Start(39, 0)), [False, False]),
        (steady(1, cold=Start(1, 0, False)), steady(9, cold=Start(99, 0)), [True, False]),
        (steady(1, agrees=False), steady(9), [False]),
        (steady(1), steady(1, agrees=False), [False]),
        (steady(1), Measurement(failure="scalar code"), [False]),
        (timed(0.1, 1, 1, 1, 3), steady(4), [False]),
    ],
)
def test_targets_pass_only_on_sound_figures(ours, peer, verdicts):
    result = Result(Workload("minilm", "", 2), {EAGER: steady(5), TORCH_COMPILE: peer, BRUSHLESS: ours})
    judged = report.Report("", {}, {"main": [result], "starts": [result]}).verdicts()
    assert [verdict.passes for verdict in judged if "memory" not in verdict.name] == verdicts


@pytest.mark.parametrize(
    ("openvino", "misses"),
    [(steady(1.3), 0), (steady(1.2), 1), (steady(1.1), 2), (steady(1.04), 18), (Measurement(failure="absent"), 18)],
)
def test_models_are_judged_against_the_faster_runtime(openvino, misses):
    ours = {BRUSHLESS: steady(1), records.BRUSHLESS_FROZEN: steady(1)}
    measured = ours | {records.ONNX_RUNTIME: steady(2), records.OPENVINO: openvino}
    results = [Result(Workload(name, "", 2), measured) for name in sections.MODELS]
    judged = targets.judge(report.Report("", {}, {"models": results}), "models")
    assert (len(judged), sum(not verdict.passes for verdict in judged)) == (18, misses)


def whole_report(cpu):
    def result_of(workload):
        fields = {"peak_bytes": 1, "facts": {"code_bytes": 1}, "cold": Start(1, 0, True), "warm": Start(1, 0, True)}
        return Result(workload, {name: steady(1, **fields) for name in records.ENGINES}, records.Floor(1, 1, 1, 1))

    results = {
        name: list(
            map(
                result_of, sections.workloads_of(section, [*vars(workloads), *sections.REQUESTS, *sections.DECODERS], 2)
            )
        )
        for name, section in sections.SECTIONS.items()
    }
    machine = dict.fromkeys(("threads", "target", "date", "torch", "llama-cpp-python", *records.RUNTIMES), "2") | {
        "CPU": cpu
    }
    return report.Report("", machine, results, {"jit_ns": 2, "closure_ns": 1})


def test_every_section_is_reported_and_judged():
    whole = whole_report("")
    for name, section in sections.SECTIONS.items():
        assert len(whole.results[name]) == section.size
        assert section.title in report.markdown(whole)
        assert targets.judge(whole, name)
    assert all(verdict.measured is not None for verdict in whole.verdicts())


def test_publishing_replaces_only_the_sections_that_ran_in_full(tmp_path):
    written = pathlib.Path(shutil.copy(BENCH.parent / "docs/performance.md", tmp_path))
    assert page.publish(whole_report("Older CPU"), tmp_path) == list(sections.SECTIONS)
    later = whole_report("Newer CPU")
    later.c_call, later.results = None, {name: later.results[name] for name in ("models", "main", "starts")}
    later.results["main"].pop()
    del later.results["starts"][0].engines[TORCH_COMPILE]
    assert page.publish(later, tmp_path) == ["models"]
    text = written.read_text()
    assert (text.count("Newer CPU"), text.count("Older CPU")) == (1, len(sections.SECTIONS) - 1)
    assert "## Method" in text and "Newer CPU" in (tmp_path / "performance.svg").read_text()


def test_the_chart_names_the_peers_that_ran():
    measured = {EAGER: steady(3), records.OPENVINO: steady(2), TORCH_COMPILE: Measurement(failure="no compiler")}
    picture = chart.draw([Result(Workload("model", "", 1), measured | {BRUSHLESS: steady(1)})], "")
    assert "the fastest of eager, openvino" in picture and "2.00×" in picture and TORCH_COMPILE not in picture


@pytest.mark.parametrize("seed", range(10))
def test_a_swept_layer_is_native_and_agrees(seed):
    with torch.no_grad():
        eager, compiled = sweep_layers.prepare(sweep_layers.seeded_layer(seed))
        assert agreement.compare([compiled()], [eager()])[1]


@pytest.mark.parametrize(("seconds", "status"), [(1.1, 0), (1.12, 1)])
def test_the_sweep_fails_on_a_slow_layer(seconds, status, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["sweep_layers.py", "--count", "0", "-k", "linear 2x.*symbolic"])
    monkeypatch.setattr(sweep_layers, "best_times", lambda calls, clock: (1, seconds))
    with torch.no_grad():
        assert sweep_layers.main() == status


def test_markup_in_a_name_stays_text_in_the_chart():
    result = Result(Workload("<b>&'\"", "", 1), {BRUSHLESS: Measurement(seconds=1)})
    assert "<b>&'\"" in "".join(ElementTree.fromstring(chart.draw([result], "")).itertext())

"""The benchmark harness: what it reports and how it judges, but never how long anything took."""

import math
import pathlib
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import torch
from brushless._bench import agreement, chart, engines, records, resources, worker
from brushless._bench.records import BRUSHLESS, EAGER, TORCH_COMPILE, Measurement, Result, Start, Workload
from brushless._spec import Program

BENCH = pathlib.Path(__file__).parents[3] / "bench"
sys.path.append(str(BENCH))

import report  # noqa: E402
import run  # noqa: E402
import sections  # noqa: E402
import targets  # noqa: E402
import workloads  # noqa: E402


def test_a_run_measures_everything_and_publishes_it(tmp_path):
    choices = ["--sections", "main", "--workloads", "policy_mlp", "--peers", "onnxruntime", "--rounds", "2"]
    command = [sys.executable, BENCH / "run.py", *choices, "--threads", "1", "--output", tmp_path]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stdout + finished.stderr

    loaded = report.Report.load(tmp_path / "results.json")
    (result,) = loaded.results["main"]
    assert set(result.engines) == {EAGER, records.ONNX_RUNTIME, BRUSHLESS, records.BRUSHLESS_FROZEN}
    assert all(measurement.agrees and measurement.seconds is not None for measurement in result.engines.values())
    ours = result.engines[BRUSHLESS]
    assert ours.cold.is_native and ours.warm.is_native and ours.facts["traces"] == 1
    weights = 32 * 64 + 64 * 64 + 64 * 8
    assert (result.floor.flops, result.floor.bytes) == (2 * weights, 4 * (weights + 64 + 64 + 8 + 32 + 8))
    assert report.markdown(loaded) in finished.stdout

    page = tmp_path / "performance.md"
    page.write_text(f"The method.\n{run.FIGURES_MARK}\nStale figures.")
    run.publish(loaded, tmp_path)
    assert page.read_text().startswith("The method.") and page.read_text().endswith(report.markdown(loaded))
    assert "Stale" not in page.read_text()
    assert "policy_mlp" in "".join(ElementTree.parse(tmp_path / "performance.svg").getroot().itertext())


def test_wrong_and_failing_engines_are_reported(monkeypatch):
    def wrong(program):
        return engines.Engine(Program(lambda values: values + 1.01, program.arguments))

    def failing(program):
        raise ValueError("no such operator")

    monkeypatch.setitem(engines.ENGINES, "wrong", wrong)
    monkeypatch.setitem(engines.ENGINES, "failing", failing)
    workload = Workload("add_one", f"{sections.WORKLOADS_FILE}:add_one", torch.get_num_threads())
    result = worker.measure(workload, ["wrong", "failing", EAGER], rounds=0, import_seconds=0)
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
        (Measurement(seconds=1, cold=Start(1, 0, True)), Measurement(seconds=2, cold=Start(20, 0)), [True, True]),
        (Measurement(seconds=1, cold=Start(1, 0, True)), Measurement(seconds=1.9, cold=Start(19, 0)), [False, False]),
        (Measurement(seconds=1, cold=Start(1, 0, False)), Measurement(seconds=9, cold=Start(99, 0)), [True, False]),
        (Measurement(seconds=1, agrees=False), Measurement(seconds=9), [False]),
        (Measurement(seconds=1), Measurement(seconds=1, agrees=False), [False]),
        (Measurement(seconds=1), Measurement(failure="scalar code"), [False]),
    ],
)
def test_targets_pass_only_on_sound_figures(ours, peer, verdicts):
    result = Result(Workload("minilm", "", 2), {EAGER: Measurement(seconds=5), TORCH_COMPILE: peer, BRUSHLESS: ours})
    judged = targets.judge(report.Report("", {}, {"main": [result]}))
    assert [verdict.passes for verdict in judged if "memory" not in verdict.name] == verdicts


def test_every_section_is_reported_and_judged():
    def result_of(workload):
        measured = {"agrees": True, "seconds": 1, "peak_bytes": 1, "facts": {"code_bytes": 1}}
        starts = {"cold": Start(1, 0, True), "warm": Start(1, 0, True)}
        return Result(workload, {name: Measurement(**measured, **starts) for name in engines.ENGINES})

    results = {
        name: list(map(result_of, sections.workloads_of(section, vars(workloads), 2)))
        for name, section in sections.SECTIONS.items()
    }
    whole = report.Report("", {"threads": "2"}, results, {"jit_ns": 2, "closure_ns": 1})
    for name, section in sections.SECTIONS.items():
        assert len(results[name]) == len(section.workloads) * len(section.variants)
        assert name == "main" or section.title in report.markdown(whole)
    assert all(verdict.measured is not None for verdict in targets.judge(whole))


def test_markup_in_a_name_stays_text_in_the_chart():
    result = Result(Workload("<b>&'\"", "", 1), {BRUSHLESS: Measurement(seconds=1)})
    assert "<b>&'\"" in "".join(ElementTree.fromstring(chart.draw([result], "")).itertext())

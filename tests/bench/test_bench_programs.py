"""Every workload and the demo, at a size that takes seconds."""

import importlib
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from metalheap._bench import results, stress
from metalheap._bench.trial import Trial
from support import ROOT
from torch_forks import run_after_torch


def run_module(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", *map(str, arguments)],
        cwd=ROOT,
        env={**os.environ, "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def reports(capsys):
    def run(workload):
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # Several wait for each other on a busy machine.
        trial = Trial("cpu", scale=0.01)
        try:
            workload(trial)
        finally:
            torch.set_num_threads(threads)
        trial.report_totals("a")
        lines = capsys.readouterr().out.splitlines()
        return [json.loads(line.removeprefix("measured ")) for line in lines if line]

    return run


@pytest.mark.parametrize(
    "name", ["fixed_size", "random_sizes", "growing_sizes", "many_threads", "cross_thread_free"]
)
def test_a_stress_workload_repeats_its_result(name, reports):
    (first,), (second,) = reports(getattr(stress, name)), reports(getattr(stress, name))
    assert first["digest"] is not None
    assert first["digest"] == second["digest"]


def test_empty_reports_each_size(reports):
    assert [report["per_call"] for report in reports(stress.empty)] == [True] * 5


def test_the_digest_tells_single_bits_apart(reports):
    def returning(value):
        def workload(trial):
            with trial.timed():
                trial.add_result(torch.tensor([value]))

        return reports(workload)[0]["digest"]

    assert returning(0.0) == returning(0.0) != returning(-0.0)


@pytest.mark.parametrize("name", ["bert", "resnet", "llama"])
def test_a_model_is_timed_and_hashed(name, reports, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    model = importlib.import_module(f"benchmarks.models.{name}")
    monkeypatch.setattr(model, "BATCH", 2)
    (report,) = reports(model.run)
    assert report["seconds"] > 0
    assert report["digest"] is not None


def test_the_models_command_compares_metalheap_with_stock(tmp_path):
    options = "--workloads elementwise --peers stock,metalheap --repeats 1 --scale 0.1 --device cpu"
    text = run_module(
        "benchmarks.models", *options.split(), "--rest", 0, "--output", tmp_path / "out.json"
    )
    assert "Every result is identical to stock's" in text


def test_the_c_benchmark_covers_every_size_in_every_condition(tmp_path):
    options = ["--peers", "stock,metalheap", "--repeats", 1, "--scale", 0.01]
    run_module("benchmarks.c_abi", *options, "--output", tmp_path / "out.json")
    measured = results.load(tmp_path / "out.json")
    cases = measured.cases(per_call=True)
    assert (len(cases), cases[0], cases[13]) == (21, "64 B", "1 GiB, a million live")
    assert all(measured.ratio(case, "stock", "metalheap", "seconds") for case in cases)


def test_the_slow_path_is_timed_at_both_sizes_on_every_device(tmp_path):
    options = ["--repeats", 1, "--scale", 0.02, "--output", tmp_path / "out.json"]
    assert "ten times as many" in run_module("benchmarks.slow_path", *options)
    rows = results.load(tmp_path / "out.json").part("scaling")
    assert set(rows) == {
        f"{workload}, {device}, N = 40"
        for workload in ("growth-among-holes", "frees-above-the-limit")
        for device in ("host", "metal", "cuda")
    }
    assert all(len(row["metalheap"][0].steps) == 2 for row in rows.values())


def test_planning_replays_about_what_does_not_fit():
    cells = run_module("benchmarks.planning", "--operators", 1000).splitlines()[-1].split("|")
    assert 500 <= int(cells[2]) <= 600


def test_replay_speed_has_a_row_for_each_command():
    text = run_module("benchmarks.replay_speed", "--events", 3000)
    assert text.count(" 3,000 |") >= 4


@pytest.mark.skipif(sys.platform != "linux", reason="act two needs Linux's RLIMIT_DATA")
def test_the_demo_plays_both_acts_without_a_hub(tmp_path):
    program = """
        import runpy
        from metalheap._bench import runner

        def shallow(name, function, *arguments, usual=runner.python_workload, **options):
            return usual(name, "bench.shallow_bert:run", *arguments, workload=function, **options)

        runner.python_workload = shallow
        runpy.run_module("benchmarks.demo", run_name="__main__")
    """
    variables = {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    text = run_after_torch(program, "--steps", 1, "--batch", 1, env=variables).stdout
    assert "uses random weights" in text
    assert "stock died" in text
    assert text.count("Every step's loss is stock's") == 2


@pytest.mark.parametrize(("loss", "passes"), [(0.501, True), (0.6, False), (float("nan"), False)])
def test_on_mps_the_demo_asks_only_for_a_close_loss(loss, passes):
    demo = importlib.import_module("benchmarks.demo.__main__")
    stock = SimpleNamespace(digest="one", notes={"loss": 0.5})
    ours = SimpleNamespace(digest="another", notes={"loss": loss})
    assert demo.has_close_losses(ours, stock) == passes

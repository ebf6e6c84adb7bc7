"""The CUDA benchmark's whole method, with real processes and a mock of torch."""

import itertools
import json
import os
import sys
from pathlib import Path

import pytest

from benchmarks.cuda import job, parts
from benchmarks.cuda.__main__ import main
from metalheap._bench import results
from metalheap._bench.process import WorkloadFailedError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it pins cores as Linux does")

PEERS = ["metalheap", "default", "expandable", "cudaMallocAsync"]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Returns the exit status, the saved results, and the mock's log."""
    log, saved = tmp_path / "log", tmp_path / "out.json"
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.setattr(job, "PROGRAM", "mock_gpu")
    for name in ("PYTHONHASHSEED", "TRANSFORMERS_VERBOSITY"):
        monkeypatch.setenv(name, "")  # So that it is put back.
    monkeypatch.setenv("MOCK_GPU_LOG", str(log))

    def run_command(options):
        status = main([*options.split(), "--output", str(saved)])
        return status, results.load(saved), list(map(json.loads, log.read_text().splitlines()))

    return run_command


def test_allocators_take_turns_at_each_step_on_the_same_cores(run):
    status, saved, log = run("--only speed --timed lstm empty --repeats 2 --steps 3")
    assert status == 0
    assert [(m.case, m.peer, len(m.steps)) for m in saved.measurements] == 2 * [
        (case, peer, 3) for case in ("lstm", "empty") for peer in PEERS
    ]
    steps = [process for event, _, process, *_ in log if event == "step"]
    turns = [steps[first : first + 4] for first in range(0, len(steps), 4)]
    assert len(turns) == 2 * 2 * (parts.WARM_UP + 3)
    assert all(len(set(turn)) == 4 for turn in turns)
    assert len(set(steps)) == 16
    assert all(cores == sorted(os.sched_getaffinity(0))[-4:] for *_, cores in log)
    assert {settings["idle_seconds"] for *_, settings, _ in log if settings} == {12}


def test_memory_is_measured_alone_and_then_under_a_tight_limit(run):
    status, saved, log = run("--only memory --sized vit")
    assert status == 0
    sizes = [runs[0].notes for runs in saved.part("memory")["vit"].values()]
    assert [round(each["driver"] / each["live"], 2) for each in sizes] == [1.01, 1.5, 1.02, 1.25]
    outcomes = [runs[0].outcome for runs in saved.part("tight")["vit"].values()]
    assert outcomes == ["finishes", "out of memory", "finishes", "exceeds it (1.250)"]
    spells = [len(list(spell)) for _, spell in itertools.groupby(entry[2] for entry in log)]
    assert spells[:4] == [1 + parts.MEMORY_STEPS] * 4
    assert [settings for *_, settings, _ in log if settings][-1] == {
        "memory_limit": int(1.03 * sizes[0]["live"]),
        "permit_exceeding_system_ram": False,
    }


def test_jobs_share_the_card_only_while_it_has_room():
    jobs = [type("Job", (), {"workload": name}) for name in "aaabbc"]
    limits = {"a": 20 << 30, "b": 2 << 30, "c": 70 << 30}
    batches = parts._batches(jobs, limits, free=78 << 30)
    assert ["".join(each.workload for each in batch) for batch in batches] == ["aa", "abb", "c"]


def test_paging_gets_three_quarters_of_what_it_needed(run, capsys):
    status, saved, log = run("--only paging")
    unlimited, limited = saved.part("paging")["bert_full"]["metalheap"]
    assert (status, len(limited.steps)) == (0, 2 * parts.WARM_UP)
    limits = [settings["memory_limit"] for event, _, _, settings, _ in log if event == "build"]
    assert limits == [None, unlimited.notes["live"] * 3 // 4]
    assert "91,136 MiB on a card of 81,920" in capsys.readouterr().out


def test_a_crash_costs_only_its_own_cells(run, monkeypatch, capsys):
    monkeypatch.setenv("MOCK_GPU_CRASH", "vit")
    options = "--only speed memory --timed vit --sized vit --repeats 1 --steps 2"
    status, saved, _ = run(f"{options} --peers expandable,metalheap,cudamallocasync")
    assert status == 1
    assert [(f.peer, f.reason) for f in saved.failures] == [("expandable", "Aborted.")] * 3
    for part in ("speed", "memory", "tight"):
        assert list(saved.part(part)["vit"]) == ["metalheap", "cudaMallocAsync"]
    assert "±" in capsys.readouterr().out


def test_nothing_is_begun_when_metalheap_cannot_start(monkeypatch, run):
    monkeypatch.setattr(job, "PROGRAM", "no_such_module")
    with pytest.raises(WorkloadFailedError, match="metalheap cannot run: ModuleNotFoundError"):
        run("")

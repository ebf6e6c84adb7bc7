"""The harness, driving real processes."""

import json
import shutil
import signal
import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest

import metalheap
from metalheap._bench import results, runner, suite
from metalheap._bench.peers import PEERS, Peer
from metalheap._bench.process import Process, WorkloadFailedError, ready
from metalheap._bench.runner import Workload
from metalheap._cli import main
from metalheap._torch.compiler import PACKAGE
from support import MIB

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="peers are preloaded on Linux only")


def program(source, modules=()):
    report = "def report(**f): print('measured', json.dumps({'case': 'a', 'seconds': 1, **f}))"
    text = f"import json, os\n{report}\n{source}\nprint('answer null')"
    command = [sys.executable, "-c", text]
    return Workload("a", lambda each: each.ask("os:execvp", file=command[0], args=command), modules)


def measure(workload, peer):
    with ready([Process(PEERS[peer], workload.modules)]) as (process,):
        return runner.measure(workload, process)


@pytest.fixture
def other_build(tmp_path):
    """An installed metalheap that lists the libraries it ran on, and whose harness is broken."""
    package = tmp_path / "other" / "metalheap"
    for source in {Path(metalheap.__file__).parent, PACKAGE}:
        shutil.copytree(source, package, dirs_exist_ok=True)
    for file in (package / "_bench").glob("*.py"):
        file.write_text("raise ImportError('the wrong harness')")
    with (package / "__init__.py").open("a") as file:
        file.write(
            "def stats(device):\n"
            f"    open({str(tmp_path / 'maps')!r}, 'a').write(open('/proc/self/maps').read())\n"
            "    return __getattr__('stats')(device)\n"
        )
    return package.parent


def test_peers_take_turns_on_each_workload():
    order = [f"{workload}{peer}" for workload, peer in runner.schedule("ab", "12", repeats=2)]
    assert " ".join(order) == "a1 a2 b1 b2 a2 a1 b2 b1"


@pytest.mark.parametrize("count", range(2, 8))
def test_each_peer_has_every_place_and_follows_every_other_equally_often(count):
    order = [peer for _, peer in runner.schedule("a", range(count), repeats=2 * count)]
    rounds = [order[start : start + count] for start in range(0, len(order), count)]
    places = Counter(place for each in rounds for place in enumerate(each))
    pairs = Counter(pair for each in rounds for pair in pairwise(each))
    assert list(places.values()) == [2] * count**2
    assert list(pairs.values()) == [2] * count * (count - 1)


def test_stock_is_stock_whatever_the_shell_has_set(monkeypatch):
    variables = {"LD_PRELOAD", "METALHEAP", "MALLOC_CONF", "THP_MEM_ALLOC_ENABLE"}
    for name in variables:
        monkeypatch.setenv(name, "1")
    assert not variables & set(PEERS["stock"].environment())


@pytest.mark.parametrize("name", ["tcmalloc", "jemalloc", "mimalloc"])
def test_a_preloaded_peer_is_really_loaded(name):
    if why := PEERS[name].why_missing("cpu"):
        pytest.skip(why)
    workload = program(f"report(digest=str('lib{name}' in open('/proc/self/maps').read()))")
    assert [measure(workload, peer)[0].digest for peer in (name, "stock")] == ["True", "False"]


@linux_only
def test_a_peer_is_found_through_the_library_path(tmp_path, monkeypatch):
    peer = Peer("carried", library="carried")
    assert "was not found" in peer.why_missing("cpu")
    (tmp_path / "libcarried.so.4").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", f":{tmp_path / 'absent'}:{tmp_path}")
    assert peer.why_missing("cpu") is None
    assert peer.environment()["LD_PRELOAD"] == str(tmp_path / "libcarried.so.4")


@linux_only
def test_the_baseline_runs_its_own_library_under_this_harness(other_build, tmp_path):
    options = "bench --workloads growing-sizes --peers metalheap --repeats 1 --scale 0.02 --rest 0"
    output = tmp_path / "out.json"
    assert main([*options.split(), "--baseline", str(other_build), "--output", str(output)]) == 0
    assert [m.peer for m in results.load(output).measurements] == ["metalheap", "baseline"]
    mapped = {line.split()[-1] for line in (tmp_path / "maps").read_text().splitlines()}
    libraries = {path for path in mapped if path.endswith("libmetalheap.so")}
    assert libraries == {str(other_build / "metalheap" / "libmetalheap.so")}


def test_a_rest_follows_only_a_run_that_touched_memory(monkeypatch):
    rests = []
    monkeypatch.setattr(runner, "time", SimpleNamespace(monotonic=lambda: 10, sleep=rests.append))
    workloads = [program("report()"), program("report(peak_bytes=1)"), program("report()")]
    list(runner.run_all(workloads, [PEERS["stock"]], 1, rest=3))
    assert rests == [0, 0, 3]


def test_no_process_imports_while_another_runs(tmp_path, monkeypatch):
    log = f"open({str(tmp_path / 'log')!r}, 'a').write"
    (tmp_path / "slow.py").write_text(f"import time; time.sleep(0.3); {log}('imported ')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    monkeypatch.setattr("metalheap._bench.machine.ram", lambda: 1 << 40)
    source = f"{log}('ran '); report()"
    list(runner.run_all([program(source), program(source, ["slow"])], [PEERS["stock"]], 2))
    assert (tmp_path / "log").read_text() == "imported ran ran " * 2


@linux_only
def test_a_preload_that_fails_is_not_measured(monkeypatch):
    monkeypatch.setitem(PEERS, "absent", Peer("absent", library="no-such-allocator"))
    with pytest.raises(WorkloadFailedError, match="cannot be preloaded"):
        measure(program("report()"), "absent")


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("report(); raise KeyError('why')", "KeyError: 'why'"),
        ("os.kill(os.getpid(), 9)", "Killed"),
        ("pass", "measured nothing"),
    ],
)
def test_a_failure_is_recorded_and_the_rest_still_runs(source, reason):
    measured = results.Results({"Run": ""}, ["stock"])
    findings = runner.run_all([program(source), program("report()")], [PEERS["stock"]], 1)
    assert suite.collect(findings, measured, output=None, plot=None) == 1
    assert len(measured.measurements) == 1
    (failure,) = measured.failures
    assert reason in failure.reason


def test_memory_and_faults_come_from_the_kernel(tmp_path, monkeypatch):
    (tmp_path / "outside_torch.py").write_text(
        "def run(trial, size):\n    with trial.timed():\n        b'x' * size\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    workload = runner.python_workload("a", "outside_torch:run", "cpu", 1, size=200 * MIB)
    (measurement,) = measure(workload, "stock")
    assert 190 * MIB < measurement.peak_bytes < 220 * MIB
    assert measurement.page_faults >= 100


def test_the_command_measures_saves_plots_and_names_a_missing_peer(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(PEERS, "tcmalloc", Peer("tcmalloc", library="no-such-allocator" * 2))
    options = "--workloads random-sizes --peers stock,tcmalloc,metalheap --repeats 1 --scale 0.02"
    assert main(["bench", *options.split(), "--rest", "0"]) == 0
    output = capsys.readouterr()
    assert "[2/2] random-sizes on metalheap" in output.err
    assert output.err.startswith("Leaving out tcmalloc")
    assert max(map(len, output.err.partition("[1/2]")[0].splitlines())) <= 100
    assert "tcmalloc is missing" in output.out
    assert "identical to stock's" in output.out
    assert json.loads((tmp_path / "metalheap-bench.json").read_text())["version"] == 1
    assert (tmp_path / "metalheap-bench.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_run_that_is_cut_off_keeps_what_it_measured(tmp_path, monkeypatch, number):
    output, on_disk = tmp_path / "out.json", []

    def run_all(*arguments):
        yield [results.Measurement("a", "stock", 1.0)]
        on_disk.append(results.load(output))
        signal.raise_signal(number)

    monkeypatch.setattr(runner, "run_all", run_all)
    with pytest.raises(SystemExit, match=str(128 + number)):
        sys.exit(main(["bench", "--output", str(output)]))
    for saved in (*on_disk, results.load(output)):
        assert [m.peer for m in saved.measurements] == ["stock"]
        assert saved.setup["Run"].endswith("interrupted")


@pytest.mark.parametrize(
    "options",
    [
        "--peers glibc",
        "--workloads none",
        "--repeats 0",
        "--scale nan",
        "--plot plot.doc",
        "--baseline nowhere",
    ],
)
def test_a_bad_option_is_refused_by_name(options, capsys):
    with pytest.raises(SystemExit):
        main(["bench", *options.split()])
    assert options.split()[1] in capsys.readouterr().err.splitlines()[-1]


def test_a_missing_output_folder_is_found_before_anything_runs(tmp_path, capsys):
    assert main(["bench", "--output", str(tmp_path / "absent" / "out.json")]) == 1
    message = capsys.readouterr().err
    assert "folder is missing" in message
    assert "[1/" not in message

"""`metalheap run` and METALHEAP=1: unchanged programs, and their child processes."""

import importlib.util
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from metalheap._traces.formats import open_trace
from metalheap._traces.replay import Setup, replay_all
from support import MIB, run_python

PROGRAMS = Path(__file__).with_name("programs")
RUN = [sys.executable, "-m", "metalheap", "run", "--device", "cpu"]


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments, launcher=RUN, status=0):
    result = subprocess.run([*launcher, *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result


@pytest.mark.parametrize("program", [["echo.py"], ["-m", "echo"], ["--", "echo.py"]])
def test_the_program_sees_what_python_would_show_it(program):
    Path("echo.py").write_text(
        "import sys; print(__name__, __file__, sys.argv, sys.path[0]); sys.exit(7)"
    )
    arguments = [*program, "--device", "x y", "--", "-m", "--help", "--rec", ""]
    plain = run(*arguments, launcher=[sys.executable], status=7)
    assert run(*arguments, status=7).stdout == plain.stdout != ""


def test_a_command_gets_the_settings_and_another_python_is_pointed_out(tmp_path):
    result = run("--policy", "mps", "sh", "-c", "echo $METALHEAP $METALHEAP_POLICY")
    assert (result.stdout, result.stderr) == ("1 mps\n", "")
    run("sh", "-c", "kill -PIPE $$", status=-signal.SIGPIPE)
    Path("python3").symlink_to(sys.executable)
    Path("launch").write_text(f"#!{tmp_path}/python3\nprint('launched')")
    Path("launch").chmod(0o700)
    result = run("./launch")
    assert result.stdout == "launched\n"
    assert f"uses the Python in {tmp_path}," in result.stderr


def test_a_signal_reaches_the_program():
    Path("wait.py").write_text("import time; print('ready', flush=True); time.sleep(60)")
    with subprocess.Popen([*RUN, "wait.py"], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        process.terminate()
    assert process.returncode == -signal.SIGTERM


def test_a_failing_program_still_gets_its_summary_and_trace():
    Path("grow.py").write_text(
        "import torch\nkept = [torch.empty(10 * 2**20, dtype=torch.uint8) for _ in range(9)]"
    )
    options = "--memory-limit", "32MiB", "--no-paging", "--record", "run.csv.gz"
    result = run(*options, "grow.py", status=1)
    assert "torch.OutOfMemoryError" in result.stderr
    assert "metalheap: cpu: tensors peaked at 30 MiB, in 3" in result.stderr
    trace = open_trace(Path("run.csv.gz"))
    assert replay_all(trace, Setup()).peak_live == pytest.approx(30 * MIB, abs=4096)
    assert trace.notes == []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux adopts mapped files")
@pytest.mark.parametrize("options", [[], ["--no-foresight"]])
def test_the_summary_says_what_foresight_did(options):
    Path("tune.py").write_text(
        "import torch\ntorch.save(torch.ones(1 << 24), 'w')\ntorch.load('w', mmap=True).mul_(2)"
    )
    result = run("--memory-limit", "32MiB", "--spill-dir", "/var/tmp", *options, "tune.py")
    said = re.search(r"paged 6\d.* MiB of mapped files", result.stderr)
    assert bool(said) == (not options)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name a script"),
        (["no-such-program"], "no such script or command"),
        (["--memory-limit", "plenty", "a.py"], "must look like 6GiB"),
        (["--device", "tpu", "a.py"], "the device must be"),
        (["--record", "absent/t.csv", "a.py"], "absent/t.csv"),
        (["--spill-dir", "a.py", "a.py"], "a.py"),
    ],
)
def test_bad_options_stop_it_in_one_line(arguments, cause):
    Path("a.py").write_text("import torch; print('ran')")
    result = run(*arguments, status=1)
    assert result.stdout == ""
    assert re.fullmatch(rf"metalheap( run)?: .*{cause}.*\n", result.stderr)


def test_it_says_when_torch_would_not_load_it(monkeypatch):
    monkeypatch.setenv("TORCH_DEVICE_BACKEND_AUTOLOAD", "0")
    assert "TORCH_DEVICE_BACKEND_AUTOLOAD" in run("a.py", status=1).stderr


def test_without_the_variable_torch_loads_only_the_entry_point():
    program = "import sys, torch; print(*sorted(m for m in sys.modules if 'metalheap' in m))"
    loaded = [name for name in run_python(program).stdout.split() if name.startswith("metalheap")]
    assert loaded == ["metalheap", "metalheap._autoload"]


def test_the_variable_installs_quietly_even_under_an_install_call():
    program = """
        import metalheap
        metalheap.install("cpu", poison=True)
        import torch
        assert torch.empty(9).isnan().all()
        assert metalheap.stats().limit == 96 * 2**20
    """
    environment = {"METALHEAP": "1", "METALHEAP_MEMORY_LIMIT": "96MiB", "METALHEAP_DEVICE": "cpu"}
    assert run_python(program, env=environment).stderr == ""


def test_spawned_workers_use_it_and_stay_quiet(tmp_path):
    result = run("--record", "run.csv", PROGRAMS / "spawned_workers.py")
    assert result.stdout.split() == ["4000", "4000"]
    assert "metalheap[" not in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["run.csv"]


def test_two_ranks_train_alike_and_share_the_ram():
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"
    result = run("--record", "ddp.csv.gz", *torchrun, "--local-addr=127.0.0.1", PROGRAMS / "ddp.py")
    ranks = [json.loads(Path(f"rank{rank}.json").read_text()) for rank in range(2)]
    assert ranks[0]["weights"] == ranks[1]["weights"]
    for number, rank in enumerate(ranks):
        assert rank["weights"] == pytest.approx(rank["weights_in_one_process"], abs=1e-6)
        assert 0 < rank["limit"] <= rank["ram"] / 2
        assert f"metalheap[rank{number}]: cpu: tensors peaked" in result.stderr
        assert replay_all(open_trace(Path(f"ddp.rank{number}.csv.gz")), Setup()).requests > 100


def test_a_hugging_face_trainer_gives_the_same_losses():
    for library in ("transformers", "accelerate"):
        if importlib.util.find_spec(library) is None:
            pytest.skip(f"{library} is not installed")
    stock = run(PROGRAMS / "trainer.py", launcher=[sys.executable])
    ours = run(PROGRAMS / "trainer.py")
    losses = json.loads(ours.stdout.splitlines()[-1])
    assert losses == json.loads(stock.stdout.splitlines()[-1])
    assert len(set(losses)) == 6
    assert re.search(r"metalheap: cpu: .*\(\d+,\d{3} allocations", ours.stderr)
    assert "metalheap: " not in stock.stderr

"""Results under heavy paging are stock's, bit for bit, on a real GPU."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from support import MIB, run_python

if torch.cuda.device_count() == 0:
    pytest.skip("needs an NVIDIA GPU and a CUDA build of torch", allow_module_level=True)

SCRIPT = Path(__file__).with_name("foresight_programs.py")
LINES = SCRIPT.read_text().split("@program\ndef ")[1:]
NAMES = [text.partition("(")[0] for text in LINES]


@pytest.fixture(scope="module")
def outcomes():
    def run(limit):
        command = [sys.executable, SCRIPT, str(limit), *NAMES]
        done = subprocess.run(command, capture_output=True, text=True, timeout=240)
        lines = [line for line in done.stdout.splitlines() if line.startswith('["')]
        unreached = {name: {"error": done.stderr[-2000:]} for name in NAMES}
        return unreached | dict(map(json.loads, lines))

    with ThreadPoolExecutor() as pool:
        return list(pool.map(run, [0, 256 * MIB]))


@pytest.mark.parametrize("name", NAMES)
def test_results_are_stocks(outcomes, name):
    stock, paged = (each[name] for each in outcomes)
    assert "error" not in stock, stock["error"]
    assert "error" not in paged, paged["error"]
    assert paged["digest"] == stock["digest"]
    assert paged["fetched"] > 0


def test_saving_a_checkpoint_pins_nothing():
    program = """
        import io, torch, metalheap
        from metalheap._torch.cuda import moves

        metalheap.install("cuda", memory_limit="128MiB")
        weights = [torch.ones(1 << 22, device="cuda") for _ in range(16)]
        torch.save(weights, io.BytesIO())
        before = moves(0).reached_away
        assert sum(weight.sum() for weight in weights) == 1 << 26
        assert moves(0).reached_away == before
    """
    run_python(program)


@pytest.mark.parametrize("option, moves", [([], True), (["--no-foresight"], False)])
def test_run_says_what_moved(tmp_path, option, moves):
    script = tmp_path / "job.py"
    script.write_text(
        "import torch\n"
        "print(int(sum(x.sum() for x in [torch.ones(1 << 22).cuda() for _ in range(16)])))\n"
    )
    command = [
        sys.executable,
        "-m",
        "metalheap",
        "run",
        "--memory-limit",
        "128MiB",
        *option,
        script,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == f"{1 << 26}\n"
    assert ("foresight moved" in done.stderr) == moves
    assert ("foresight=False" in done.stderr) == moves

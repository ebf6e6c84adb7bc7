"""Under a tiny limit, training ends with stock's bits, and has had to recompute to get there."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).parent
DEVICE = "cuda" if torch.cuda.device_count() else "cpu"
ELSEWHERE = "on_cpu_" if DEVICE == "cuda" else "on_gpu_"
WAYS = ["recomputed", "checked"]
PROGRAMS = [
    f"{module}:{name}"
    for module in ("training", "hazards")
    for name in re.findall(r"^def ([a-z]\w+)", (HERE / f"{module}.py").read_text(), re.MULTILINE)
    if not name.startswith(ELSEWHERE)
]
PROGRAMS += [f"random_programs:program:{seed}" for seed in range(100 if DEVICE == "cuda" else 8)]


@pytest.fixture(scope="module")
def outcomes():
    def run(way):
        command = [sys.executable, HERE / "harness.py", DEVICE, way, *PROGRAMS]
        done = subprocess.run(command, capture_output=True, text=True, timeout=280)
        lines = [line for line in done.stdout.splitlines() if line.startswith('["')]
        unreached = {"error": f"exit {done.returncode}: {done.stderr[-2000:]}"}
        return dict.fromkeys(PROGRAMS, unreached) | dict(map(json.loads, lines))

    with ThreadPoolExecutor() as pool:
        return dict(zip(["stock", *WAYS], pool.map(run, ["stock", *WAYS]), strict=True))


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("way", WAYS)
def test_results_are_stocks(outcomes, way, name):
    stock, ours = outcomes["stock"][name], outcomes[way][name]
    assert "error" not in stock, stock["error"]
    assert "error" not in ours, ours["error"]
    assert ours["digest"] == stock["digest"]
    assert ours["replays"] > 0
    assert ours["left"] == 0

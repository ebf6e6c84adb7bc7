"""Results under heavy paging are stock's, bit for bit.

Without a GPU, CPU tensors are paged by the same code, in the stand-in driver's memory.
"""

import itertools
import json
import os
import re
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from metalheap._torch.compiler import PACKAGE
from support import ROOT, card_lock

HERE = Path(__file__).parent
DEVICE = "cuda" if torch.cuda.device_count() else "cpu"
HELPERS = {"train", "layers", "lambda_module", "through_kept_addresses", "taken_by"}
HELPERS |= {"foreign_capture", "closed_gate", "rows", "write_unannounced", "launcher", "settle"}
HELPERS |= {"settled_weights", "grow"}
# It takes a minute to compile.
SLOW = "native_programs:a_model_compiled_ahead_of_time"
LOOKING = "programs:looking_at_storages"
LAST = "native_programs:a_library_that_cannot_be_followed"


def programs_of(module):
    names = re.findall(r"(?<!jit\n)^def (\w+)", (HERE / f"{module}.py").read_text(), re.MULTILINE)
    return [f"{module}:{name}" for name in names if name not in HELPERS]


PROGRAMS = [LOOKING, *(name for name in programs_of("programs") if name != LOOKING)]
NATIVE = [name for name in programs_of("native_programs") if name not in (SLOW, LAST)]
RANDOM = [f"random_programs:program:{seed}" for seed in range(300 if DEVICE == "cuda" else 16)]
LIBRARY, KERNEL = programs_of("library_programs"), programs_of("kernel_programs")
# Each group has its processes, and on a GPU they all run at once.
GROUPS = [PROGRAMS + RANDOM + NATIVE, [*LIBRARY, LAST]]
if DEVICE == "cuda":
    GROUPS = [PROGRAMS, programs_of("stream_programs"), NATIVE, [SLOW], [*LIBRARY, LAST], KERNEL]
    GROUPS += [RANDOM[start::3] for start in range(3)]


@pytest.fixture(scope="module")
def environment(compile_cpp, standin):
    folder = Path(torch.__file__).parent
    options = ["-O1", "-fPIC", "-DNDEBUG", "-isystem", folder / "include"]
    options += ["-isystem", sysconfig.get_path("include"), "-fopenmp"]
    link = ["-shared", f"-L{folder}/lib", "-ltorch_python", "-ltorch_cpu", "-lc10"]
    sources = {
        "plain": [HERE / "extension.cpp"],
        "with_pybind": [HERE / "extension.cpp", "-DPYBIND"],
        "unpacking": [HERE / "extension.cpp", "-DUNPACKING"],
    }
    if DEVICE == "cpu":
        sources["rig"] = [HERE / "cpu_rig.cpp", f"-I{ROOT}/cpp/torch", f"-I{ROOT}/cpp/include"]
        link += [f"-L{PACKAGE}", "-lmetalheap"]

    def build(name):
        return name, str(compile_cpp(f"{name}.so", *sources[name], *options, link=link))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = {**os.environ, "LIBRARIES": json.dumps(dict(pool.map(build, sources)))}
    # torch must not take the stand-in for a GPU of its own.
    on_standin = {**standin, "STANDIN_CPU_ACCESS": "1", "CUDA_VISIBLE_DEVICES": ""}
    return found if DEVICE == "cuda" else found | on_standin


@pytest.fixture(scope="module")
def outcomes(environment):
    def run(way, names):
        command = [sys.executable, HERE / "harness.py", DEVICE, way, *names]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=280)
        lines = [line for line in done.stdout.splitlines() if line.startswith('["')]
        unreached = {
            name: {"error": f"exit {done.returncode}: {done.stderr[-2000:]}"} for name in names
        }
        return unreached | dict(map(json.loads, lines))

    with card_lock(fills=False), ThreadPoolExecutor(2 * len(GROUPS)) as pool:
        runs = {
            way: [pool.submit(run, way, names) for names in GROUPS] for way in ("stock", "paged")
        }
    return {
        way: {name: found for each in group for name, found in each.result().items()}
        for way, group in runs.items()
    }


@pytest.mark.parametrize("name", [name for group in GROUPS for name in group])
def test_results_are_stocks(outcomes, name):
    stock, paged = outcomes["stock"][name], outcomes["paged"][name]
    assert "error" not in stock, stock["error"]
    assert "error" not in paged, paged["error"]
    assert paged["digest"] == stock["digest"]
    assert paged["fetched"] > 0


def test_training_saving_and_copying_pin_nothing(outcomes):
    pins = outcomes["paged"][LOOKING]["pins"]
    # A deep copy's storage comes from no operator. The CPU's tensors are saved from where they lie.
    excused = {"not seen being made"} | (
        {"handed to Python by address, in torch/serialization.py"} if DEVICE == "cpu" else set()
    )
    assert set(pins) <= excused


@pytest.mark.parametrize("group", [LIBRARY, KERNEL] if DEVICE == "cuda" else [LIBRARY])
def test_borrowers_pin_nothing(outcomes, group):
    last = list(itertools.takewhile(lambda name: ":keeping" not in name, group))[-1]
    assert outcomes["paged"][last]["pins"] == {}


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        ("addresses_while_settled", "handed to Python by address, in library_programs.py"),
        ("by_a_package_that_is_no_longer_trusted", "used by borrowing::swap"),
        (
            "by_a_version_that_is_not_checked",
            "used by bitsandbytes 0.1.0, which metalheap has not checked",
        ),
    ],
)
def test_whoever_pins_is_named(outcomes, program, reason):
    assert reason in outcomes["paged"][f"library_programs:keeping_{program}"]["pins"]


def test_some_were_recomputed_while_others_moved(outcomes):
    assert outcomes["paged"][PROGRAMS[-1]]["replays"] > 0


def test_a_library_that_cannot_be_followed_is_named(outcomes):
    assert any("unpacking.so" in reason for reason in outcomes["paged"][LAST]["pins"])

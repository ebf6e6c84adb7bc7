"""Runs the tests that need Metal on Linux: the real device and adapter, on stand-ins."""

import os
import shutil
import subprocess
import sys

import pytest

from metal.builds import build_all
from support import MIB, run_pytest

pytestmark = [
    pytest.mark.skipif(not shutil.which("swiftc"), reason="the Metal stand-in needs Swift"),
    pytest.mark.timeout(900),
]

# Its working set is 192 MiB, so that passing it is quick.
SMALL_MAC = {"METAL_STAND_IN_RAM": str(256 * MIB)}
WAITING = "tests/metal/imitated/test_waiting.py"


@pytest.fixture(scope="module")
def environments():
    return build_all()


@pytest.fixture
def metal(environments):
    return environments[0]


@pytest.fixture
def mps(environments):
    return environments[1]


def doctor(environment, *options):
    command = [sys.executable, "-m", "metalheap", "doctor", "--device", "metal", *options]
    result = subprocess.run(
        command, env={**os.environ, **environment, **SMALL_MAC}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("gpu", ["Apple M1", "Apple Paravirtual device"])
def test_the_contract_suite_passes(metal, gpu):
    named = {**metal, "METAL_STAND_IN_NAME": gpu}
    run_pytest("tests/contract", "-k", "metal and not virtual", env=named, at_least=42)


def test_the_device_the_adapter_and_paging_pass(mps):
    files = ["test_device.py", "test_paging.py", "test_mps.py", "imitated"]
    paths = [f"tests/metal/{file}" for file in files]
    run_pytest(*paths, "-m", "", f"--ignore={WAITING}", env={**mps, **SMALL_MAC}, at_least=85)


def test_waiting_passes_far_below_the_limit(mps):
    run_pytest(WAITING, env=mps, at_least=18)


def test_the_doctor_skips_torch_where_it_lacks_the_device(metal):
    report = doctor(metal)
    assert "Beside stock" not in report
    assert report.endswith("5 passed, 0 failed, 14 skipped.\n")


def test_the_doctor_passes_and_ends_beside_stock(mps):
    *_, heading, _, stock, ours, _, tally = doctor(mps, "--beyond-ram").splitlines()
    assert heading.startswith("Beside stock")
    assert stock.split()[:2] == ["metal", "stock"]
    assert ours.split()[1::3] == ["metalheap", "identical"]
    assert int(stock.split()[2]) > 0 and int(ours.split()[2]) > 0
    assert tally == "19 passed, 0 failed, 0 skipped."

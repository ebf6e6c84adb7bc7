import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support import build_c_program

HERE = Path(__file__).parent


def test_a_plain_c_program_uses_the_header(tmp_path):
    subprocess.run([build_c_program(HERE / "contract.c", tmp_path)], check=True)


@pytest.mark.parametrize("seed", [1, 2])
def test_threads_purges_limits_and_forks_keep_every_block_whole(tmp_path, seed):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as spill_dir:
        command = [build_c_program(HERE / "stress.c", tmp_path), "1000000", str(seed), spill_dir]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout.split()[0]) >= 1_000_000


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux holds malloc to RLIMIT_DATA")
def test_the_ladder_works_when_malloc_is_exhausted(tmp_path):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as spill_dir:
        subprocess.run([build_c_program(HERE / "exhausted.c", tmp_path), spill_dir], check=True)

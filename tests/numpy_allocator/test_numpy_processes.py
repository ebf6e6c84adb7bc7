"""NumPy on the host heap, in programs of their own."""

import sys

import pytest

from support import run_python
from torch_forks import run_after_torch

CAPPED = """
import os, resource, sys
import numpy as np, torch, metalheap
from metalheap._bench.kernel import status_bytes
from support import MIB

metalheap.install("cpu", numpy=sys.argv[1] == "numpy", spill_dir=sys.argv[2])
cap = status_bytes("VmData") + 256 * MIB
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))

arrays = [np.full(8 * MIB, number, "i8") for number in range(1, 17)]
assert metalheap.stats().spilled >= 768 * MIB

if (child := os.fork()) == 0:
    os._exit(int(arrays[-1].sum() != 16 * 8 * MIB))
assert os.waitpid(child, 0)[1] == 0

del arrays[-2]
assert not np.zeros(8 * MIB, "i8").any()
arrays[-1].resize(10 * MIB, refcheck=False)
assert [array.sum() // (8 * MIB) for array in arrays] == [*range(1, 15), 16]
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA on mappings")
def test_arrays_of_four_times_the_cap_page_where_numpy_alone_fails(tmp_path):
    run_after_torch(CAPPED, "numpy", tmp_path)
    assert "Unable to allocate" in run_after_torch(CAPPED, "stock", tmp_path, check=False).stderr


def test_the_environment_turns_it_on_and_arrays_outlive_the_interpreter():
    source = """
import numpy as np, torch, metalheap
metalheap.install("cpu")
np.kept_until_exit = np.ones(1 << 20)
print(metalheap.stats().live >= 8 << 20)
"""
    done = run_python(source, env={"METALHEAP_NUMPY": "1"})
    assert (done.returncode, done.stdout, done.stderr) == (0, "True\n", "")

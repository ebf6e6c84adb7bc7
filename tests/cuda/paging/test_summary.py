"""What `metalheap run` says of paging on a real GPU."""

import subprocess
import sys

import pytest
import torch

if torch.cuda.device_count() == 0:
    pytest.skip("needs an NVIDIA GPU and a CUDA build of torch", allow_module_level=True)

JOB = """
import torch

tensors = [torch.ones(1 << 22).cuda() for _ in range(16)]
tensors[0].data_ptr()
print(int(sum(each.sum() for each in tensors)))
"""


@pytest.mark.parametrize("option, moves", [([], True), (["--no-foresight"], False)])
def test_run_says_what_moved_and_what_stayed(tmp_path, option, moves):
    script = tmp_path / "job.py"
    script.write_text(JOB)
    command = [sys.executable, "-m", "metalheap", "run", "--memory-limit", "128MiB", *option]
    done = subprocess.run([*command, script], capture_output=True, text=True)
    assert done.stdout == f"{1 << 26}\n"
    assert ("foresight moved" in done.stderr) == moves
    assert ("could not move: 16 MiB handed to Python" in done.stderr) == moves

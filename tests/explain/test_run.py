"""`metalheap run --explain`, from the warning that paging has begun to the exit."""

import re
import subprocess
import sys
import tempfile

PROGRAM = """\
import torch

def main():
    kept = [torch.ByteTensor(64 << 20)]
    for _ in range(48):
        kept.append(torch.ByteTensor(1 << 20))
        torch.ByteTensor(16 << 20)

main()
"""


def test_the_warning_and_the_summary_name_the_leak_first(tmp_path):
    (tmp_path / "job.py").write_text(PROGRAM)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as on_disk:
        options = ["--device=cpu", "--explain", "--memory-limit=112MiB", f"--spill-dir={on_disk}"]
        command = [sys.executable, "-m", "metalheap", "run", *options, tmp_path / "job.py"]
        result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    warning, summary = result.stderr.split("metalheap: cpu: tensors peaked")
    assert "paging to" in warning and "--explain" not in warning
    assert re.findall(r"job.py:(\d+)", warning)[:3] == ["6", "4", "6"]
    assert "What job.py:6 makes keeps growing" in summary
    assert re.search(r"at the peak\n.*\n.*\njob.py:4 +64.00 MiB", summary)

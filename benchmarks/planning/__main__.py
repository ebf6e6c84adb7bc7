"""Times the choice of tensors to recompute, for steps of several lengths in half their memory."""

import argparse
import subprocess
import tempfile
from pathlib import Path

from benchmarks.c_program import compile_program
from metalheap._bench.formatting import format_seconds, markdown_table


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.planning", description=__doc__)
    parser.add_argument("--operators", type=int, nargs="+", default=[25_000, 100_000, 400_000])
    counts = parser.parse_args().operators
    rows = [["Operators", "Replays", "CPU time", "For each operator"]]
    with tempfile.TemporaryDirectory() as folder:
        program = compile_program(Path(__file__).with_name("chain.c"), folder)
        for count in counts:
            seconds, replays = map(float, subprocess.check_output([program, str(count)]).split())
            times = map(format_seconds, (seconds, seconds / count))
            rows.append([f"{count:,}", f"{replays:,.0f}", *times])
    print(markdown_table(rows))


if __name__ == "__main__":
    main()

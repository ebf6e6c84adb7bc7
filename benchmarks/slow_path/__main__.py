"""Times requests that miss the cache, among N blocks and 10N, on the virtual devices."""

import sys
from pathlib import Path

from benchmarks import part_tables
from benchmarks.c_program import c_workload
from metalheap._bench.suite import Suite

SOURCE = Path(__file__).with_name("requests.c")

if __name__ == "__main__":
    suite = Suite(
        "metalheap-slow-path",
        workloads=("growth-among-holes", "frees-above-the-limit"),
        make_workload=lambda name, _device, scale: c_workload(SOURCE, name, scale),
        peers=("metalheap",),
        devices=("cpu",),
        more_tables=part_tables.render,
    )
    sys.exit(suite.main(__doc__))

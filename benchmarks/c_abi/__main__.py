"""Times a cached mh_allocate and mh_free beside posix_memalign and free."""

import sys
from pathlib import Path

from benchmarks.c_program import c_workload
from metalheap._bench.suite import Suite

SOURCE = Path(__file__).with_name("allocate_free.c")

if __name__ == "__main__":
    suite = Suite(
        "metalheap-c-abi",
        workloads=("alone", "million-live", "threads"),
        make_workload=lambda name, _device, scale: c_workload(SOURCE, name, scale),
        peers=("stock", "tcmalloc", "metalheap"),
        devices=("cpu",),
    )
    sys.exit(suite.main(__doc__))

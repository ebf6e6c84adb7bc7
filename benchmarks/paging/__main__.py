"""Measures the host device at and past its limit."""

import argparse
import importlib

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.paging", description=__doc__)
    parser.add_argument(
        "benchmark",
        choices=["training", "idle", "loading", "trainer", "beyond_ram", "foresight"],
        help="beyond_ram and foresight fill all of RAM, so run them alone",
    )
    parser.add_argument(
        "options", nargs=argparse.REMAINDER, help="see `foresight --help` or `trainer --help`"
    )
    arguments = parser.parse_args()
    if arguments.options and arguments.benchmark not in ("foresight", "trainer"):
        parser.error(f"{arguments.benchmark} takes no options")
    main = importlib.import_module(f"benchmarks.paging.{arguments.benchmark}").main
    main(arguments.options) if arguments.options else main()

"""The slow path's cost against the number of blocks: `python -m benchmarks.slow_path`."""

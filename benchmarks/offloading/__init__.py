"""Jobs that exceed their GPU memory: `python -m benchmarks.offloading`."""

"""Model workloads: `python -m benchmarks.models`."""

MODELS = ("bert", "resnet", "llama", "elementwise")

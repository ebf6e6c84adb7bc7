"""metalheap beside torch's CUDA allocators: `python -m benchmarks.cuda`."""

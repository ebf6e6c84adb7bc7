"""What it costs to choose which tensors to recompute."""

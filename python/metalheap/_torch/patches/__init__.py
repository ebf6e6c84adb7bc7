"""Changes to the internals of torch and Python, each with its check."""

"""Benchmarks that need the checkout. README.md has the commands and the method."""

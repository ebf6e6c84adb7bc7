"""Seeded random programs, run on stock and on metalheap."""

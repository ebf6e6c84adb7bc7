"""Every change that is made from Python to torch's or Python's internals.

Each checks its target first. One that does not find it turns off what depends on it, and says so.
"""

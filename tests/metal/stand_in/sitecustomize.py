"""Loads the stand-in MPS backend just before torch, which looks for its backends only once."""

import ctypes
import os
import runpy
import sys

# This file hides the one that every other Python runs.
runpy.run_path(os.path.join(os.path.dirname(__file__), "../../startup/sitecustomize.py"))


class _BeforeTorch:
    def find_spec(self, name, path=None, target=None):
        if name == "torch._C":
            ctypes.CDLL(os.environ["METAL_STAND_IN_BACKEND"], ctypes.RTLD_GLOBAL)


sys.meta_path.insert(0, _BeforeTorch())

"""Forks for each line from torch_forks.py, and answers with the child's exit status."""

import gc
import json
import os
import sys
import types

import torch  # noqa: F401


def serve():
    """Returns in each child, with its request."""
    gc.freeze()
    while line := sys.stdin.readline():
        if (child := os.fork()) == 0:
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    os._exit(0)


def become(code, argv, environment, folder, outputs):
    for number, path in enumerate([os.devnull, *outputs]):
        with open(path, "w" if number else "r") as file:
            os.dup2(file.fileno(), number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv, sys.path[0] = argv, ""
    sys.modules["__main__"] = types.ModuleType("__main__")
    exec(code, vars(sys.modules["__main__"]))


# The child ends as any interpreter does, so a crash at exit still shows.
become(*serve())

"""What programs that fork share."""

import os
import traceback

import numpy

from support import MIB


def filled(heap, value, size=8 * MIB):
    array = numpy.frombuffer(heap.allocate(size), "u1")
    array[:] = value
    return array


def are_all(arrays, value):
    """It makes no temporary, which a process at its cap could not hold."""
    return all(array.min() == value == array.max() for array in arrays)


def fork(child):
    if (process := os.fork()) == 0:
        is_right = False
        try:
            is_right = child()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0 if is_right else 1)
    return process


def succeeded(process):
    return os.waitpid(process, 0)[1] == 0


def waiting(child):
    """Forks now. What it returns lets the child run, and says whether it succeeded."""
    wait, go = os.pipe()
    process = fork(lambda: os.close(go) or (os.read(wait, 1) and child()))
    os.close(wait)
    return lambda: os.write(go, b"!") and succeeded(process)

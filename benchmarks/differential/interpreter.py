"""Runs a generated program, on whichever allocator is installed."""

import hashlib
import os
import time
import warnings
from typing import Any

import numpy as np
import torch

from benchmarks.differential import generator as steps

# A tensor or an array, of 64-bit integers.
Block = Any


class Interpreter:
    def __init__(self, idle_seconds: float) -> None:
        self._idle_seconds = idle_seconds
        self._groups: dict[int, tuple[steps.Make, list[Block]]] = {}
        self._hash = hashlib.sha256()

    def run(self, program: steps.Program) -> bytes:
        """Returns a hash of all that was written, as it was last seen. Survivors stay live."""
        for step in program.steps:
            self._take(step)
        self._read_everything()
        return self._hash.digest()

    def _take(self, step: steps.Step) -> None:
        match step:
            case steps.Make():
                self._groups[step.name] = (step, _make(step))
            case steps.Compute(name, rounds):
                blocks = self._groups[name][1]
                for index in list(range(len(blocks))) * rounds:
                    blocks[index] = (blocks[index] * 3 + index) ^ blocks[index]
            case steps.Grow(name, count):
                blocks = self._groups[name][1]
                for index in range(len(blocks)):
                    _grow(blocks, index, count)
            case steps.Thin(name, every):
                self._read(name)
                blocks = self._groups[name][1]
                blocks[:] = blocks[::every]
            case steps.Free(name):
                self._read(name)
                del self._groups[name]
            case steps.Text(size):
                self._hash.update(("x" * size)[-8:].encode())
            case steps.Idle():
                time.sleep(self._idle_seconds)
            case steps.Fork(name):
                self._hash.update(self._ask_a_child(name))

    def _read(self, name: int) -> None:
        made, blocks = self._groups[name]
        for block in blocks:
            # All of an array of zeros is defined.
            part = block if made.fill == "zeros" else _written_part(block, made)
            self._hash.update(int(part.sum()).to_bytes(8, "little", signed=True))

    def _read_everything(self) -> None:
        for name in self._groups:
            self._read(name)

    def _ask_a_child(self, name: int) -> bytes:
        reading, writing = os.pipe()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # Of forking beside threads.
            child = os.fork()
        if not child:
            try:
                torch.set_num_threads(1)
                self._read_everything()
                made, blocks = self._groups[name]
                _written_part(blocks[0], made)[...] = -1
                self._read(name)
                self._groups[name] = (made, _make(made))
                self._read(name)
                os.write(writing, self._hash.digest())
            finally:
                os._exit(0)
        os.close(writing)
        with open(reading, "rb") as pipe:
            answer = pipe.read()
        os.waitpid(child, 0)
        if not answer:
            raise RuntimeError("a forked child died")
        return answer


def _make(step: steps.Make) -> list[Block]:
    library: Any = torch if step.library == "torch" else np
    create = library.zeros if step.fill == "zeros" else library.empty
    blocks = []
    for index in range(step.count):
        blocks.append(create(step.size // 8, dtype=library.int64))
        if not step.is_written_late:
            _write(blocks[-1], step, index)
    if step.is_written_late:
        for index, block in enumerate(blocks):
            _write(block, step, index)
    return blocks


def _write(block: Block, step: steps.Make, index: int) -> None:
    _written_part(block, step)[...] = step.name * 100_003 + index + 1


def _written_part(block: Block, step: steps.Make) -> Block:
    match step.fill:
        case "dense":
            return block
        case "prefix":
            return block[: len(block) // step.parts]
        case "rows":
            row = min(step.row // 8, len(block))
            return block[: len(block) // row * row].reshape(-1, row)[:, : row // step.parts]
        case "zeros" | "untouched":
            return block[:0]


def _grow(blocks: list[Block], index: int, count: int) -> None:
    first = len(blocks[index])
    for step in range(1, count + 1):
        old, new = len(blocks[index]), first + first * step // count
        if isinstance(blocks[index], np.ndarray):
            blocks[index].resize(new, refcheck=False)
            blocks[index][old:] += step
        else:
            blocks[index] = torch.cat([blocks[index], torch.full((new - old,), step)])

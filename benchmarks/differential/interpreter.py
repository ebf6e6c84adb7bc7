"""Runs a generated program, on whichever allocator is installed."""

import contextlib
import hashlib
import itertools
import mmap
import os
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator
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
            case steps.Update(name):
                self._update(name)
            case steps.Map(name):
                blocks = self._groups[name][1]
                for index in range(len(blocks)):
                    blocks[index] = _mapped(blocks[index])
                self._update(name)
            case steps.Share(name):
                blocks = self._groups[name][1]
                for index in range(len(blocks)):
                    blocks[index] = _shared(blocks[index])
            case steps.Fork(name, busy_size):
                with _being_written(busy_size) as busy:
                    self._hash.update(self._ask_a_child(name, busy))

    def _update(self, name: int) -> None:
        made, blocks = self._groups[name]
        for block in blocks:
            part = _written_part(block, made)
            part += 7

    def _read(self, name: int) -> None:
        made, blocks = self._groups[name]
        for block in blocks:
            # All of an array of zeros is defined.
            part = block if made.fill == "zeros" else _written_part(block, made)
            self._hash.update(int(part.sum()).to_bytes(8, "little", signed=True))

    def _read_everything(self) -> None:
        for name in self._groups:
            self._read(name)

    def _ask_a_child(self, name: int, busy: list[torch.Tensor]) -> bytes:
        (reading, writing), (wait, go) = os.pipe(), os.pipe()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # Of forking beside threads.
            child = os.fork()
        if not child:
            try:
                torch.set_num_threads(1)
                os.close(go)
                os.read(wait, 1)
                self._hash.update(bytes([_are_of_one_moment(busy)]))
                self._read_everything()
                made, blocks = self._groups[name]
                _written_part(blocks[0], made)[...] = -1
                self._read(name)
                self._groups[name] = (made, _make(made))
                self._read(name)
                os.write(writing, self._hash.digest())
            finally:
                os._exit(0)
        self._update(name)
        for end in (writing, wait, go):
            os.close(end)
        with open(reading, "rb") as pipe:
            answer = pipe.read()
        os.waitpid(child, 0)
        if not answer:
            raise RuntimeError("a forked child died")
        return answer


@contextlib.contextmanager
def _being_written(size: int) -> Iterator[list[torch.Tensor]]:
    """Tensors that a thread keeps adding 1 to, in their order, and without the GIL."""
    if size == 0:
        yield []
        return
    tensors = [torch.zeros(size // 8, dtype=torch.int64) for _ in range(steps.BUSY_BLOCKS)]
    has_begun, is_over, rounds = threading.Event(), threading.Event(), itertools.count()

    def write() -> None:
        while not is_over.is_set():
            torch._foreach_add_(tensors, 1)
            next(rounds)
            has_begun.set()

    (thread := threading.Thread(target=write)).start()
    try:
        has_begun.wait()
        yield tensors
    finally:
        is_over.set()
        thread.join()
    total = next(rounds)
    if not all(tensor.min() == total == tensor.max() for tensor in tensors):
        raise RuntimeError("a write during a fork was lost")


def _are_of_one_moment(tensors: list[torch.Tensor]) -> bool:
    """Whether no element is ahead of an earlier tensor's, or two rounds behind another."""
    ends = [int(end) for each in tensors for end in (each.numpy().max(), each.numpy().min())]
    return not ends or (ends == sorted(ends, reverse=True) and ends[0] - ends[-1] <= 1)


def _mapped(block: Block) -> Block:
    with tempfile.NamedTemporaryFile(dir="/var/tmp") as file:
        file.write((block if isinstance(block, np.ndarray) else block.numpy()).data)
        file.flush()
        if isinstance(block, np.ndarray):
            return np.memmap(file.name, np.int64, "c")
        return torch.from_file(file.name, size=len(block), dtype=torch.int64)


def _shared(block: Block) -> Block:
    if isinstance(block, torch.Tensor):
        block.untyped_storage().share_memory_()
        return block
    copy = np.frombuffer(mmap.mmap(-1, block.nbytes), np.int64)
    copy[:] = block
    return copy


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

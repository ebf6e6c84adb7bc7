"""One program as a workload, inside its own process."""

import time

import torch

import metalheap
from benchmarks import idle_table
from benchmarks.differential.generator import generate
from benchmarks.differential.interpreter import Interpreter
from metalheap._bench.kernel import resident_bytes
from metalheap._bench.trial import Trial

# Far below the default, only so that a run does not spend most of its time asleep.
IDLE_SECONDS = 0.4
IDLE_SPELL = 2 * IDLE_SECONDS


def run(trial: Trial, seed: int, sizes: float, is_metalheap: bool) -> None:
    program, interpreter = generate(seed, sizes), Interpreter(IDLE_SPELL)
    if is_metalheap:
        metalheap.install("cpu", numpy=program.serves_numpy, idle_seconds=IDLE_SECONDS)
    with trial.timed():
        digest = interpreter.run(program)
    trial.add_result(torch.tensor(list(digest)))
    time.sleep(IDLE_SPELL)
    trial.notes[idle_table.NOTE] = max(0, resident_bytes().now - trial.resident_at_start)

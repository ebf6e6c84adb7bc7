"""Runs the random programs in the smallest memory cgroup that stock lives in, and in half of it."""

import argparse
import os
import signal
import sys
import traceback
from pathlib import Path

import torch

import metalheap
from benchmarks import cgroups
from benchmarks.differential.generator import MIB, Program, generate
from benchmarks.differential.interpreter import Interpreter

# Each cap that stock is tried under is this part of the one before.
STEP = 0.9
# Far more than any program needs.
AMPLE = 8192 * MIB


def outcome(program: Program, cgroup: Path, is_metalheap: bool) -> str:
    """The program's hash in hex, or else how it ended. It runs in a child of this process."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            torch.set_num_threads(1)
            cgroups.join(cgroup)
            if is_metalheap:
                metalheap.install("cpu", numpy=program.serves_numpy)
            os.write(writing, Interpreter(idle_seconds=0).run(program).hex().encode())
        except BaseException as error:
            os.write(writing, traceback.format_exception_only(error)[-1].strip()[:200].encode())
        finally:
            os._exit(0)
    os.close(writing)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    # Not to its end, as a killed program's own child may still have the pipe.
    answer = signal.Signals(-status).name if status < 0 else os.read(reading, 4096).decode()
    os.close(reading)
    return answer


def outcome_under(cap: int, program: Program, is_metalheap: bool) -> str:
    with cgroups.memory_cgroup(cap) as cgroup:
        return outcome(program, cgroup, is_metalheap)


def smallest_cap(program: Program) -> tuple[int, str]:
    """One under which stock gives its usual result, and that result."""
    with cgroups.memory_cgroup(AMPLE) as cgroup:
        expected = outcome(program, cgroup, is_metalheap=False)
        cap = int(cgroups.peak_bytes(cgroup) / STEP)
    while outcome_under(int(cap * STEP), program, is_metalheap=False) == expected:
        cap = int(cap * STEP)
    return cap, expected


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.differential.capped", None, __doc__)
    parser.add_argument("--first-seed", type=int, default=1000, metavar="N")
    parser.add_argument("--programs", type=int, default=20, metavar="N")
    parser.add_argument("--scale", type=float, default=1.0, metavar="X", help="multiplies sizes")
    args = parser.parse_args()
    if reason := cgroups.why_absent():
        sys.exit(reason)
    print("| Seed | Stock lives in | metalheap there | In half of it |\n|--:|--:|---|---|")
    is_sound = True
    for seed in range(args.first_seed, args.first_seed + args.programs):
        program = generate(seed, args.scale)
        cap, expected = smallest_cap(program)
        there, in_half = (outcome_under(each, program, True) for each in (cap, cap // 2))
        words = ["identical" if each == expected else each for each in (there, in_half)]
        print(f"| {seed} | {cap // MIB} MiB | {' | '.join(words)} |", flush=True)
        # Arrays, strings and shared memory cannot page, so half may be too little.
        is_wrong = in_half != expected and all(each in "0123456789abcdef" for each in in_half)
        is_sound = is_sound and there == expected and not is_wrong
    return 0 if is_sound else 1


if __name__ == "__main__":
    sys.exit(main())

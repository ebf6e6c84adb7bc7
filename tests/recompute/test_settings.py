"""Switching recomputation off, what it says, and what it refuses."""

import json
import subprocess
import sys

import pytest

from metalheap._cli import main
from torch_forks import run_after_torch

JOB = """
import ctypes, sys
import torch
import metalheap
from metalheap._install import allocator_for
from metalheap._torch.recompute import replays_of

torch.set_num_threads(1)

def forward():
    pairs = [(torch.nn.Linear(240, 240), torch.nn.GELU()) for _ in range(12)]
    model = torch.nn.Sequential(*(layer for pair in pairs for layer in pair))
    addresses = [each.data_ptr() for each in model.parameters()]
    return model, addresses, model(torch.randn(1100, 240)).sum()

def replays_in_a_step():
    before = replays_of(allocator_for()).count
    forward()[2].backward()
    return replays_of(allocator_for()).count - before
"""


def run(program):
    return run_after_torch(JOB + "if True:" + program)


def test_each_switch_and_a_ban_on_paging_turn_it_off():
    run("""
        metalheap.install("cpu", memory_limit="20MiB")
        assert replays_in_a_step() > 0 and metalheap.stats().peak_spilled == 0
        for name in ("recompute", "foresight"):
            pending = forward()
            assert replays_of(allocator_for()).dropped_bytes > 0
            metalheap.install("cpu", **{name: False})
            assert replays_of(allocator_for()).dropped_bytes == 0
            del pending
            assert replays_in_a_step() == 0
            metalheap.install("cpu", **{name: True})
            assert replays_in_a_step() > 0
        try:
            with metalheap.paging(False):
                forward()
        except torch.OutOfMemoryError:
            assert replays_in_a_step() > 0
        else:
            sys.exit("the limit did not raise")
    """)


def test_a_forward_pass_that_is_abandoned_leaves_nothing_live():
    run("""
        metalheap.install("cpu", memory_limit="20MiB")
        pending = forward()
        assert replays_of(allocator_for()).recipes > 0
        del pending
        assert (metalheap.stats().live, replays_of(allocator_for()).recipes) == (0, 0)
    """)


def test_a_weight_written_through_an_old_address_is_an_error_and_not_a_wrong_gradient():
    run("""
        metalheap.install("cpu", memory_limit="12MiB")
        model, addresses, loss = forward()
        for address in addresses[::2]:
            ctypes.memset(address, 0, 64)
        try:
            loss.backward()
        except RuntimeError as error:
            assert "through an address that was taken earlier" in str(error), error
        else:
            sys.exit("it did not raise")
        del model, loss
        assert replays_in_a_step() > 0
    """)


def test_a_replay_with_other_bits_raises_where_replays_are_checked():
    run("""
        from metalheap._torch import following

        metalheap.install("cpu", memory_limit="20MiB")
        following.set_recomputing(following._follower, True, is_checked=True)
        assert replays_in_a_step() > 0
        loss = forward()[2]
        # Rounding upwards, which torch knows nothing of, stands for a kernel that does not repeat.
        upwards = 0x800 if __import__("platform").machine() == "x86_64" else 0x400000
        ctypes.CDLL("libm.so.6" if sys.platform == "linux" else None).fesetround(upwards)
        try:
            loss.backward()
        except RuntimeError as error:
            assert "got other bits" in str(error), error
        else:
            sys.exit("it did not raise")
    """)


def test_running_out_says_that_it_was_tried():
    run("""
        metalheap.install("cpu", memory_limit="20MiB", spill_limit="1MiB")
        pending = forward()
        try:
            torch.empty(18 << 20, dtype=torch.uint8)
        except torch.OutOfMemoryError as error:
            assert "Recomputing did not free enough. Paging failed" in str(error), error
        else:
            sys.exit("it did not raise")
        pending[2].backward()
    """)


def test_explain_and_traces_know_of_it(tmp_path, capsys):
    program = f"""
        metalheap.install("cpu", explain=True)
        for name, limit in [("roomy", None), ("limited", "20MiB")]:
            metalheap.set_memory_limit(limit)
            with metalheap.record("{tmp_path}/" + name):
                assert (replays_in_a_step() > 0) == bool(limit)
            assert ("to be recomputed" in str(metalheap.explain())) == bool(limit)
    """
    run(program)

    def replay(name, limit):
        assert (
            main(
                ["replay", f"{tmp_path}/{name}", "--machine=8GB", "--memory-limit", limit, "--json"]
            )
            == 0
        )
        return json.loads(capsys.readouterr().out)

    verdicts = [replay("roomy", limit)["verdict"] for limit in ("64MiB", "20MiB", "8MiB")]
    assert verdicts == ["fits", "recomputes", "pages"]
    assert any("dropped" in each for each in replay("limited", "64MiB")["assumptions"])


@pytest.mark.parametrize(("options", "recomputes"), [([], True), (["--no-recompute"], False)])
def test_run_says_how_much_was_recomputed(tmp_path, options, recomputes):
    (script := tmp_path / "job.py").write_text(JOB + "replays_in_a_step()\n")
    command = [sys.executable, "-m", "metalheap", "run", "--device=cpu", "--memory-limit=20MiB"]
    done = subprocess.run([*command, *options, script], capture_output=True, text=True, check=True)
    assert ("MiB a step (" in done.stderr) == recomputes
    assert ("paged up to" in done.stderr) != recomputes

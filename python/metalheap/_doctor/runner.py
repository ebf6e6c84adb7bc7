"""Runs a device's checks in a subprocess, so that a crash or a hang is a result like any other."""

import dataclasses
import json
import os
import subprocess
import sys

_KEPT = ("METALHEAP_CACHE_DIR", "METALHEAP_SPILL_DIR")


@dataclasses.dataclass
class Result:
    name: str
    verdict: str  # ok, skip or FAIL
    detail: str


def run_checks(device: str, timeout: float, beyond_ram: bool) -> list[Result]:
    lines, failure = run_child(
        "metalheap._doctor", [device] + ["--beyond-ram"] * beyond_ram, timeout
    )
    results, running = [], "start"
    for line in lines:
        if line.startswith(b'{"started"'):
            running = json.loads(line)["started"]
        elif line.startswith(b'{"verdict"'):
            results.append(Result(running, **json.loads(line)))
            running = "exit"
    if failure or running != "exit":
        results.append(Result(running, "FAIL", failure or "the process ended with status 0"))
    return results


def run_child(module: str, arguments: list[str], timeout: float) -> tuple[list[bytes], str | None]:
    """Return the lines that the module printed, and how it failed if it did."""
    # The user's settings would change what the checks measure.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("METALHEAP") or name in _KEPT
    }
    command = [sys.executable, "-X", "faulthandler", "-m", module, *arguments]
    try:
        child = subprocess.run(command, env=environment, capture_output=True, timeout=timeout)
        if child.returncode == 0:
            return child.stdout.splitlines(), None
        output, errors = child.stdout, child.stderr
        ending = f"the process ended with status {child.returncode}"
    except subprocess.TimeoutExpired as late:
        output, errors = late.stdout or b"", late.stderr or b""
        ending = f"no answer after {timeout:g} seconds"
    return output.splitlines(), f"{ending}\n{errors.decode(errors='replace')[-2000:]}".strip()

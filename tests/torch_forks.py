"""Runs a program in a fork of a process that has imported torch, which saves a second or two."""

import atexit
import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from support import ROOT, checked, environment, run_python

# From before any test has changed it.
_SERVERS_ENVIRONMENT = environment()


def run_after_torch(code, *arguments, env=None, check=True):
    """As `run_python`, for a program that would import torch before it did anything else.

    That import has not seen `env`, so what torch or the loader reads there has no effect. The
    program starts on shared pages, so it must not count page faults or live in a tight cgroup.
    """
    if sys.platform != "linux":  # Apple's frameworks do not survive a fork.
        return run_python(code, *arguments, env=env, check=check)
    server, argv = _server(), ["-c", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as folder:
        outputs = [f"{folder}/stdout", f"{folder}/stderr"]
        request = textwrap.dedent(code), argv, environment(env), os.getcwd(), outputs
        try:
            print(json.dumps(request), file=server.stdin, flush=True)
            status = int(server.stdout.readline())
        except BaseException:  # Such as the test's timeout. The next test gets a new server.
            _server.cache_clear()
            os.killpg(server.pid, signal.SIGKILL)
            raise
        texts = [Path(output).read_text() for output in outputs]
    result = subprocess.CompletedProcess(argv, status, *texts)
    return checked(result) if check else result


@functools.cache
def _server():
    server = subprocess.Popen(
        [sys.executable, ROOT / "tests/torch_fork_server.py"],
        env=_SERVERS_ENVIRONMENT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    atexit.register(server.communicate)
    return server

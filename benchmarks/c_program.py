"""Workloads that are C programs, each compiled against the build that it measures."""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from metalheap._bench.peers import METALHEAP
from metalheap._bench.process import Process
from metalheap._bench.runner import Workload
from metalheap._torch.compiler import PACKAGE


def compile_program(source: Path, folder: str, package: Path = PACKAGE) -> str:
    program = f"{folder}/{source.stem}"
    command = [
        *shlex.split(os.environ.get("CC", "cc")),
        *("-std=gnu11", "-O2", "-Wall", "-Wextra", "-pthread", str(source)),
        *(f"-I{package / 'include'}", f"-L{package}", f"-Wl,-rpath,{package}"),
        *("-lmetalheap", "-o", program),
    ]
    subprocess.run(command, check=True)
    return program


def c_workload(source: Path, name: str, scale: float) -> Workload:
    """The program takes the name, the scale and the peer, and prints lines as a worker does."""

    def run(process: Process) -> None:
        peer = process.peer
        package = Path(peer.build, "metalheap") if peer.build else PACKAGE
        with tempfile.TemporaryDirectory() as folder:
            program = compile_program(source, folder, package)
            arguments = [name, str(scale), METALHEAP if peer.is_metalheap else peer.name]
            process.ask("os:execvp", file=program, args=[program, *arguments])

    return Workload(name, run)

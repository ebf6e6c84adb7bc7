"""What tests in several folders share."""

import contextlib
import fcntl
import functools
import hashlib
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path
from xml.etree import ElementTree

import metalheap
from metalheap._torch.compiler import PACKAGE

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
ROOT = Path(__file__).parent.parent
# A newer compiler's new warning must not stop a user, so only CI turns this on.
WERROR = ["-Werror"] if os.environ.get("METALHEAP_WERROR") == "ON" else []


@functools.cache
def why_absent(device):
    """Why this machine lacks a real device, or None if it has it."""
    try:
        metalheap.Allocator(device)
    except RuntimeError as error:
        return str(error)
    return None


def present(*devices):
    return [device for device in devices if not why_absent(device)]


def environment(changes=None):
    """One in which a Python can import this module."""
    folders = filter(None, [str(ROOT / "tests"), str(ROOT), os.environ.get("PYTHONPATH")])
    return {**os.environ, "PYTHONPATH": os.pathsep.join(folders), **(changes or {})}


def checked(result):
    assert result.returncode == 0, f"exit {result.returncode}\n{result.stdout}{result.stderr}"
    return result


def run_python(code, *arguments, env=None, check=True, timeout=240):
    """Runs a program in a fresh interpreter, which can import this module."""
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
        env=environment(env),
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    return checked(result) if check else result


def run_pytest(*arguments, at_least, env=None):
    """Runs tests in a pytest of their own. That many must pass, and none may be skipped."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        options = ["-q", "-pno:cacheprovider", f"--basetemp={folder}/tmp", f"--junitxml={report}"]
        result = subprocess.run(
            [sys.executable, "-m", "pytest", *options, *map(str, arguments)],
            cwd=ROOT,
            # The outer run's options could select the very test that starts this one.
            env={**os.environ, "PYTEST_ADDOPTS": "", **(env or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert result.returncode == 0, f"exit {result.returncode}\n{result.stdout}"
        counts = ElementTree.parse(report).find("testsuite").attrib
    ran, skipped = int(counts["tests"]), int(counts["skipped"])
    assert skipped == 0, f"{skipped} skipped\n{result.stdout}"
    assert ran >= at_least, f"only {ran} of {at_least} ran\n{result.stdout}"


def build_c_program(source, folder):
    """Compiles a C file against the installed header and library, and returns the program."""
    program = folder / source.stem
    options = ["-std=c11", "-O2", "-pthread", "-Wall", "-Wextra", "-Wpedantic", *WERROR]
    library = [f"-I{PACKAGE / 'include'}", f"-L{PACKAGE}", f"-Wl,-rpath,{PACKAGE}", "-lmetalheap"]
    subprocess.run(["cc", *options, source, "-o", program, *library], check=True)
    return program


def build_once(name, command, link=()):
    """Compiles and links into build/tests, unless the same text has been by the same command."""
    command, link = list(map(str, command)), list(map(str, link))
    digest = hashlib.sha256(repr((command, link)).encode())
    digest.update(subprocess.check_output([*command, "-E", "-P"]))
    result = ROOT / "build/tests" / digest.hexdigest()[:16] / name
    if not result.exists():
        result.parent.mkdir(parents=True, exist_ok=True)
        # Renamed into place, since another worker may be building it too.
        with tempfile.TemporaryDirectory(dir=result.parent) as scratch:
            subprocess.run([*command, "-o", Path(scratch, name), *link], check=True)
            Path(scratch, name).replace(result)
    return result


def eventually(condition, seconds=20):
    """Whether the condition comes true. The generous wait is no measure of speed."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


@contextlib.contextmanager
def card_lock(*, fills):
    """Managed memory can hang a GPU that is full. A test that uses it passes False."""
    with open(Path(tempfile.gettempdir(), "metalheap-tests-card.lock"), "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX if fills else fcntl.LOCK_SH)
        yield

"""`metalheap run`: becomes the program, with the environment that makes torch install metalheap."""

import argparse
import os
import re
import shutil
import signal
import sys
from importlib import metadata
from pathlib import Path
from typing import NoReturn

from metalheap._autoload import SWITCH
from metalheap._from_environment import MAIN_PROCESS, RECORD, SUMMARY
from metalheap._settings import FORESIGHT, POLICIES, RECOMPUTE, TRUST, Settings, is_switched_on
from metalheap._torch import parse_device

# The options that each stand for the variable METALHEAP_<NAME>.
_SETTINGS = (
    *("device", "policy", "memory_limit", "spill_dir", "spill_limit"),
    *("numpy", "explain", "record"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "metalheap run [options] (script.py | -m module | command) [args ...]"
    add = parser.add_argument
    add("--device", help="cpu, mps or cuda (default: the accelerator that torch sees, else cpu)")
    add("--policy", choices=POLICIES)
    add("--memory-limit", metavar="SIZE", help="such as 6GiB or 80%%")
    add("--no-paging", action="store_true", help="run out of memory at the limit")
    add("--no-foresight", action="store_true", help="never move or drop a live tensor")
    add("--no-recompute", action="store_true", help="never drop a tensor to make it again later")
    add("--trust", metavar="NAMES", action="append", help="libraries that keep no tensor's address")
    add("--spill-dir", metavar="FOLDER", type=os.path.abspath, help="where paged memory goes")
    add("--spill-limit", metavar="SIZE", help="the most that may be paged")
    add("--numpy", action="store_const", const="1", help="serve NumPy's arrays too")
    add("--explain", action="store_const", const="1", help="name the lines that hold memory")
    add("--record", metavar="FILE", type=os.path.abspath, help="write a trace (.csv or .csv.gz)")
    add("-q", "--quiet", action="store_true", help="print no summary")
    add("-m", dest="is_module", action="store_true", help="run a module, as python -m does")
    add("program", nargs=argparse.REMAINDER, help="the program and its arguments")


def run(args: argparse.Namespace) -> NoReturn:
    command = _command(args.program, is_module=args.is_module)
    for name in _SETTINGS:
        if (value := getattr(args, name)) is not None:
            os.environ[f"METALHEAP_{name.upper()}"] = value
    if args.no_paging:
        os.environ["METALHEAP_PERMIT_EXCEEDING_SYSTEM_RAM"] = "0"
    if args.no_foresight:
        os.environ[FORESIGHT] = "0"
    if args.no_recompute:
        os.environ[RECOMPUTE] = "0"
    if args.trust:
        os.environ[TRUST] = ",".join(args.trust)
    os.environ[SWITCH] = "1"
    os.environ[SUMMARY] = "0" if args.quiet else "1"
    os.environ[MAIN_PROCESS] = str(os.getpid())
    _check_environment()
    # Python ignores these, and a command would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    # With no process in between, signals, the terminal and the exit status are the program's own.
    os.execv(command[0], command)


def _command(program: list[str], *, is_module: bool) -> list[str]:
    if program[:1] == ["--"]:
        program = program[1:]
    if not program:
        raise ValueError("name a script, a command, or a module after -m")
    if is_module:
        return [sys.executable, "-m", *program]
    name = program[0]
    if name.endswith(".py") or (os.path.exists(name) and not _is_command(Path(name))):
        return [sys.executable, "--", *program]
    # This Python's own scripts come first, since its environment may not be activated.
    folders = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    if found := shutil.which(name, path=folders) or shutil.which(os.path.join(os.curdir, name)):
        _warn_of_another_python(found)
        return [found, *program[1:]]
    raise ValueError(f"{name}: there is no such script or command")


def _is_command(path: Path) -> bool:
    return path.is_file() and os.access(path, os.X_OK)


def _warn_of_another_python(command: str) -> None:
    with open(command, "rb") as file:
        shebang = re.match(rb"#! *(/\S*)/python[\d.]*\s", file.readline(4096))
    if shebang and os.fsdecode(shebang[1]) != os.path.dirname(sys.executable):
        print(
            f"metalheap run: {command} uses the Python in {os.fsdecode(shebang[1])}, "
            "so metalheap must be installed there too",
            file=sys.stderr,
        )


def _check_environment() -> None:
    """Fails now, in one line, for what would fail or do nothing inside `import torch`."""
    Settings.resolve()
    is_switched_on(FORESIGHT)
    is_switched_on(RECOMPUTE)
    parse_device(os.environ.get("METALHEAP_DEVICE", "").strip() or "cpu")
    if os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1") != "1":
        raise RuntimeError(
            "TORCH_DEVICE_BACKEND_AUTOLOAD stops torch from loading metalheap; unset it, "
            "or call metalheap.install() in the program"
        )
    if not metadata.entry_points(group="torch.backends", name="metalheap"):
        raise RuntimeError("torch cannot find metalheap's entry point; install metalheap with pip")
    if trace := os.environ.get(RECORD):
        path = Path(trace).expanduser()
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise ValueError(f"cannot record to {trace}: it must be a file in a writable folder")

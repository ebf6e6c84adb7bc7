"""The command line that every suite of benchmarks shares."""

import argparse
import contextlib
import dataclasses
import importlib.util
import math
import os
import signal
import sys
import textwrap
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from metalheap._bench import machine, results, runner, tables
from metalheap._bench.peers import BASELINE, METALHEAP, PEERS, Peer
from metalheap._bench.process import WorkloadFailedError
from metalheap._output import is_special, write_whole

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


@dataclasses.dataclass(frozen=True)
class Suite:
    name: str
    workloads: Sequence[str]
    make_workload: Callable[[str, str, float], runner.Workload]  # From name, device and scale.
    peers: Sequence[str] = tuple(PEERS)
    devices: Sequence[str] = ("cpu", "mps")
    more_tables: tables.MoreTables = tables.other_figures

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument
        add(
            "--workloads",
            type=_some_of(self.workloads),
            default=self.workloads,
            metavar="A,B",
            help=f"from: {', '.join(self.workloads)} (default: all)",
        )
        add_shared_arguments(parser, self.peers)
        add("--repeats", type=positive(int), default=3, metavar="N", help="default: 3")
        add(
            "--scale",
            type=positive(float),
            default=1.0,
            metavar="X",
            help="multiplies the number of steps; 0.1 gives a quick look",
        )
        add(
            "--rest",
            type=int,
            choices=range(61),
            default=3,
            metavar="SECONDS",
            help="between runs, so that none inherits another's warm pages (default: 3)",
        )
        add("--device", choices=self.devices, help="default: mps where it works, else cpu")
        add(
            "--output",
            type=Path,
            default=Path(f"{self.name}.json"),
            metavar="FILE",
            help="where to save the measurements (default: %(default)s)",
        )
        add(
            "--plot",
            type=_plot_path,
            metavar="FILE",
            help="a PNG, SVG or PDF file (default: a PNG beside the output)",
        )

    def run(self, args: argparse.Namespace) -> int:
        if args.load:
            return show(results.load(args.load), args.plot, self.more_tables)
        device = args.device or (machine.default_device() if "mps" in self.devices else "cpu")
        plot = args.plot or args.output.with_suffix(".png")
        if args.output.resolve() == plot.resolve():
            raise ValueError(f"the measurements and the plot would both be saved as {plot}")
        _check_output(plot)
        run = f"repeats {args.repeats}, scale {args.scale:g}, rest {args.rest} s"
        peers, measured = prepare(args, device, run)
        workloads = [self.make_workload(name, device, args.scale) for name in args.workloads]
        findings = runner.run_all(workloads, peers, args.repeats, args.rest)
        return collect(findings, measured, args.output, plot, self.more_tables)

    def main(self, description: str | None) -> int:
        """Runs the suite as a program of its own."""
        parser = argparse.ArgumentParser(description=description)
        self.add_arguments(parser)
        return explaining_errors(lambda: self.run(parser.parse_args()))


def add_shared_arguments(
    parser: argparse.ArgumentParser, peers: Sequence[str], known: Collection[str] = PEERS
) -> None:
    add, usual = parser.add_argument, ", ".join(peers)
    add("--peers", type=_some_of(known), default=peers, metavar="A,B", help=f"default: {usual}")
    add(
        "--baseline",
        type=baseline,
        metavar="FOLDER",
        help="also measure the metalheap that `pip install --target FOLDER` put there",
    )
    add("--load", type=Path, metavar="FILE", help="show saved measurements and run nothing")


def explaining_errors(main: Callable[[], int]) -> int:
    try:
        return main()
    except (OSError, ValueError, WorkloadFailedError) as error:
        sys.exit(str(error))


def prepare(
    args: argparse.Namespace, device: str, run: str, known: Mapping[str, Peer] = PEERS
) -> tuple[list[Peer], results.Results]:
    """The chosen peers that are present, and results that so far only describe the setup."""
    if args.output:
        _check_output(args.output)
    missing = {name: why for name in args.peers if (why := known[name].why_missing(device))}
    notice = "; ".join(f"{name}, because {why}" for name, why in missing.items())
    if len(missing) == len(args.peers):
        raise ValueError(f"no chosen peer can run: {notice}")
    if missing:
        print(textwrap.fill(f"Leaving out {notice}.", 100), file=sys.stderr)
    peers = [known[name] for name in args.peers if name not in missing]
    setup = machine.describe()
    setup["Run"] = f"device {device}, {run}, load average {os.getloadavg()[0]:.1f} at the start"
    if args.baseline:
        peers.append(args.baseline)
        setup["Baseline"] = args.baseline.build
    return peers, results.Results(setup, [peer.name for peer in peers], missing)


@contextlib.contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """So that the workers end too, and the tables are shown."""
    usual = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, usual)


@_unwinding_on_sigterm()
def collect(
    findings: runner.Findings,
    measured: results.Results,
    output: Path | None,
    plot: Path | None,
    more_tables: tables.MoreTables = tables.other_figures,
) -> int:
    """Saves as it goes, so that even a run that is killed keeps what it has."""
    run = measured.setup["Run"]
    measured.setup["Run"] += ", interrupted"
    try:
        for found in findings:
            for each in found:
                if isinstance(each, results.Failure):
                    print(f"{each.workload} failed on {each.peer}: {each.reason}", file=sys.stderr)
                    measured.failures.append(each)
                else:
                    measured.measurements.append(each)
            if output and not is_special(output):
                with contextlib.suppress(OSError):  # The last save reports it.
                    write_whole(output, measured.to_json().encode())
        measured.setup["Run"] = run
    finally:
        if measured.measurements or measured.failures:
            try:
                if output:
                    _save(output, measured.to_json().encode())
            finally:
                show(measured, plot, more_tables)
    return 0 if measured.is_sound() else 1


def show(
    measured: results.Results,
    plot: Path | None = None,
    more_tables: tables.MoreTables = tables.other_figures,
) -> int:
    print(tables.render(measured, more_tables), flush=True)
    if plot and measured.cases(per_call=False):
        if importlib.util.find_spec("matplotlib"):
            from metalheap._bench.plot import draw

            _save(plot, draw(measured, plot.suffix[1:].lower()))
        else:
            print("No plot was drawn, because matplotlib is not installed.", file=sys.stderr)
    return 0 if measured.is_sound() else 1


def _save(path: Path, content: bytes) -> None:
    write_whole(path, content)
    print(f"Saved {path}", file=sys.stderr)


def _check_output(path: Path) -> None:
    """Finds out now, and not after minutes of measuring."""
    if path.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise ValueError(f"cannot write {path}: its folder is missing or read-only")


def baseline(text: str) -> Peer:
    folder = Path(text).resolve()
    if not PathFinder.find_spec("_native", [str(folder / "metalheap")]):
        raise argparse.ArgumentTypeError(f"{text} holds no metalheap built for this Python")
    return dataclasses.replace(PEERS[METALHEAP], name=BASELINE, build=str(folder))


def _some_of(known: Collection[str]) -> Callable[[str], list[str]]:
    spellings = {name.lower(): name for name in known}

    def parse(text: str) -> list[str]:
        names = dict.fromkeys(name.strip().lower() for name in text.split(","))
        for name in names:
            if name not in spellings:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
        return [spellings[name] for name in names]

    return parse


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < kind(text) < math.inf:
            raise argparse.ArgumentTypeError(f"{text} is not a finite number above 0")
        return kind(text)

    return number


def _plot_path(text: str) -> Path:
    if Path(text).suffix.lower() not in _PLOT_SUFFIXES:
        raise argparse.ArgumentTypeError(f"{text} ends in none of {', '.join(_PLOT_SUFFIXES)}")
    return Path(text)

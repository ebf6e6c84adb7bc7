"""The one way to start a fresh process on a peer, and to call functions in it."""

import contextlib
import json
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from metalheap._bench import worker
from metalheap._bench.peers import Peer
from metalheap._bench.results import Measurement


class WorkloadFailedError(Exception):
    """A process gave no valid answer."""


class Process:
    """It imports `modules` at once, and then waits. `launcher` goes before its command."""

    def __init__(self, peer: Peer, modules: Sequence[str] = (), launcher: Sequence[str] = ()):
        self.peer = peer
        self.measurements: list[Measurement] = []
        self.on_progress: Callable[[str], None] = lambda text: None
        self._failure: str | None = None
        self._errors = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        job = json.dumps([sys.path, peer.build, modules])
        self._child = subprocess.Popen(
            [*launcher, sys.executable, worker.__file__, job],
            env=peer.environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
            errors="replace",
        )

    def ask(self, function: str, /, **arguments: object) -> Any:
        """Calls "module:name" there. Once one call has failed, all do."""
        if self._failure is None:
            with contextlib.suppress(BrokenPipeError):
                print(json.dumps([function, arguments]), file=self._child.stdin, flush=True)
            answer = self._read_answer()
        if self._failure is not None:
            raise WorkloadFailedError(self._failure)
        return answer

    def await_imports(self) -> None:
        self._read_answer()
        # The loader only warns, and stock would then be measured under the peer's name.
        for line in self._error_lines():
            if "cannot be preloaded" in line:
                self._failure = line

    def close(self) -> None:
        """Returns once the process has given back all its memory."""
        if not self._errors.closed:
            self._child.kill()
            self._child.communicate()
            self._errors.close()

    def _read_answer(self) -> Any:
        for line in self._child.stdout or ():
            match line.partition(" "):
                case worker.ANSWER, _, text:
                    return json.loads(text)
                case worker.MEASURED, _, text:
                    self.measurements.append(Measurement(peer=self.peer.name, **json.loads(text)))
                case worker.PROGRESS, _, text:
                    self.on_progress(json.loads(text))
                case worker.FAILED, _, text:
                    self._failure = json.loads(text)
                    return None
        status = self._child.wait()
        ending = f"{signal.strsignal(-status)}." if status < 0 else f"Exit status {status}."
        self._failure = " ".join([ending, *self._error_lines()[-1:]])

    def _error_lines(self) -> list[str]:
        self._errors.seek(0)
        return self._errors.read().strip().splitlines()


P = TypeVar("P", bound=Process)


@contextlib.contextmanager
def ready(starting: Iterable[P]) -> Iterator[list[P]]:
    """Lets all import at once, so that none does while another is timed, and ends them after."""
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(contextlib.closing(each)) for each in starting]
        for process in processes:
            process.await_imports()
        yield processes

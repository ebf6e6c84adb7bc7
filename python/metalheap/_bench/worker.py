"""What runs in every fresh process: it calls the functions that its standard input names.

It is run by its path, since `metalheap` may be another build, whose own harness differs.
"""

import importlib
import json
import pkgutil
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

# The lines of standard output that mean something are one of these words, a space, and JSON.
ANSWER, FAILED, MEASURED, PROGRESS = "answer", "raised", "measured", "progress"


def say(word: str, value: object) -> None:
    print(f"\n{word} {json.dumps(value)}", flush=True)  # A workload may have left a line open.


class _OtherBuild:
    """Finds metalheap in a folder, and its harness here. An editable install outranks sys.path."""

    def __init__(self, folder: str) -> None:
        self._homes = {"metalheap": [folder], "metalheap._bench": [str(Path(__file__).parents[1])]}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] != "metalheap":
            return None
        return PathFinder.find_spec(name, self._homes.get(name, path))


def _serve(path: list[str], build: str | None, modules: list[str]) -> None:
    sys.path[:] = path
    if build:
        sys.meta_path.insert(0, _OtherBuild(build))
    for module in modules:
        importlib.import_module(module)
    say(ANSWER, None)
    for line in sys.stdin:
        function, arguments = json.loads(line)
        say(ANSWER, pkgutil.resolve_name(function)(**arguments))


if __name__ == "__main__":
    try:
        _serve(*json.loads(sys.argv[1]))
    except Exception as error:
        say(FAILED, " ".join(f"{type(error).__name__}: {error}".split()))

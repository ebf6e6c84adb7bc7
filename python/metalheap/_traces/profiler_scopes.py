"""Who made a block, going by the spans of a profiler trace that enclose its allocation."""

import fnmatch
import functools
import re
import sys
from typing import NamedTuple

from metalheap._explain.generated import GENERATED_FILES
from metalheap._traces.schema import Owner

_BACKWARD = "autograd::engine::evaluate_function: "
OPTIMISER_STEP = "Optimizer.step#"
_MODULE = "nn.Module: "
_FRAME = re.compile(r"(.+)\((\d+)\): (.*)", re.DOTALL)
# The profiler cuts each file's name down to its package, so the folder no longer tells.
_LIBRARIES = {
    *("torch", "torchvision", "torchaudio", "numpy", "metalheap", "transformers", "diffusers"),
    *("accelerate", "peft", "timm", "lightning", "pytorch_lightning", "IPython", "ipykernel"),
    *sys.stdlib_module_names,
}


class Scope(NamedTuple):
    """What a thread is in the middle of."""

    place: str = ""
    module: str = ""
    operator: str = ""
    phase: str = ""
    """Forward, backward or optimiser, if known."""

    def owner(self, role: str) -> Owner:
        return Owner(self.place, self.module, self.operator, role)


class Scopes:
    """Takes spans and questions in the order of their times."""

    def __init__(self) -> None:
        self._stacks: dict[int, list[tuple[float, Scope]]] = {}
        self._forward: dict[int, Scope] = {}

    def at(self, thread: int, time: float) -> Scope:
        stack = self._stacks.setdefault(thread, [])
        while stack and stack[-1][0] < time:
            stack.pop()
        return stack[-1][1] if stack else Scope()

    def enter(
        self, thread: int, start: float, end: float, category: str, name: str, sequence: int
    ) -> None:
        """`sequence` pairs a backward operator with its forward one, and is negative for none."""
        scope = self.at(thread, start)
        if category == "python_function":
            if name.startswith(_MODULE):
                scope = scope._replace(module=name.removeprefix(_MODULE))
            elif place := _users_place(name):
                scope = scope._replace(place=place)
        elif name.startswith(OPTIMISER_STEP):
            scope = scope._replace(phase="optimiser")
        elif name.startswith(_BACKWARD):
            forward = self._forward.get(sequence, scope)
            scope = forward._replace(operator=name.removeprefix(_BACKWARD), phase="backward")
        elif category != "user_annotation" and not scope.operator:
            scope = scope._replace(operator=name, phase=scope.phase or "forward")
            if sequence >= 0:
                self._forward[sequence] = scope
        self._stacks[thread].append((end, scope))


@functools.lru_cache(maxsize=1 << 16)
def _users_place(frame: str) -> str:
    """Such as `train.py:12 in step`, or nothing for a library's frame."""
    if not (parts := _FRAME.fullmatch(frame)):
        return ""
    file, line, function = parts.groups()
    package = file.partition("/")[0].removesuffix(".py")
    is_library = package in _LIBRARIES or file.startswith(("<frozen", "<built-in"))
    is_library |= any(fnmatch.fnmatchcase(file, pattern) for pattern in GENERATED_FILES)
    return "" if is_library or "-packages/" in file else f"{file}:{line} in {function}"

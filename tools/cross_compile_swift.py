"""Compiles every Swift module for arm64 macOS 14, on Linux, so that its macOS branches are checked.

It uses nothing of Apple's SDK. The standard library is this toolchain's own interface, the C
headers come with the `ziglang` package, and `Metal` is the public interface of the stand-in. So
it checks our code against our reading of Metal, and nothing that it compiles can run.

    python tools/cross_compile_swift.py
"""

import graphlib
import hashlib
import importlib.metadata
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ROOT / "swift/Sources"
STAND_IN = ROOT / "swift/Tests/MetalStandIn"
TARGET = "arm64-apple-macos14.0"
SWIFT_6 = (
    *("-swift-version", "6", "-parse-as-library", "-O"),
    *(f"-disable-implicit-{name}-module-import" for name in ("concurrency", "string-processing")),
)

# With Objective-C interop the compiler insists on this type, which Linux's library lacks.
OBJC_POINTER = """
@frozen public struct AutoreleasingUnsafeMutablePointer<Pointee>: _Pointer {
  public var pointee: Pointee { get }
  public init(_: Builtin.RawPointer)
  public var _rawValue: Builtin.RawPointer
}
"""

# Each must be refused in these words, or the check has stopped checking.
MISTAKES = {
    "_ = sys_reserve_disk(0, 0, 0)": "cannot find 'sys_reserve_disk'",
    "_ = Int128(1)": "only available in macOS 15",
    "_ = MTLHeapDescriptor().length": "has no member 'length'",
}


class CompileError(Exception):
    """What the compiler said."""


def frontend(*arguments: object) -> None:
    command = ["swiftc", "-frontend", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        raise CompileError(result.stdout + result.stderr)


class MacToolchain:
    """An SDK and the modules compiled so far, in a scratch folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        description = json.loads(subprocess.check_output(["swiftc", "-print-target-info"]))
        resources = Path(description["paths"]["runtimeResourcePath"])
        zig = importlib.metadata.distribution("ziglang")
        (folder / "usr").mkdir()
        (folder / "usr/include").symlink_to(
            str(zig.locate_file("ziglang/lib/libc/include/any-darwin-any"))
        )
        for name in ("clang", "shims"):
            (folder / name).symlink_to(resources / name)
        self._options = (
            *("-target", TARGET, "-enable-objc-interop", f"-I{folder}"),
            *("-sdk", folder, "-resource-dir", folder, "-module-cache-path", folder / "cache"),
        )
        name = f"{description['target']['moduleTriple']}.swiftinterface"
        self._add_standard_library((resources / "linux/Swift.swiftmodule" / name).read_text())
        self._add_metal()

    def compile(self, module: str, sources: list[Path]) -> None:
        output = self._folder / module
        frontend(
            *("-c", "-warnings-as-errors", *SWIFT_6, *self._options),
            *(f"-I{c_module.parent}" for c_module in SOURCES.glob("*/module.modulemap")),
            *("-module-name", module, "-emit-module-path", f"{output}.swiftmodule"),
            *("-o", f"{output}.o", *sources),
        )

    def _add_standard_library(self, interface: str) -> None:
        # arm64 has no C functions for Float80, and a Mac wants the body of what is back-deployed.
        interface = re.sub(r"self = _stdlib_\w+l\(.*", "Builtin.unreachable()", interface)
        interface = re.sub(r"@backDeployed\(.*?\)", "", interface)
        interface = interface.replace(" -O ", " -Onone ", 1) + OBJC_POINTER
        # It takes longer than all the rest, so it is kept.
        kept = ROOT / "build/macos" / hashlib.sha256((TARGET + interface).encode()).hexdigest()[:16]
        if not kept.exists():
            self._add_interface("Swift", interface, "-parse-stdlib")
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(self._folder / "Swift.swiftmodule", kept)
        shutil.copy(kept, self._folder / "Swift.swiftmodule")

    def _add_metal(self) -> None:
        written = self._folder / "stand-in.swiftinterface"
        frontend(
            *("-typecheck", "-enable-library-evolution", *SWIFT_6, "-module-name", "Metal"),
            *("-emit-module-interface-path", written, *STAND_IN.rglob("*.swift")),
        )
        # The stand-in's imports serve its bodies, which an interface leaves out.
        self._add_interface("Metal", re.sub(r"(?m)^import (?!Swift$).*", "", written.read_text()))

    def _add_interface(self, module: str, interface: str, *options: str) -> None:
        interface = re.sub(r"-target \S+", f"-target {TARGET}", interface, count=1)
        interface = re.sub(r" -(disable-objc-interop|static)(?= )", "", interface)
        source = self._folder / f"{module}.retargeted.swiftinterface"
        source.write_text(interface)
        frontend(
            *("-compile-module-from-interface", source, "-module-name", module, *options),
            *(*self._options, "-o", self._folder / f"{module}.swiftmodule"),
        )


def modules_in_order() -> dict[str, list[Path]]:
    sources = {folder.name: sorted(folder.rglob("*.swift")) for folder in SOURCES.iterdir()}
    imports = {
        module: {name for file in files for name in re.findall(r"import (\w+)", file.read_text())}
        for module, files in sources.items()
    }
    order = graphlib.TopologicalSorter(imports).static_order()
    return {module: sources[module] for module in order if sources.get(module)}


def is_refused(toolchain: MacToolchain, file: Path, statement: str, complaint: str) -> bool:
    branch = f"#if os(macOS)\n{statement}\n#endif"
    file.write_text(f"import CSystem\nimport Metal\nfunc mistake() {{\n{branch}\n}}\n")
    try:
        toolchain.compile("Mistake", [file])
    except CompileError as error:
        return complaint in str(error)
    return False


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        try:
            toolchain = MacToolchain(Path(name))
            for module, sources in modules_in_order().items():
                toolchain.compile(module, sources)
                print(f"{module}: compiled for arm64 macOS", flush=True)
        except CompileError as error:
            sys.exit(str(error))
        for statement, complaint in MISTAKES.items():
            if not is_refused(toolchain, Path(name, "Mistake.swift"), statement, complaint):
                sys.exit(f"`{statement}` in a macOS branch should have drawn: {complaint}")
    print(f"{len(MISTAKES)} planted mistakes: all refused")


if __name__ == "__main__":
    main()

"""What the Makefile runs on machines unlike this one."""

import shutil
import subprocess
import sys

import pytest

from support import ROOT


@pytest.fixture
def make(tmp_path, fake):
    """Runs the Makefile in tmp_path, where the only programs are the test's own."""
    for name in ("Makefile", "tools", "pyproject.toml", "CMakeLists.txt"):
        (tmp_path / name).symlink_to(ROOT / name)
    for name in ("find", "touch", "xcode-select"):
        fake(name, "")
    fake("swift", 'echo "a warning" >&2; echo "$*"')
    (tmp_path / "tail").symlink_to(shutil.which("tail"))
    (tmp_path / ".venv/bin").mkdir(parents=True)
    fake(".venv/bin/pip", 'echo "pip with METALHEAP_WERROR=$METALHEAP_WERROR"')

    def run(*arguments):
        command = [shutil.which("make"), "--silent", *arguments]
        environment = {"PATH": str(tmp_path)}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return run


@pytest.fixture
def python(fake):
    """Adds a Python that claims a version, and says when it is asked for a venv."""

    def add(name, minor):
        pretend = f"import sys; sys.version_info = (3, {minor}, 6)"
        venv = f'[ "$2" = venv ] && echo "venv by {name}" && exit'
        fake(name, f'{venv}\n"{sys.executable}" -S -c "{pretend}; $2"')

    return add


@pytest.mark.parametrize(
    ("minors", "arguments", "chosen"),
    [
        ({"python3": 9, "python3.12": 12}, [], "python3.12"),
        ({"python3": 11, "python3.12": 12}, [], "python3"),
        ({"python3": 12, "mine": 11}, ["PYTHON=mine"], "mine"),
        ({"python3": 10}, [], None),
        ({"python3": 12, "mine": 9}, ["PYTHON=mine"], None),
    ],
)
def test_apples_python_is_passed_over(make, python, minors, arguments, chosen):
    for name, minor in minors.items():
        python(name, minor)
    result = make("build", *arguments)
    if chosen:
        assert (result.returncode, result.stdout.splitlines()[0]) == (0, f"venv by {chosen}")
    else:
        assert (result.returncode, result.stdout) == (2, "")
        assert "needs Python 3.11 or later" in result.stderr


def test_warnings_are_errors_only_on_request(make, python):
    python("python3", 12)
    usual = make("build", "test-swift").stdout
    assert usual.endswith("pip with METALHEAP_WERROR=\ntest --quiet --package-path swift\n")
    strict = make("build", "test-swift", "METALHEAP_WERROR=ON").stdout
    assert strict.endswith("=ON\ntest --quiet --package-path swift -Xswiftc -warnings-as-errors\n")


def test_a_failing_swift_test_is_shown_whole(make, fake):
    fake("swift", 'echo "the cause" >&2; echo "1 failed"; exit 1')
    result = make("test-swift")
    assert (result.returncode, result.stdout) == (2, "the cause\n1 failed\n")


def test_testing_is_found_in_the_command_line_tools(make, fake, tmp_path):
    fake("xcode-select", f'echo "{tmp_path}"')
    assert make("test-swift").stdout == "test --quiet --package-path swift\n"
    tools = tmp_path / "Library/Developer"
    (tools / "Frameworks/Testing.framework").mkdir(parents=True)
    flags = make("test-swift").stdout
    assert f"-Xswiftc -F -Xswiftc {tools}/Frameworks" in flags
    assert f"-Xlinker -rpath -Xlinker {tools}/Frameworks" in flags
    assert f"-Xlinker -rpath -Xlinker {tools}/usr/lib" in flags

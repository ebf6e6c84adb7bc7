import errno
import os
import sys
from pathlib import Path

import pytest

import metalheap
from metalheap._torch import adapter_cache, cpu, cuda_adapter
from metalheap._torch.builds import TorchBuild


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("METALHEAP_CACHE_DIR", str(tmp_path))
    return tmp_path


@pytest.fixture
def quick_compiler(tmp_path_factory, monkeypatch):
    """What is under test is the cache, and a real adapter takes a quarter of a minute."""
    script = tmp_path_factory.mktemp("compiler") / "cxx"
    script.write_text('#!/bin/sh\nfor output; do :; done\necho "a whole adapter" > "$output"\n')
    script.chmod(0o755)
    monkeypatch.setenv("CXX", str(script))


def test_a_build_says_so_once_and_then_needs_no_compiler(
    quick_compiler, monkeypatch, cache, capsys
):
    built = cpu.build()
    monkeypatch.setenv("CXX", "absent-compiler")
    assert cpu.build() == built
    assert list(cache.iterdir()) == [built]
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("metalheap: compiling the cpu adapter for torch")


def test_it_says_so_before_the_compiler_runs(monkeypatch, capsys):
    monkeypatch.setenv("CXX", "false")
    with pytest.raises(metalheap.InstallError):
        cpu.build()
    assert "compiling the cpu adapter" in capsys.readouterr().err


@pytest.fixture
def make_torch(tmp_path_factory):
    def make(version="2.16.0+cu130", library="one build"):
        folder = tmp_path_factory.mktemp("torch")
        (folder / "version.py").write_text(f"__version__ = {version!r}\ncuda = '13.0'\n")
        (folder / "lib").mkdir()
        (folder / "lib/libc10.so").write_text(library)
        return TorchBuild.in_folder(folder)

    return make


@pytest.fixture
def prebuild(quick_compiler, tmp_path_factory, monkeypatch):
    """Puts an adapter where a wheel has them, and takes the compiler away."""
    monkeypatch.setattr(adapter_cache, "PREBUILT", tmp_path_factory.mktemp("prebuilt"))

    def put(adapter, torch):
        built = adapter.build(torch)
        monkeypatch.setenv("CXX", "absent")
        return built.replace(adapter_cache.PREBUILT / built.name)

    return put


@pytest.mark.parametrize("change", [{"version": "2.16.1+cu130"}, {"library": "another build"}])
def test_a_prebuilt_adapter_serves_only_its_own_torch(prebuild, make_torch, change):
    prebuilt = prebuild(cpu.ADAPTER, make_torch())
    assert cpu.ADAPTER.build(make_torch()) == prebuilt
    with pytest.raises(metalheap.InstallError, match=r"one for 2\.16\.0\+cu130\).*C\+\+ compiler"):
        cpu.ADAPTER.build(make_torch(**change))


def test_a_prebuilt_cuda_adapter_needs_no_headers(prebuild, make_torch, monkeypatch):
    monkeypatch.setattr(cuda_adapter, "header_flags", lambda major: [f"-I/builder/cu{major}"])
    prebuilt = prebuild(cuda_adapter.ADAPTER, make_torch())
    monkeypatch.setattr(cuda_adapter, "header_flags", lambda _: pytest.fail("it sought headers"))
    assert cuda_adapter.ADAPTER.build(make_torch()) == prebuilt


def test_a_damaged_prebuilt_adapter_is_named_or_passed_over(prebuild, monkeypatch, cache):
    compiler = os.environ["CXX"]
    os.truncate(prebuilt := prebuild(cpu.ADAPTER, None), 5)
    with pytest.raises(metalheap.InstallError, match=r"prebuilt.* is damaged or cut short"):
        cpu.build()
    monkeypatch.setenv("CXX", compiler)
    assert cpu.build().parent == cache and prebuilt.exists()


def of_another_user(adapter, monkeypatch):
    stat = Path.stat

    def with_another_owner(path, **options):
        fields = list(stat(path, **options))
        return os.stat_result([*fields[:4], 54321, *fields[5:]] if path == adapter else fields)

    monkeypatch.setattr(Path, "stat", with_another_owner)


def unreadable(adapter, monkeypatch):
    read_bytes = Path.read_bytes

    def refusing(path):
        if path == adapter:
            raise PermissionError(errno.EACCES, "Permission denied")
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", refusing)


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda adapter, _: os.truncate(adapter, 5), "is damaged or cut short"),
        (lambda adapter, _: adapter.write_text("a wHole adapter\n"), "is damaged or cut short"),
        (of_another_user, "belongs to another user"),
        (unreadable, "cannot be read"),
    ],
)
def test_an_unsound_adapter_is_made_again_or_named(
    quick_compiler, monkeypatch, cache, capsys, spoil, fault
):
    spoil(adapter := cpu.build(), monkeypatch)
    with monkeypatch.context() as patch:
        patch.setenv("CXX", "absent")
        with pytest.raises(metalheap.InstallError, match=f"{fault}.*cannot be made again"):
            cpu.build()
    assert cpu.build().read_text() == "a whole adapter\n"
    assert f"because the adapter {adapter} {fault}" in capsys.readouterr().err
    assert list(cache.iterdir()) == [adapter]


def test_a_chosen_folder_can_be_read_by_the_user_who_runs_the_image(
    quick_compiler, monkeypatch, cache
):
    monkeypatch.setenv("METALHEAP_CACHE_DIR", str(cache / "new"))
    usual = os.umask(0o022)
    try:
        built = cpu.build()
    finally:
        os.umask(usual)
    assert [path.stat().st_mode & 0o777 for path in (built.parent, built)] == [0o755, 0o755]


def test_a_folder_that_cannot_be_used_is_named(quick_compiler, monkeypatch, cache):
    (cache / "loop").symlink_to("loop")
    monkeypatch.setenv("METALHEAP_CACHE_DIR", str(cache / "loop"))
    with pytest.raises(metalheap.InstallError, match=r"loop cannot be read.*METALHEAP_CACHE_DIR"):
        cpu.build()


@pytest.mark.parametrize(
    ("compiler", "cause"), [("absent", "missing"), ("false", "did not compile")]
)
def test_a_compiler_that_fails_is_named_and_leaves_nothing(monkeypatch, cache, compiler, cause):
    monkeypatch.setenv("CXX", compiler)
    with pytest.raises(metalheap.InstallError, match=cause):
        cpu.build()
    assert list(cache.iterdir()) == []


@pytest.mark.parametrize("variable", ["HOME", "XDG_CACHE_HOME"])
def test_the_default_cache_is_the_users_and_is_made_for_a_build(monkeypatch, tmp_path, variable):
    monkeypatch.delenv("METALHEAP_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv(variable, str(tmp_path))
    under_home = "Library/Caches" if sys.platform == "darwin" else ".cache"
    folder = tmp_path / (under_home if variable == "HOME" else "") / "metalheap"
    monkeypatch.setenv("CXX", "absent")
    with pytest.raises(metalheap.InstallError, match="missing"):
        cpu.build()
    assert list(tmp_path.iterdir()) == []
    monkeypatch.setenv("CXX", "false")
    with pytest.raises(metalheap.InstallError, match="did not compile"):
        cpu.build()
    assert folder.stat().st_mode & 0o777 == 0o700

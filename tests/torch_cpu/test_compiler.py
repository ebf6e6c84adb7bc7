import sys

import pytest

import metalheap
from metalheap._torch import cpu


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("METALHEAP_CACHE_DIR", str(tmp_path))
    return tmp_path


def test_a_built_adapter_needs_no_compiler(monkeypatch, cache):
    built = cpu.build()
    monkeypatch.setenv("CXX", "absent-compiler")
    assert cpu.build() == built
    assert list(cache.iterdir()) == [built]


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

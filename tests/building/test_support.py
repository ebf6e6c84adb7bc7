"""The suite's own helpers fail when they should."""

import subprocess

import pytest

import support


@pytest.mark.parametrize(
    ("body", "complaint"),
    [("pass", "only 2 of 3 ran"), ("pytest.skip()", "1 skipped"), ("assert False", "exit 1")],
)
def test_a_nested_run_counts_its_tests(tmp_path, monkeypatch, body, complaint):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-k test_one")
    file = tmp_path / "test_nested.py"
    file.write_text(f"import pytest\ndef test_one(): pass\ndef test_two(): {body}\n")
    with pytest.raises(AssertionError, match=complaint):
        support.run_pytest(file, at_least=3)


def test_a_build_is_reused_until_a_header_or_a_flag_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(support, "ROOT", tmp_path)
    (tmp_path / "main.c").write_text('#include "value.h"\nint main(void) { return VALUE; }\n')

    def build(value, *flags):
        (tmp_path / "value.h").write_text(f"#define VALUE {value}\n")
        program = support.build_once("main", ["cc", *flags, tmp_path / "main.c"])
        assert subprocess.call([program]) == value
        return program.stat().st_ino

    assert build(1) == build(1)
    assert len({build(1), build(2), build(1, "-O2")}) == 3

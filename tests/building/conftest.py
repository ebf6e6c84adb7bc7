import pytest


@pytest.fixture
def fake(tmp_path):
    """Puts a shell script in tmp_path, which is a test's whole PATH."""

    def write(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return write

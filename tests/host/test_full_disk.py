"""A disk that others fill, on real file systems in small images."""

import shutil
import subprocess

import pytest

from support import MIB, run_python

PROGRAM = """
    import contextlib, ctypes, os, subprocess, sys

    image, folder = sys.argv[1:]
    new_mounts = 0x20000
    if ctypes.CDLL(None).unshare(new_mounts) or subprocess.call(
        f"mount --make-rprivate / && mount -o loop {image} {folder}", shell=True
    ):
        sys.exit(77)

    import pytest, metalheap
    from host_forks import are_all, filled, waiting
    from support import MIB

    try:
        heap = metalheap.Allocator(memory_limit="2MiB", spill_dir=folder)
    except ValueError as error:
        assert "Btrfs before Linux 6.17" in str(error)
        sys.exit()
    array = filled(heap, 1, 16 * MIB)
    subprocess.check_call(["sync", "-f", folder])
    first = waiting(lambda: are_all([array], 1))

    with open(f"{folder}/filler", "wb", buffering=0) as filler:
        for size in (MIB, 4096, MIB, 4096):
            with contextlib.suppress(OSError):
                while True:
                    filler.write(bytes(size))
            subprocess.call(["sync", "-f", folder])

    for value in (2, 3):
        array.fill(value)
        subprocess.call(["sync", "-f", folder])
    with pytest.raises(metalheap.OutOfMemoryError, match=folder):
        heap.allocate(32 * MIB)
    second = waiting(lambda: are_all([array], 3))
    array.fill(4)
    assert first() and second() and are_all([array], 4)
"""


@pytest.mark.parametrize(("kind", "size"), [("ext4", 128), ("xfs", 300), ("btrfs", 256)])
def test_it_is_an_error_and_never_a_signal(spill_dir, kind, size):
    if not shutil.which(f"mkfs.{kind}"):
        pytest.skip(f"it needs mkfs.{kind}")
    image, folder = spill_dir / "image", spill_dir / "mounted"
    folder.mkdir()
    with image.open("wb") as file:
        file.truncate(size * MIB)
    subprocess.run([f"mkfs.{kind}", "-q", image], check=True, capture_output=True)
    result = run_python(PROGRAM, image, folder, check=False)
    if result.returncode == 77:
        pytest.skip(f"it needs to mount an image, which root can: {result.stderr.strip()}")
    assert result.returncode == 0, result.stderr

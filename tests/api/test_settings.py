import dataclasses

import pytest

import metalheap
from metalheap._sizes import format_size, parse_size
from support import GIB, MIB
from torch_forks import run_after_torch


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("6GiB", 6 * GIB),
        ("6 GB", 6 * 10**9),
        ("6g", 6 * GIB),
        ("6Gi", 6 * GIB),
        ("1.5G", 3 * GIB // 2),
        ("512mb", 512 * 10**6),
        (" .5 kib ", 512),
        ("80%", 800),
        ("4096", 4096),
        ("100 bytes", 100),
        ("1_000", 1000),
        ("2e9", 2 * 10**9),
        (2e9, 2 * 10**9),
    ],
)
def test_sizes_are_read_as_people_type_them(text, size):
    assert parse_size(text, total=1000) == size


def test_sizes_are_written_in_binary_units():
    assert [format_size(size) for size in (0, 1024, 3 * GIB // 2)] == [
        "0 B",
        "1.00 KiB",
        "1.50 GiB",
    ]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("memory_limit", bad) for bad in ("", "lots", "-1G", "1,5G", "6 GiBs", "9" * 5000)],
        *[("memory_limit", bad) for bad in (0, -1, 0.8, float("nan"), 2**70, True, [1])],
        ("policy", "fastest"),
        ("permit_exceeding_system_ram", "maybe"),
        ("spill_dir", "a\0b"),
        ("spill_dir", 3),
        ("spill_limit", "0%"),
        ("max_buffer_length", -5),
        ("idle_seconds", 0),
        ("flush_timeout", "never"),
        ("like", "metal"),
        ("private_storage", True),
    ],
    ids=lambda value: str(value)[:20].replace("\0", ""),
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        metalheap.Allocator(**{name: value})


def test_an_unknown_device_is_named():
    with pytest.raises(ValueError, match="tpu"):
        metalheap.Allocator("tpu")


def test_variables_fill_in_what_arguments_leave_out(monkeypatch):
    monkeypatch.setenv("METALHEAP_MEMORY_LIMIT", "8MiB")
    monkeypatch.setenv("METALHEAP_PERMIT_EXCEEDING_SYSTEM_RAM", "off")
    with pytest.raises(metalheap.OutOfMemoryError):
        metalheap.Allocator().allocate(16 * MIB)
    assert metalheap.Allocator(memory_limit="32MiB").stats().limit == 32 * MIB
    monkeypatch.setenv("METALHEAP_POLICY", "fastest")
    with pytest.raises(ValueError, match="METALHEAP_POLICY"):
        metalheap.Allocator()


def test_a_refused_limit_changes_nothing():
    heap = metalheap.Allocator(memory_limit="8MiB")
    with pytest.raises(ValueError, match="memory_limit"):
        heap.set_memory_limit("soon")
    assert heap.stats().limit == 8 * MIB
    heap.set_memory_limit(None)
    assert heap.stats().limit > 8 * MIB


def test_stats_are_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        metalheap.Allocator().stats().live = 1


@pytest.mark.parametrize("device", ["cpu", "cpu:0"])
def test_a_later_install_changes_only_what_it_names(device):
    program = """
        import sys, metalheap, pytest
        metalheap.install("cpu", max_buffer_length="64MiB")
        metalheap.set_memory_limit("256MiB", sys.argv[1])
        metalheap.install("cpu", idle_seconds=5)
        with pytest.raises(ValueError, match="/no/such/folder"):
            metalheap.install("cpu", memory_limit="16MiB", spill_dir="/no/such/folder")
        counters = metalheap._install.allocator_for("cpu").stats()
        print(counters["limit"] >> 20, counters["max_buffer_length"] >> 20)
    """
    assert run_after_torch(program, device).stdout.split() == ["256", "64"]

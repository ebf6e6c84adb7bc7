"""What an allocator says when memory runs short."""

import random
import re

import pytest

import metalheap
from metalheap._sizes import parse_size
from support import KIB, MIB

SIZE = r"[\d.]+ (?:bytes|[KMGT]iB)"


def failure(program):
    with pytest.raises(metalheap.OutOfMemoryError) as caught:
        program()
    message = str(caught.value)
    sums = re.findall(
        rf"[;:] ((?:[a-z ]*{SIZE}[a-z ]*[-+] )+[a-z ]*{SIZE}[a-z ]*)= \D*({SIZE})", message
    )
    assert sums, message
    for left, right in sums:
        terms = re.findall(rf"([-+]?) ?[a-z ]*({SIZE})", left)
        values = [(-1 if sign == "-" else 1) * in_bytes(size) for sign, size in terms]
        assert sum(values) == pytest.approx(in_bytes(right), abs=max(values) / 50), message
    assert "install(explain=True)" in message and "metalheap run --explain" in message
    return message


def in_bytes(text):
    return 0 if text == "0 bytes" else parse_size(text.removesuffix(" bytes"), 0)


@pytest.fixture
def heap():
    return metalheap.Allocator("virtual", memory_limit="1GiB", permit_exceeding_system_ram=False)


def step(heap, batch, layers=24):
    """Keeps an activation for each layer, among temporaries, and returns the last."""
    saved = []
    for _ in range(layers):
        temporary = heap.allocate(batch // 2)
        saved.append(heap.allocate(batch))
        del temporary
    return saved[-1]


@pytest.mark.parametrize(("batch", "steps_before"), [(8 * MIB, 0), (8 * MIB, 300), (64 * KIB, 0)])
def test_a_leak_is_called_one(heap, batch, steps_before):
    def program():
        heap.set_memory_limit(128 * batch)
        kept = [heap.allocate(64 * batch)]
        for _ in range(steps_before):
            step(heap, batch)
        while True:
            kept.append(step(heap, batch))

    message = failure(program)
    assert "looks like a leak" in message and "smaller" not in message


@pytest.mark.parametrize("seed", range(5))
def test_a_step_that_is_too_large_is_called_a_peak(heap, seed):
    def program():
        sizes, kept = random.Random(seed), [heap.allocate(100 * MIB)]
        for count in range(100):
            latest = step(heap, sizes.randrange(MIB, 24 * MIB))
            if count == 2:
                kept.append(heap.allocate(200 * MIB))
        return latest, step(heap, 40 * MIB)

    message = failure(program)
    assert "use a smaller batch" in message and "leak" not in message


def test_a_leak_too_small_to_matter_is_not_blamed(heap):
    kept = [step(heap, MIB) for _ in range(100)]
    assert "looks like a peak" in failure(lambda: heap.allocate(2048 * MIB)) and kept


def test_a_first_climb_could_be_either(heap):
    message = failure(lambda: step(heap, 50 * MIB))
    assert "If that took many steps it is a leak" in message and "make the step smaller" in message


def test_the_setting_that_binds_is_named(make):
    heap = make(memory_limit="16MiB", spill_limit="16MiB")
    message = failure(lambda: [heap.allocate(8 * MIB) for _ in range(5)])
    assert "the limit 16.00 MiB that memory_limit sets" in message
    assert "the spill limit of 16.00 MiB" in message
    assert message.count("raise ") == 2 and "raise memory_limit, or raise spill_limit" in message


def test_the_device_that_binds_is_named():
    heap = metalheap.Allocator("virtual", permit_exceeding_system_ram=False)
    message = failure(lambda: [heap.allocate(heap.max_buffer_length) for _ in range(9)])
    assert "What binds is the device's size" in message
    assert "memory_limit" not in message and "allow paging" in message


def test_the_hosts_own_bound_is_named():
    heap = metalheap.Allocator("host", permit_exceeding_system_ram=False)
    message = failure(lambda: heap.allocate(heap.max_buffer_length))
    assert re.search(r"What binds is the (machine's|cgroup's)", message)

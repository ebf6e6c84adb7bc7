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
    assert message.startswith("out of memory: could not find ") and len(message) < 480
    assert "metalheap run --explain" in message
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
    assert "has grown steadily" in message and "so look for tensors that are kept" in message
    assert "smaller" not in message.partition("If this is the first step")[0]


def test_a_rise_too_long_for_one_step_gets_no_other_advice(heap):
    def program():
        kept = []
        while True:
            kept.append(step(heap, 2 * MIB))

    message = failure(program)
    assert "has grown steadily" in message and "smaller" not in message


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
    assert "make the batch smaller." in message and "kept" not in message


def test_a_leak_too_small_to_matter_is_not_blamed(heap):
    kept = [step(heap, MIB) for _ in range(100)]
    assert "kept" not in failure(lambda: heap.allocate(2048 * MIB)) and kept


def test_a_first_climb_could_be_either(heap):
    message = failure(lambda: step(heap, 50 * MIB))
    assert "make the batch smaller, unless there are tensors that are kept" in message


def test_the_setting_that_binds_is_named(make):
    heap = make(memory_limit="16MiB", spill_limit="16MiB")
    message = failure(lambda: [heap.allocate(8 * MIB) for _ in range(5)])
    assert "take 32 MiB, which is more than the 16 MiB that memory_limit allows" in message
    assert "the spill limit of 16 MiB" in message
    assert message.lower().count("raise ") == 1 and "raise spill_limit" in message.lower()


def test_the_device_that_binds_is_named():
    heap = metalheap.Allocator("virtual", permit_exceeding_system_ram=False)
    message = failure(lambda: [heap.allocate(heap.max_buffer_length) for _ in range(9)])
    assert "that the device's size leaves" in message
    assert "memory_limit" not in message and "allow paging" in message.lower()


def test_the_hosts_own_bound_is_named():
    heap = metalheap.Allocator("host", permit_exceeding_system_ram=False)
    message = failure(lambda: heap.allocate(heap.max_buffer_length))
    sizes = re.search(
        rf"of the ({SIZE}) that the (?:machine's|cgroup's).* Of ({SIZE}) in all, "
        rf"others hold ({SIZE}) and ({SIZE}) is in reserve",
        message,
    )
    limit, total, others, reserve = map(in_bytes, sizes.groups())
    assert limit + others + reserve == pytest.approx(total, rel=0.02)

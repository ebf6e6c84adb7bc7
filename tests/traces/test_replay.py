"""`metalheap replay`, through the command line."""

import json
import random
import sys

import pytest

from metalheap._cli import main
from metalheap._traces.replay import DEVICES
from support import MIB, run_python


@pytest.fixture
def replay(tmp_path, capsys):
    def replay(trace, *options):
        if isinstance(trace, list):
            (tmp_path / "trace.csv").write_text("\n".join(["op,id,bytes,stream", *trace]))
            trace = tmp_path / "trace.csv"
        assert main(["replay", str(trace), "--json", *options]) == 0
        return json.loads(capsys.readouterr().out)

    return replay


def steps(count, size):
    return [row for n in range(count) for row in (f"alloc,{n},{size}", f"free,{n}")]


@pytest.mark.parametrize("policy", ["adaptive", "mps"])
@pytest.mark.parametrize("like", DEVICES)
def test_the_figures_match_a_simple_model(replay, like, policy):
    draw = random.Random(1)
    rows, live, sizes, peak = ["alloc,empty,0", "free,empty"], {}, [], 0
    for block in range(600):
        if live and draw.random() < 0.45:
            del live[victim := draw.choice(list(live))]
            rows.append(f"free,{victim}")
        else:
            sizes.append(live.setdefault(block, int(2 ** draw.uniform(0, 27))))
            rows.append(f"alloc,{block},{sizes[-1]},{draw.randrange(2)}")
            peak = max(peak, sum(live.values()))
    result = replay(rows, "--like", like, "--policy", policy, "--check", "--lag", "5")
    assert (result["like"], result["policy"]) == (like, policy)
    assert (result["requests"], result["allocated_bytes"]) == (len(sizes) + 1, sum(sizes))
    assert peak == result["peak_live"] <= result["peak_held"] <= result["committed"]
    assert result["device_calls"] >= result["heaps_made"] + result["heaps_released"] > 0
    assert (result["buffers_made"] > 0) == (like == "metal")


def test_small_blocks_freed_in_any_order_make_room_for_a_large_one(replay):
    blocks = range(20_000)
    rounds = [
        [f"alloc,{n},{1000 + 1000 * (n % 3)}" for n in blocks]
        + [f"free,{n}" for n in random.Random(seed).sample(blocks, len(blocks))]
        for seed in range(2)
    ]
    result = replay([*rounds[0], *rounds[1], f"alloc,large,{64 * MIB}"])
    assert result["peak_held"] <= 68 * MIB


def test_the_policy_reaches_the_allocator(replay):
    assert replay(steps(1, 16 * MIB), "--policy", "mps")["peak_held"] == 1024 * MIB
    assert replay(steps(1, 16 * MIB))["peak_held"] == 16 * MIB


def test_the_threshold_reaches_the_mps_policy_and_no_other(replay, tmp_path, capsys):
    threshold = ("--large-alloc-threshold", "16MiB")
    assert replay(steps(1, 16 * MIB), "--policy", "mps", *threshold)["peak_held"] == 16 * MIB
    assert main(["replay", str(tmp_path / "trace.csv"), *threshold]) == 1
    assert "is a setting of --policy mps" in capsys.readouterr().err


def test_late_frees_hold_memory_until_a_limit_flushes_them(replay):
    rows = [row for n in range(20) for row in (f"alloc,{n},{16 * MIB},{n}", f"free,{n}")]
    prompt, late = (replay(rows, "--like", "cuda", "--lag", lag) for lag in ("0", "5"))
    assert prompt["peak_held"] < 6 * 16 * MIB <= late["peak_held"]
    limited = replay(rows, "--like", "cuda", "--lag", "5", "--memory-limit", "48MiB")
    assert limited["peak_held"] <= 48 * MIB
    assert limited["flushes"] > 0


def test_past_the_limit_it_pages_or_names_the_line(replay, tmp_path, capsys):
    rows = [f"alloc,{n},{16 * MIB}" for n in range(3)]
    assert replay(rows, "--memory-limit", "32MiB")["peak_spilled"] == 16 * MIB
    trace = str(tmp_path / "trace.csv")
    assert main(["replay", trace, "--memory-limit", "32MiB", "--no-paging"]) == 1
    assert capsys.readouterr().err.startswith(f"metalheap replay: {trace}, line 4: ")


def test_the_text_gives_the_ratio_to_the_optimum(tmp_path, capsys):
    problem = tmp_path / "tiny.4.csv"
    problem.write_text("id,lower,upper,size\n0,0,2,2\n1,1,3,2\n2,2,4,2\n")
    assert main(["replay", str(problem), "--scale", str(MIB)]) == 0
    text = capsys.readouterr().out
    assert "offline optimum  4.00 MiB (peak held is 1.000 times it)" in text
    assert "overlap          none" in text


@pytest.mark.parametrize("like", DEVICES)
def test_tight_placement_problems_are_placed_with_no_overlap(replay, like, tmp_path):
    draw, problem = random.Random(0), tmp_path / "tiles.1048576.csv"
    for _ in range(4):
        # Cutting a rectangle of time and space at random leaves buffers that fill it exactly.
        tiles = [(0, 1 << 20, 1 << 20)]
        while len(tiles) < 300:
            lower, upper, size = tile = tiles.pop(draw.randrange(len(tiles)))
            moment, part = draw.randrange(lower, upper), draw.randrange(size)
            by_time = [(lower, moment, size), (moment, upper, size)]
            by_size = [(lower, upper, part), (lower, upper, size - part)]
            tiles += draw.choice([by_time, by_size]) if part and moment > lower else [tile]
        rows = (",".join(map(str, (number, *tile))) for number, tile in enumerate(tiles))
        problem.write_text("\n".join(["id,lower,upper,size", *rows]))
        result = replay(problem, "--scale", "1024", "--like", like)
        assert result["overlap_checked"]
        assert result["peak_live"] == result["optimum"] == 1024 * MIB
        assert result["held_over_optimum"] == result["peak_held"] / result["optimum"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_memory_does_not_follow_the_length_of_the_trace(tmp_path):
    program = """
        import sys
        from metalheap._cli import main
        from metalheap._bench.kernel import status_bytes
        assert main(["replay", sys.argv[1]]) == 0 and "torch" not in sys.modules
        print(status_bytes("VmHWM"))
    """
    peaks = []
    for count in (50_000, 500_000):
        (tmp_path / "long.csv").write_text("\n".join(["op,id,bytes", *steps(count, 100_000)]))
        peaks.append(int(run_python(program, tmp_path / "long.csv").stdout.split()[-1]))
    assert peaks[1] < peaks[0] + 6 * MIB


def training(units):
    """Each of 40 layers keeps an activation for the way back, and uses a temporary."""
    for unit in units:
        for layer in range(40):
            yield from (f"alloc,t,{3 * unit}", f"alloc,{layer},{4 * unit}", "free,t")
        for layer in reversed(range(40)):
            yield from (f"alloc,g,{5 * unit}", f"free,{layer}", "free,g")


@pytest.mark.parametrize("lag", ["10", "100", "10000"])
def test_on_metal_it_waits_instead_of_growing(replay, lag):
    draw = random.Random(0)
    rows = list(training(draw.randrange(2 * MIB, 8 * MIB) for _ in range(60)))
    prompt = replay(rows, "--like", "metal")
    ours, stock = (
        replay(rows, "--like", "metal", "--lag", lag, "--policy", policy, "--check")
        for policy in ("adaptive", "mps")
    )
    assert (prompt["waits"], prompt["gpu_idle_share"], stock["waits"]) == (0, 0, 0)
    assert ours["peak_held"] <= min(1.1 * prompt["peak_held"], stock["peak_held"])
    assert ours["flushes"] < ours["waits"] < ours["requests"] / 2


def lengthening_attention(steps):
    """A few operations to a step, on scores whose size is never the same twice."""
    for length in range(256, 256 + 2 * steps, 2):
        row, scores = 32 * 64 * 4 * length, 32 * 4 * length**2
        yield from (f"alloc,q,{row}", f"alloc,s,{scores}", "free,q", f"alloc,p,{scores}")
        yield from ("free,s", f"alloc,o,{row}", "free,p", "free,o")


@pytest.mark.parametrize("steps", [5, 100])
@pytest.mark.parametrize("lag", ["3", "30", "1000"])
def test_on_metal_waiting_leaves_the_gpu_little_idle(replay, lag, steps):
    result = replay(list(lengthening_attention(steps)), "--like", "metal", "--lag", lag)
    assert result["waits"] > 0
    assert result["gpu_idle_share"] <= 0.041


def test_the_idle_share_follows_the_assumed_costs(replay):
    result = replay(list(lengthening_attention(100)), "--like", "metal", "--lag", "30")
    busy = result["requests"] * 20e-6 + result["allocated_bytes"] / 100e9
    assert 0 < result["gpu_idle_share"] == pytest.approx(result["flushes"] * 500e-6 / busy)


def test_on_metal_a_lag_is_cut_at_32_command_buffers(replay):
    rows = [row for n in range(2000) for row in (f"alloc,{n},{256 * (n + 1)}", f"free,{n}")]
    short, full, longer = (
        replay(rows, "--like", "metal", "--policy", "mps", "--lag", lag)["peak_held"]
        for lag in ("256", "528", "10000")
    )
    assert short < full == longer

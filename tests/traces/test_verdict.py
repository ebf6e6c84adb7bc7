"""`replay --machine`, `--batch-scale` and `--scale`."""

import json

import pytest

from metalheap._cli import main
from support import GIB, MIB

HEADER = "# metalheap trace version=2 device=host\nop,id,bytes,stream,microseconds,owner,name\n"


def training(steps=4):
    """1 GiB of weights, and at each step 2 GiB of activations and a gradient."""
    rows = [f"alloc,1,{GIB},0,0,,"]
    for block in range(10, 10 * steps + 10, 10):
        rows += [f"alloc,{block + n},{GIB // 4},0,0,," for n in range(8)]
        rows += [f"alloc,{block + 8},{GIB},0,0,,", *(f"free,{block + n},,,0,," for n in range(9))]
    return rows


@pytest.fixture
def replay(tmp_path, capsys):
    def run(rows, *options):
        (tmp_path / "t.csv").write_text(HEADER + "\n".join([*rows, "end,,,,0,,\n"]))
        status = main(["replay", str(tmp_path / "t.csv"), "--json", *options])
        output = capsys.readouterr()
        return json.loads(output.out) if status == 0 else output.err

    return run


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ("--machine 5GiB", "fits"),
        ("--machine 4GiB", "pages"),
        ("--machine 4GiB --no-paging", "fails"),
        ("--machine 4GiB --batch-scale 0.5", "fits"),
        ("--machine 5GiB --memory-limit 3GiB", "pages"),
        ("--machine 5GiB --like metal", "pages"),
        ("--machine 1GiB --like metal", "fails"),
    ],
)
def test_the_verdict(replay, options, verdict):
    assert replay(training(), *options.split())["verdict"] == verdict


def test_the_rest_of_the_process_takes_room_but_mapped_files_do_not(replay):
    outside = [f"outside,,{GIB},,0,,anonymous", f"outside,,{3 * GIB},,0,,files"]
    result = replay(training() + outside, "--machine", "5GiB")
    assert (result["verdict"], result["outside"]) == ("pages", GIB)
    assert result["room"] == 4 * GIB - 512 * MIB
    assert any("1.00 GiB outside the allocator" in each for each in result["assumptions"])


def test_a_request_that_ended_the_recording_counts(replay):
    result = replay([f"alloc,1,{GIB},0,0,,", f"oom,,{8 * GIB},,0,,device"], "--machine", "8GiB")
    assert (result["verdict"], result["peak_live"]) == ("pages", 9 * GIB)
    assert any("the rest of the job is unknown" in each for each in result["assumptions"])


@pytest.mark.parametrize(
    ("option", "gibs"), [("--batch-scale=0.5", 3), ("--batch-scale=2", 6), ("--scale=1/4", 1)]
)
def test_scaling_the_batch_leaves_weights_and_gradients_alone(replay, option, gibs):
    assert replay(training(), option)["peak_live"] == gibs * GIB


def test_roles_tell_apart_blocks_of_one_size(replay):
    rows = ["role,,,,0,1,weight", "role,,,,0,2,activation"]
    rows += [f"alloc,1,{GIB},0,0,1,", "alloc,2,0,0,0,,", "alloc,3,0,0,0,,"]
    rows += [f"alloc,4,{GIB},0,0,2,", "free,4,,,0,,"]
    assert replay(rows, "--batch-scale=0.5")["peak_live"] == 3 * GIB // 2


def test_a_trace_that_cannot_tell_them_apart_says_so(replay):
    rows = [row for n in range(9) for row in (f"alloc,{n},{GIB},0,0,,", f"free,{n},,,0,,")]
    assert "cannot tell the weights" in replay(rows, "--batch-scale=0.5")


@pytest.mark.parametrize("factor", ["0", "-1", "nan", "1e400", "1/0", "half"])
def test_a_bad_factor_is_named(replay, capsys, factor):
    with pytest.raises(SystemExit, match="2"):
        replay(training(), f"--scale={factor}")
    assert f"{factor!r} is not a positive number" in capsys.readouterr().err

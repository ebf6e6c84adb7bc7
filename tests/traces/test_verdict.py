"""`replay --machine`, `--batch-scale` and `--scale`."""

import ctypes
import json

import pytest

from metalheap._cli import main
from metalheap._torch.compiler import LIBRARY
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


def test_the_verdict_fits_a_terminal(replay, tmp_path, capsys):
    replay(training())
    assert main(["replay", str(tmp_path / "t.csv"), "--machine=4GiB"]) == 0
    verdict = capsys.readouterr().out.partition("\n\n")[0]
    assert len(verdict) > 100 >= max(map(len, verdict.splitlines()))


def test_the_rest_of_the_process_takes_room_but_mapped_files_do_not(replay):
    outside = [f"outside,,{GIB},,0,,anonymous", f"outside,,{3 * GIB},,0,,files"]
    result = replay(training() + outside, "--machine", "5GiB")
    assert (result["verdict"], result["outside"]) == ("pages", GIB)
    assert result["room"] == 4 * GIB - 512 * MIB
    assert any("1.00 GiB outside the allocator" in each for each in result["assumptions"])


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ("--machine 8GiB --like cuda", "fits"),
        ("--machine 6GiB --like cuda", "pages"),
        ("--machine 6GiB --like cuda --no-paging", "fails"),
        ("--machine 8GiB --like metal", "pages"),
        ("--machine 6GiB --no-paging", "pages"),
        ("--machine 8GiB --memory-limit 5GiB", "fits"),
    ],
)
def test_mapped_weights_take_room(replay, options, verdict):
    rows = [*training(), f"outside,,{2 * GIB},,0,,mapped weights"]
    assert replay(rows, *options.split())["verdict"] == verdict


def test_but_not_if_they_are_gone_before_the_peak(replay):
    rows = [f"outside,,{size},,0,,mapped weights" for size in (2 * GIB, 0)] + training()
    assert replay(rows, "--machine=5GiB", "--like=cuda")["verdict"] == "fits"


def test_a_trace_that_could_not_show_them_says_so(replay):
    assumptions = replay(training(), "--machine=5GiB")["assumptions"]
    assert any("maps no checkpoint" in each for each in assumptions)


@pytest.mark.parametrize(
    ("like", "size", "room"),
    [
        ("host", "8GB", 7.5),
        ("host", "1 gb", 0.75),
        ("cuda", "80GB", 79.5),
        ("cuda", "8GiB", 7.75),
        ("metal", "24GB", 16),
        ("metal", "64G", 48),
    ],
)
def test_a_machine_is_as_large_as_it_is_sold_and_the_core_says_what_it_leaves(
    replay, like, size, room
):
    assert replay([], "--like", like, "--machine", size)["room"] == room * GIB


def test_the_core_refuses_a_capacity_that_it_cannot_give():
    get_capacity, result = ctypes.CDLL(str(LIBRARY)).mh_get_capacity, ctypes.c_uint64()
    get_capacity.argtypes = [ctypes.c_int32, ctypes.c_uint64, ctypes.c_void_p]
    assert (get_capacity(9, GIB, ctypes.byref(result)), get_capacity(0, GIB, None)) == (3, 3)
    assert (get_capacity(1, 2**64 - 1, ctypes.byref(result)), result.value >> 61) == (0, 3)


def test_only_so_many_streams_are_told_apart(replay):
    def held(streams):
        rows = [f"alloc,{number},400,{7 * number},0,," for number in range(streams)]
        result = replay(rows, "--like=cuda")
        return result["peak_held"], len(result["assumptions"])

    assert held(255)[0] < held(256)[0] == held(3000)[0]
    assert (held(256)[1], held(3000)[1]) == (0, 1)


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

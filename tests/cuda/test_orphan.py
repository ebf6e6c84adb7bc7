"""A forked child leaves the parent's driver alone."""

import re
import subprocess
from pathlib import Path

from metalheap._torch.compiler import PACKAGE
from support import build_c_program

OK, DEVICE_ERROR = 0, 6
NEED_THE_DEVICE = {
    *("mh_create", "mh_allocate", "mh_allocate_at", "mh_record_stream", "mh_allow_peer"),
    *("mh_resize", "mh_virtual_submit", "mh_virtual_finish", "mh_virtual_use_command_buffers"),
    "mh_virtual_end_request",
}


def test_no_call_of_the_header_reaches_the_driver(standin, tmp_path):
    program = build_c_program(Path(__file__).with_name("orphan.c"), tmp_path)
    lines = subprocess.check_output([program], env=standin, text=True).splitlines()
    outcomes = {name: (int(status), int(calls)) for name, status, calls in map(str.split, lines)}
    header = (PACKAGE / "include/metalheap.h").read_text()
    assert outcomes == {
        name: (DEVICE_ERROR if name in NEED_THE_DEVICE else OK, 0)
        for name in re.findall(r"^\w[\w ]*\*? (mh_\w+)\(", header, re.MULTILINE)
    }

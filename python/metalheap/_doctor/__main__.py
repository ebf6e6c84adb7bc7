"""Runs one device's checks, and prints a line of JSON as each starts and as it ends."""

import json
import sys

from metalheap._doctor import assumptions, behaviours, in_torch


def main(device: str, *options: str) -> None:
    in_metal = [*assumptions.CHECKS, *assumptions.BEYOND_RAM] if device == "metal" else []
    for check in [*behaviours.CHECKS, *in_torch.CHECKS[device], *in_metal]:
        print(json.dumps({"started": check.__name__.replace("_", " ")}), flush=True)
        try:
            if check not in behaviours.CHECKS and not in_torch.has_device(device):
                verdict, detail = "skip", "the installed torch cannot use this device"
            elif check in assumptions.BEYOND_RAM and "--beyond-ram" not in options:
                verdict, detail = "skip", "it fills RAM, so it runs only with --beyond-ram"
            else:
                verdict, detail = "ok", check(device)
        except Exception as error:
            verdict, detail = "FAIL", f"{type(error).__name__}: {error}"
        print(json.dumps({"verdict": verdict, "detail": detail}), flush=True)


main(*sys.argv[1:])

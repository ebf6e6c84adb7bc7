"""`metalheap build-adapter`: fills the adapter cache, for images that run without a compiler."""

import argparse
import importlib

from metalheap._torch import observer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        choices=("cpu", "mps", "cuda"),
        action="append",
        help="may be repeated (default: the CPU, and the accelerator that torch was built for)",
    )


def run(args: argparse.Namespace) -> int:
    for device in args.device or _devices_of_torch():
        print(importlib.import_module(f"metalheap._torch.{device}").build())
    observer.build()
    return 0


def _devices_of_torch() -> list[str]:
    import torch

    # An image is usually built with no GPU in sight, so ask what torch supports, not what it sees.
    built = {
        "cpu": True,
        "mps": torch.backends.mps.is_built(),
        "cuda": torch.version.cuda is not None,
    }
    return [device for device, is_built in built.items() if is_built]

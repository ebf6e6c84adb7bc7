"""The `torch.backends` entry point, which every import of torch calls. It imports nothing more
unless METALHEAP is set."""

import os

SWITCH = "METALHEAP"


def autoload() -> None:
    if not os.environ.get(SWITCH, "").strip():
        return
    from metalheap._settings import is_switched_on

    if is_switched_on(SWITCH):
        from metalheap._from_environment import start

        start()

"""How `replay` and `report` scale with a trace's length: python -m benchmarks.replay_speed

Each figure is for the whole command, start-up included, on a gzipped trace of random sizes from
64 B to 16 MiB with 2,000 live blocks and 1,000 owners. A page's time to open is that of a headless
Chromium, from navigation until it has drawn the text and the first chart.
"""

import argparse
import gzip
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from metalheap._bench.formatting import format_mebibytes, format_seconds, markdown_table
from metalheap._bench.peers import METALHEAP, PEERS
from metalheap._bench.process import Process, ready
from metalheap._traces.schema import COLUMNS

LIVE_BLOCKS = 2000
OWNERS = 1000
_REPORT_TIME = """
if (document.querySelector(".scatterlayer path")) document.title = `drawn at ${performance.now()}`
"""


def write_trace(path: Path, events: int) -> None:
    draw = random.Random(0)
    live: list[int] = []
    with gzip.open(path, "wt", compresslevel=1) as file:
        file.write(",".join(COLUMNS) + "\n")
        file.writelines(f"place,,,,,{n},job.py:{n}\n" for n in range(1, OWNERS + 1))
        for block in range((events + LIVE_BLOCKS) // 2):
            if len(live) == LIVE_BLOCKS:
                file.write(f"free,{live.pop(draw.randrange(LIVE_BLOCKS))},,,,,\n")
            size, owner = int(2 ** draw.uniform(6, 24)), draw.randint(1, OWNERS)
            file.write(f"alloc,{block},{size},,,{owner},\n")
            live.append(block)


def measure(events: int, *arguments: str) -> list[str]:
    start = time.perf_counter()
    with ready([Process(PEERS[METALHEAP])]) as (process,):
        if process.ask("metalheap._cli:main", argv=arguments):
            sys.exit(f"metalheap {arguments[0]} failed")
        wall, cpu = time.perf_counter() - start, process.ask("time:process_time")
        _, peak = process.ask("metalheap._bench.kernel:resident_bytes")
    return [*map(format_seconds, (wall, cpu)), f"{events / wall:,.0f}", format_mebibytes(peak)]


def time_to_open(page: Path) -> str:
    if not shutil.which("chromium"):
        return "no chromium"
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    command = ["chromium", *flags, f"--user-data-dir={page.parent}/profile", "--dump-dom"]
    with page.open("a") as file:
        file.write(f"<script>{_REPORT_TIME}</script>")
    drawn = subprocess.run([*command, page.as_uri()], capture_output=True, check=True).stdout
    found = re.search(rb"<title>drawn at ([\d.]+)", drawn)
    return format_seconds(float(found[1]) / 1000) if found else "not drawn"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[10**6, 10**7])
    rows = [["Command", "Events", "Wall time", "CPU time", "Events a second", "Peak MiB"]]
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.csv.gz")
        commands = {
            f"replay --like {like}": ["replay", "--like", like]
            for like in ("host", "cuda", "metal")
        }
        commands["report"] = ["report", "-o", f"{folder}/report.html"]
        for events in parser.parse_args().events:
            write_trace(trace, events)
            for name, arguments in commands.items():
                rows.append([name, f"{events:,}", *measure(events, *arguments, str(trace))])
            opening = time_to_open(Path(folder, "report.html"))
            rows.append(["opening the report", f"{events:,}", opening, "", "", ""])
    print(markdown_table(rows))


if __name__ == "__main__":
    main()

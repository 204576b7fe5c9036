"""Compares flagpost with its peers through every interface, for docs/performance.md. Linux only.

    pip install alt-profanity-check
    python benchmarks/run.py POSTS.jsonl.gz... [--test-sets DATA] [--part library]

Each subject has one core. No timed post is repeated, and caches are warmed only on other posts. The first
run exports toxic-bert, which needs the `train` extra. The parts `kafka` and `memory` use the broker that
FLAGPOST_TEST_KAFKA names, or start one.
"""

import argparse
import sys
import time
from pathlib import Path
from pkgutil import resolve_name

from feed import add_feed_argument, read_feed
from measurement import Workload

# Imported on demand, so that a part does not need the dependencies of the others.
PARTS = {
    "library": "library:benchmark_library",
    "files": "commands:benchmark_files",
    "start": "commands:benchmark_cold_start",
    "growth": "commands:benchmark_growth",
    "kafka": "kafka_worker:benchmark_throughput",
    "memory": "kafka_worker:benchmark_memory",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_feed_argument(parser)
    parser.add_argument("--test-sets", type=Path, metavar="DATA", help="the data directory, for macro-F1")
    parser.add_argument("--part", action="append", choices=PARTS, help="default: all")
    parser.add_argument("--scale", type=float, default=1, help="a factor on the default sizes")
    arguments = parser.parse_args()
    timed_texts, warmup_texts = (
        texts[: round(len(texts) * arguments.scale)] for texts in read_feed(arguments.files)
    )
    workload = Workload(timed_texts, warmup_texts, arguments.test_sets, arguments.scale)
    for part in arguments.part or PARTS:
        started_at = time.monotonic()
        resolve_name(PARTS[part])(workload)
        print(f"{part} took {time.monotonic() - started_at:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()

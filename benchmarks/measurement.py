"""The workload, timers and table output that the parts of run.py share."""

import os
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

from flagpost import Classifier

BATCH_SIZE = 1000
CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "flagpost" / "benchmarks"
CORES = sorted(os.sched_getaffinity(0))
FLAGPOST_COMMAND = [sys.executable, "-m", "flagpost_stream"]


@dataclass
class Workload:
    timed_texts: list[str]
    warmup_texts: list[str]
    data_directory: Path | None
    """Contains the test sets. None skips macro-F1."""
    scale: float

    def scale_count(self, default_count):
        return max(1, round(default_count * self.scale))


@contextmanager
def pin_to_cores(cores):
    """Restricts this thread, and the processes that it starts, to `cores`."""
    previous_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, previous_cores)


def measure_throughput(score_texts, texts, batch_size=BATCH_SIZE):
    """Returns the posts per CPU second of `score_texts` on `texts`."""
    started_at = time.process_time()
    for start in range(0, len(texts), batch_size):
        score_texts(texts[start : start + batch_size])
    return len(texts) / (time.process_time() - started_at)


def warm_caches(classifier, texts):
    """Loads the models on the first 200 of `texts`, and fills the token caches without the encoder."""
    classifier.classify(texts[:200])
    classifier.classify(texts[200:], defer=True)


def select_last_stage_texts(texts):
    """Returns the `texts` that reach the cascade's last stage at the default effort."""
    classifier = Classifier()
    return list(compress(texts, classifier.classify(texts).depths == len(classifier.bundle.manifest.stages)))


def format_cell(value):
    """Rounds a number to three significant digits, which is finer than the measurement noise."""
    if value is None or isinstance(value, str):
        return value or ""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def print_table(title, header, rows):
    lines = [f"| {' | '.join(map(format_cell, row))} |" for row in (header, *rows)]
    print(f"{title}\n", lines[0], "|---" * len(header) + "|", *lines[1:], "", sep="\n", flush=True)

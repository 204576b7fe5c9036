"""Times the commands on a large file and from a cold start, and how their cost grows with the input."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measurement import (
    CACHE_DIRECTORY,
    CORES,
    FLAGPOST_COMMAND,
    measure_throughput,
    pin_to_cores,
    print_table,
    select_last_stage_texts,
)

from flagpost import Classifier
from flagpost.classifier import MAX_CHARACTERS
from flagpost.names import OFFENSIVE

FILE_POST_COUNTS = {"fast": 200_000, "balanced": 80_000}
START_COUNT = 5
# An installed package has compiled bytecode, which a checkout may lack.
ENVIRONMENT = os.environ | {
    "PYTHONDONTWRITEBYTECODE": "",
    "PYTHONPYCACHEPREFIX": str(CACHE_DIRECTORY / "bytecode"),
}


def time_command(*arguments, core_count=1):
    """Returns the wall-clock seconds of `flagpost` with `arguments`, from process start to exit."""
    with pin_to_cores(CORES[-core_count:]):
        started_at = time.perf_counter()
        result = subprocess.run(
            [*FLAGPOST_COMMAND, *arguments],
            env=ENVIRONMENT,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
    if result.returncode:
        sys.exit(f"flagpost {arguments[0]} failed:\n{result.stderr[-2000:]}")
    return time.perf_counter() - started_at


def write_posts(directory, rows):
    path = Path(directory, "posts.jsonl")
    path.write_text("".join(json.dumps({"id": str(index), **row}) + "\n" for index, row in enumerate(rows)))
    return path


def benchmark_files(workload):
    rows = []
    for effort, max_post_count in FILE_POST_COUNTS.items():
        texts = (workload.timed_texts + workload.warmup_texts)[:max_post_count]
        classify_command = ["classify", "--effort", effort, "--input"]
        run_command = ["run", "--effort", effort]
        with pin_to_cores(CORES[-1:]), tempfile.TemporaryDirectory() as directory:
            library_rate = measure_throughput(Classifier(effort=effort).classify, texts)
            path = write_posts(directory, [{"text": text} for text in texts[:100]])
            for command in (classify_command, run_command):  # Compiles the bytecode.
                time_command(*command, path)
            path = write_posts(directory, [{"text": text} for text in texts])
            classify_rate, run_rate, two_core_rate = (
                len(texts) / time_command(*command, path, core_count=core_count)
                for command, core_count in ((classify_command, 1), (run_command, 1), (classify_command, 2))
            )
        rows.append(
            [
                *(f"`{effort}`", f"{len(texts):,}", library_rate),
                *(classify_rate, classify_rate / library_rate),
                *(run_rate, run_rate / library_rate),
                *(two_core_rate, two_core_rate / classify_rate),
            ]
        )
    print_table(
        "A large file: posts a second, from empty caches; the commands' start is included",
        [
            *("", "Posts", "Library"),
            *("`classify`", "× library"),
            *("`run`", "× library"),
            *("`classify`, two cores", "× one core"),
        ],
        rows,
    )


def benchmark_cold_start(workload):
    cases = {
        "`flagpost --help`": ["--help"],
        "`flagpost classify`, a harmless post": ["classify", "Schönes Wetter heute"],
    }
    if last_stage_texts := select_last_stage_texts(workload.timed_texts[:1000]):
        cases["The same, a post that reaches the last stage"] = ["classify", "--", last_stage_texts[0]]
    rows = []
    for name, arguments in cases.items():
        time_command(*arguments)  # Compiles the bytecode.
        durations = [time_command(*arguments) for _ in range(workload.scale_count(START_COUNT))]
        rows.append([name, statistics.median(durations)])
    print_table("Cold start", ["", "Seconds"], rows)


def benchmark_growth(workload):
    classifier, long_text = Classifier(), " ".join(workload.timed_texts)
    classifier.classify(workload.warmup_texts[:500])

    def time_explain(character_count):
        offsets = range(0, workload.scale_count(10) * character_count, character_count)
        texts = [f"{long_text[offset : offset + character_count]} you fucking idiot" for offset in offsets]
        return 1 / measure_throughput(lambda batch: classifier.explain(batch[0]), texts, batch_size=1)

    def time_classify(character_count):
        return 1 / measure_throughput(classifier.classify, [long_text[-character_count:]])

    def time_evaluate(post_count):
        # The labels are arbitrary, which does not change the cost.
        texts = workload.warmup_texts[:post_count]
        labelled_rows = [{"text": text, OFFENSIVE: index % 2} for index, text in enumerate(texts)]
        with tempfile.TemporaryDirectory() as directory:
            return time_command("evaluate", "--effort", "fast", write_posts(directory, labelled_rows))

    with pin_to_cores(CORES[-1:]):
        time_evaluate(100)  # Compiles the bytecode.
        rows = []
        for name, time_operation, size, unit in (
            ("`explain`", time_explain, 200, "characters"),
            ("`classify`, one post", time_classify, workload.scale_count(MAX_CHARACTERS // 10), "characters"),
            ("`flagpost evaluate --effort fast`", time_evaluate, workload.scale_count(10_000), "posts"),
        ):
            base_ms, tenfold_ms = 1000 * time_operation(size), 1000 * time_operation(10 * size)
            rows.append([name, f"{size:,} {unit}", base_ms, tenfold_ms, tenfold_ms / base_ms])
    print_table("Growth: milliseconds", ["", "Size", "At that size", "At ten times that", "Ratio"], rows)

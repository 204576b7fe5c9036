"""Checks that a replay and a rebuild of the learner scale linearly. Times are CPU seconds.

    python benchmarks/learning_growth.py LABELLED.jsonl.gz

The file needs 20,000 labelled posts. The effort is `fast`, so that scoring does not dominate.
"""

import argparse
import asyncio
import random
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from flagpost import Classifier
from flagpost_stream.evaluation.labelled_file import LabelledFile
from flagpost_stream.evaluation.replay.comparison import compare_models
from flagpost_stream.evaluation.replay.posts import read_replay_posts
from flagpost_stream.evaluation.replay.simulation import SimulatedModerator
from flagpost_stream.learning.online_trainer import OnlineTrainer
from flagpost_stream.messages.label import Label, Retraction
from flagpost_stream.settings import Settings
from flagpost_stream.store import labels
from flagpost_stream.store.database import Store

POST_COUNTS = (2000, 20_000)


async def measure_cpu_seconds(awaitable):
    started_at = time.process_time()
    await awaitable
    return time.process_time() - started_at


async def time_operations(posts):
    """Returns the CPU seconds by operation. Each classifier starts with empty caches."""
    replay = compare_models(Classifier(effort="fast"), posts, SimulatedModerator())
    durations = {"replay": await measure_cpu_seconds(replay)}
    classifier = Classifier(effort="fast")
    events = [
        Label(id=str(post.seq), post_id=str(post.seq), text=post.text, categories=post.category_values)
        for post in posts
    ]
    with tempfile.TemporaryDirectory() as directory, closing(Store(Path(directory))) as store:
        store.run_transaction(
            labels.apply_label_events, events, classifier.bundle.manifest.categories, "benchmark"
        )
        trainer = OnlineTrainer(Settings(data_dir=directory), store, classifier)
        durations["rebuild at a start"] = await measure_cpu_seconds(trainer.synchronize_with_store())
        store.run_transaction(labels.retract_label, Retraction(retracts="1"), "benchmark")
        durations["rebuild after an undo"] = await measure_cpu_seconds(trainer.synchronize_with_store())
    return durations


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file")
    posts = read_replay_posts(LabelledFile(parser.parse_args().file, print), Classifier(effort="fast"), {})
    posts = random.Random(0).sample([post for post in posts if post.category_values], POST_COUNTS[-1])
    posts = [replace(post, seq=seq) for seq, post in enumerate(posts, 1)]
    base, tenfold = (asyncio.run(time_operations(posts[:post_count])) for post_count in POST_COUNTS)
    print(f"{'':24}{POST_COUNTS[0]:8,}{POST_COUNTS[1]:8,}{'ratio':>8}")
    for name in base:
        print(f"{name:24}{base[name]:8.2f}{tenfold[name]:8.2f}{tenfold[name] / base[name]:8.1f}")


if __name__ == "__main__":
    main()

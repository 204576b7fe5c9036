"""Measures the accuracy and the cost of the learner, drift detection and retrains.

    python benchmarks/learning.py DATA

DATA is the directory of data sets, laid out as LANGUAGE/SET/SPLIT.jsonl.gz.
"""

import argparse
import asyncio
import random
import resource
import tempfile
import time
from bisect import bisect_left
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import mean
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from feed import read_feed
from learning_on_kafka import measure_propagation_latencies
from new_words import TEMPLATES, TRAINING_COUNT, WORDS

from flagpost import Classifier, Correction, Policy
from flagpost.correction import FEATURE_COUNT, LanguageWeights, compute_max_entry_count
from flagpost.metrics import compute_macro_f1
from flagpost.names import OFFENSIVE
from flagpost_stream.evaluation.labelled_file import LabelledFile
from flagpost_stream.evaluation.replay import posts as replay_posts
from flagpost_stream.evaluation.replay.comparison import compare_models
from flagpost_stream.evaluation.replay.simulation import SimulatedModerator
from flagpost_stream.learning.examples import TrainingExample
from flagpost_stream.learning.features import extract_features
from flagpost_stream.learning.learner import OnlineLearner
from flagpost_stream.learning.retraining import retrain_bundle
from flagpost_stream.messages.decision import FINE
from flagpost_stream.messages.label import expand_choice
from flagpost_stream.messages.post import POST_ADAPTER
from flagpost_stream.messages.state import State
from flagpost_stream.store.label_log import LabelledPost
from flagpost_stream.worker.scoring import ScoringService


class Corpus(NamedTuple):
    category: str
    split_names: tuple[str, ...]


IN_DOMAIN_CORPORA = {
    "en": Corpus(OFFENSIVE, ("en/olid/test", "en/offenseval2020/test")),
    "de": Corpus(OFFENSIVE, ("de/germeval2018/test",)),
    "it": Corpus("hate", ("it/haspeede2018_tw/test", "it/haspeede2/test")),
}
OUT_OF_DOMAIN_CORPORA = {
    "en": Corpus("hate", ("en/hateval2019/test",)),
    "de": Corpus(OFFENSIVE, ("de/germeval2021/train", "de/germeval2021/test")),
    "it": Corpus(OFFENSIVE, ("it/whatsapp_creep/all",)),
}
RETRAIN_EVALUATION_SPLITS = {
    "en/olid/test": OFFENSIVE,
    "en/hateval2019/dev": "hate",
    "en/hateval2019/test": "hate",
}
DRIFT_START_INDEX = 1500
"""The number of in-domain posts at the start of a drifting stream."""
SEED_COUNT = 3
LABEL_ERROR_RATE = 0.1
WORKER_BATCH_SIZE = 2048


class LearningBenchmark:
    def __init__(self, data_directory):
        self.data_directory = data_directory
        self.classifier = Classifier()
        self.categories = self.classifier.bundle.manifest.categories
        self.read_posts, self.read_everyday_texts = cache(self._read_posts), cache(self._read_everyday_texts)
        self._features = {}

    def _read_posts(self, split_name):
        file = LabelledFile(str(self.data_directory / f"{split_name}.jsonl.gz"), print)
        return replay_posts.read_replay_posts(file, self.classifier, {})

    def _read_everyday_texts(self, language):
        return read_feed([self.data_directory / language / "ordinary_tweets" / "all.jsonl.gz"])[0][:10_000]

    def extract_cached_features(self, classifier, texts, language_hints):
        """Like `extract_features`, but the base bundle scores a post once, however many streams have it."""
        if classifier is not self.classifier:
            return extract_features(classifier, texts, language_hints)
        keys = list(zip(texts, language_hints, strict=True))
        if uncached_keys := [key for key in keys if key not in self._features]:
            features = extract_features(classifier, *map(list, zip(*uncached_keys, strict=True)))
            self._features.update(zip(uncached_keys, features, strict=True))
        return [self._features[key] for key in keys]

    def build_examples(self, posts):
        texts, language_hints = [post.text for post in posts], [post.language for post in posts]
        features = self.extract_cached_features(self.classifier, texts, language_hints)
        return [
            TrainingExample.from_label(post, post_features, self.categories)
            for post, post_features in zip(posts, features, strict=True)
        ]

    def shuffle_corpus(self, corpus, seed):
        posts = [post for name in corpus.split_names for post in self.read_posts(name)]
        return random.Random(seed).sample(posts, len(posts))

    def build_drifting_stream(self, language, seed):
        in_domain_posts = self.shuffle_corpus(IN_DOMAIN_CORPORA[language], seed)[:DRIFT_START_INDEX]
        return in_domain_posts + self.shuffle_corpus(OUT_OF_DOMAIN_CORPORA[language], seed)

    def replay_streams(self, streams, retrain_every=0, **moderator_options):
        """Returns a `Comparison` per stream. The moderator's seed is the stream's index."""
        comparisons = []
        with patch.object(replay_posts, "extract_features", self.extract_cached_features):
            for seed, stream in enumerate(streams):
                posts = [replace(post, seq=seq) for seq, post in enumerate(stream, 1)]
                moderator = SimulatedModerator(seed=seed, **moderator_options)
                comparisons.append(
                    asyncio.run(compare_models(self.classifier, posts, moderator, retrain_every))
                )
        return comparisons

    def compute_best_threshold_f1(self, posts, category):
        """Returns the frozen bundle's highest macro-F1 on `posts` at any threshold."""
        column = self.classifier.categories.index(category)
        examples = self.build_examples([post for post in posts if category in post.category_values])
        true_labels = [example.true_labels[column] for example in examples]
        logits = np.array(
            [example.features.logits[column] if example.features else -np.inf for example in examples]
        )
        return max(compute_macro_f1(true_labels, logits >= threshold) for threshold in np.arange(-6, 6, 0.05))

    def report_replays(self, language, category, streams, start_index):
        """Prints macro-F1 from `start_index` on, with and without label errors. Returns the runs without."""
        comparisons = self.replay_streams(streams)
        noisy_comparisons = self.replay_streams(streams, error_rate=LABEL_ERROR_RATE)
        print(
            f"{language} {category} {format_f1_scores(comparisons, category, start_index)}"
            f" | {LABEL_ERROR_RATE:.0%} flipped:",
            format_f1_scores(noisy_comparisons, category, start_index),
            flush=True,
        )
        return comparisons

    def benchmark_drift(self):
        for language, (category, _) in OUT_OF_DOMAIN_CORPORA.items():
            streams = [self.build_drifting_stream(language, seed) for seed in range(SEED_COUNT)]
            start_index = (DRIFT_START_INDEX + len(streams[0])) // 2
            comparisons = self.report_replays(language, category, streams, start_index)
            print("   first alarm:", ", ".join(map(describe_first_alarm, comparisons)))
            fully_labelled = self.replay_streams(streams[:1], audit_rate=1)
            best_f1 = mean(
                self.compute_best_threshold_f1(stream[start_index:], category) for stream in streams
            )
            print(
                f"   best threshold in hindsight {best_f1:.3f} | every label:",
                format_f1_scores(fully_labelled, category, start_index),
            )

    def benchmark_retraining_loop(self):
        for language, (category, _) in OUT_OF_DOMAIN_CORPORA.items():
            stream = self.build_drifting_stream(language, 0)
            comparisons = self.replay_streams([stream], retrain_every=2000)
            f1_scores = format_f1_scores(comparisons, category, (DRIFT_START_INDEX + len(stream)) // 2)
            print(language, category, f1_scores, comparisons[0].gate_events, flush=True)

    def benchmark_stationary_streams(self):
        label_count = alarm_count = 0
        for language, corpus in IN_DOMAIN_CORPORA.items():
            streams = [self.shuffle_corpus(corpus, seed) for seed in range(SEED_COUNT)]
            for comparison in self.report_replays(language, corpus.category, streams, 0):
                label_count += len(comparison.runs["learner"].label_arrival_indices)
                alarm_count += len(comparison.alarms)
            unaudited = self.replay_streams(streams, audit_rate=0)
            print("   with no audit sample:", format_f1_scores(unaudited, corpus.category, 0))
        print(f"{alarm_count} false alarms in {label_count:,} labels")

    def benchmark_new_words(self):
        for language, (invented_word, ordinary_word, insult) in WORDS.items():
            everyday_texts = self.read_everyday_texts(language)
            base_flags = self.classifier.classify(everyday_texts, language).flagged
            for word, is_offensive in ((invented_word, True), (ordinary_word, True), (insult, False)):
                texts = [template.format(word) for template in TEMPLATES[language]]
                training_texts, held_out_texts = texts[:TRAINING_COUNT], texts[TRAINING_COUNT:]
                category_values = expand_choice(OFFENSIVE if is_offensive else FINE, self.categories)
                examples = self.build_examples(
                    [
                        LabelledPost(seq, text, language, category_values, is_sampled=True)
                        for seq, text in enumerate(training_texts, 1)
                    ]
                )
                learner, correct_counts = OnlineLearner(self.classifier), []
                for batch in [[], *([example] for example in examples)]:
                    learner.learn_examples(batch)
                    corrected = self.classifier.with_correction(learner.export_correction())
                    flags = corrected.classify(held_out_texts, language).flagged
                    correct_counts.append(int((flags == is_offensive).sum()))
                changed_share = (corrected.classify(everyday_texts, language).flagged != base_flags).mean()
                print(
                    f"{language} {word}, offensive={is_offensive}: correct of {len(held_out_texts)} held out"
                    f" after 0 to {TRAINING_COUNT} labels {correct_counts};"
                    f" {changed_share:.2%} of {len(everyday_texts):,} everyday verdicts change",
                    flush=True,
                )

    def benchmark_propagation(self):
        latencies = (f"{seconds:.1f}" for seconds in measure_propagation_latencies())
        print("seconds from the tenth label to flags on both workers:", *latencies)

    def benchmark_retrain(self):
        labels = self.read_posts("en/hateval2019/train") + self.read_posts("de/gahd/dev")[:1000]
        with tempfile.TemporaryDirectory() as directory:
            output_directory = Path(directory, "bundle")
            started_at, initial_cpu_seconds = time.monotonic(), get_child_cpu_seconds()
            asyncio.run(retrain_bundle(self.classifier.bundle, labels, output_directory))
            seconds, cpu_seconds = (
                time.monotonic() - started_at,
                get_child_cpu_seconds() - initial_cpu_seconds,
            )
            print(f"{len(labels):,} labels: {seconds:.0f} s, {cpu_seconds:.0f} s of one core")
            classifiers = self.classifier, Classifier(output_directory)
            for split_name, category in RETRAIN_EVALUATION_SPLITS.items():
                posts = [post for post in self.read_posts(split_name) if category in post.category_values]
                texts = [post.text for post in posts]
                true_labels = [post.category_values[category] for post in posts]
                column, language = self.classifier.categories.index(category), split_name.partition("/")[0]
                base_f1, retrained_f1 = (
                    compute_macro_f1(true_labels, classifier.classify(texts, language).labels[:, column])
                    for classifier in classifiers
                )
                print(f"{split_name}: {base_f1:.3f} before, {retrained_f1:.3f} after", flush=True)

    def benchmark_correction_overhead(self):
        """Times only a worker's parsing and scoring, because its Kafka I/O would dilute the overhead."""
        learner = OnlineLearner(self.classifier)
        for corpus in IN_DOMAIN_CORPORA.values():
            learner.learn_examples(self.build_examples(self.shuffle_corpus(corpus, 0)))
        max_entry_count = compute_max_entry_count(len(self.categories), len(self.classifier.languages))
        full_correction = Correction(
            bundle=self.classifier.digest,
            languages={
                language: pad_weights(weights, max_entry_count)
                for language, weights in learner.export_correction().languages.items()
            },
        )
        states = [
            State(number=1, bundle="", policy=Policy(), correction=correction)
            for correction in (None, full_correction)
        ]
        texts = [
            text for language in self.classifier.languages for text in self.read_everyday_texts(language)
        ]
        random.Random(0).shuffle(texts)
        records = [
            POST_ADAPTER.dump_json({"id": str(index), "text": text}) for index, text in enumerate(texts)
        ]
        for effort, round_count in (("fast", 15), ("balanced", 3)):
            service = ScoringService(Classifier(effort=effort))
            time_scoring(service, states[0], records)  # Warms the caches.
            durations = [
                [time_scoring(service, state, records) for state in states] for _ in range(round_count)
            ]
            base_seconds, corrected_seconds = np.min(durations, 0)
            print(
                f"{effort}: {len(records) / base_seconds:,.0f} posts/s,"
                f" slowed by {corrected_seconds / base_seconds - 1:.1%}",
                flush=True,
            )


PARTS = {
    "drift": LearningBenchmark.benchmark_drift,
    "steady": LearningBenchmark.benchmark_stationary_streams,
    "words": LearningBenchmark.benchmark_new_words,
    "spread": LearningBenchmark.benchmark_propagation,
    "worker": LearningBenchmark.benchmark_correction_overhead,
    "retrain": LearningBenchmark.benchmark_retrain,
    "loop": LearningBenchmark.benchmark_retraining_loop,
}


def get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def pad_weights(language_weights, entry_count):
    """Returns `language_weights` with negligible weights on random features, up to `entry_count` entries."""
    feature_indices, weights = language_weights.decode_entries()
    unused_indices = np.setdiff1d(np.arange(FEATURE_COUNT), feature_indices)
    padding_indices = np.random.default_rng(0).choice(
        unused_indices, entry_count - len(weights), replace=False
    )
    padding_weights = np.full((len(padding_indices), len(language_weights.bias)), 0.001)
    return LanguageWeights.from_arrays(
        language_weights.bias,
        np.append(feature_indices, padding_indices),
        np.vstack([weights, padding_weights]),
    )


def time_scoring(service, state, records):
    """Returns the CPU seconds that `service` takes to parse and score `records` under `state`."""
    service.apply_state(state)
    started_at = time.process_time()
    for start in range(0, len(records), WORKER_BATCH_SIZE):
        service.score_batch(list(map(POST_ADAPTER.validate_json, records[start : start + WORKER_BATCH_SIZE])))
    return time.process_time() - started_at


def format_f1_scores(comparisons, category, start_index):
    """Lists each model's macro-F1 from `start_index` on, averaged over `comparisons`."""
    mean_scores = {
        name: mean(comparison.compute_macro_f1(name, category, start_index) for comparison in comparisons)
        for name in comparisons[0].runs
    }
    return ", ".join(f"{name} {f1:.3f}" for name, f1 in mean_scores.items())


def describe_first_alarm(comparison):
    arrival_indices = comparison.runs["learner"].label_arrival_indices
    for post_index, drift in comparison.alarms:
        if post_index >= DRIFT_START_INDEX:
            label_count = bisect_left(arrival_indices, post_index) - bisect_left(
                arrival_indices, DRIFT_START_INDEX
            )
            return f"{drift.signal} after {label_count} labels"
    return "none"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    benchmark = LearningBenchmark(arguments.data)
    for part in arguments.only:
        print(f"\n{part}", flush=True)
        PARTS[part](benchmark)


if __name__ == "__main__":
    main()

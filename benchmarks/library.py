"""Compares the library at each effort with its peers, in CPU time on one core."""

import json
import statistics
from collections import defaultdict
from itertools import compress
from typing import NamedTuple

from measurement import (
    CACHE_DIRECTORY,
    CORES,
    measure_throughput,
    pin_to_cores,
    print_table,
    select_last_stage_texts,
    warm_caches,
)
from peers import PEER_LANGUAGE, PEER_THRESHOLD, PROFANITY_CHECK, TOXIC_BERT, load_peers

from flagpost import Classifier
from flagpost.metrics import compute_macro_f1
from flagpost.names import EFFORTS
from flagpost_training.data.corpus import read_rows


class EvaluationSet(NamedTuple):
    name: str
    category: str

    def read_examples(self, data_directory):
        """Returns the test split's texts, and their true labels for `category`."""
        rows = list(read_rows(data_directory / self.name / "test.jsonl.gz"))
        return [row["text"] for row in rows], [row["labels"].get(self.category) == 1 for row in rows]


EVALUATION_SETS = {
    "en": EvaluationSet("en/olid", "offensive"),
    "it": EvaluationSet("it/haspeede2018_tw", "hate"),
    "de": EvaluationSet("de/germeval2018", "offensive"),
}
ROUND_COUNT = 3
FEED = "Feed"
COLD_CACHE = "First posts after a start"
SINGLE_POST = "One post a call"
LAST_STAGE = "Posts that reach the last stage"
MAX_POST_COUNTS = {
    PROFANITY_CHECK: 20_000,
    "fast": 20_000,
    "balanced": 20_000,
    "thorough": 250,
    TOXIC_BERT: 250,
}
PEER_COMPARISONS = [
    ("fast", PROFANITY_CHECK, FEED),
    ("balanced", TOXIC_BERT, FEED),
    ("thorough", TOXIC_BERT, FEED),
    ("balanced", TOXIC_BERT, LAST_STAGE),
]


def benchmark_library(workload):
    with pin_to_cores(CORES[-1:]):
        classifier = Classifier(effort="fast")
        peers, samples = load_peers(), select_samples(workload, classifier)
        round_rates = defaultdict(list)
        for _ in range(ROUND_COUNT if workload.scale >= 1 else 1):
            for subject in MAX_POST_COUNTS:
                for sample, rate in measure_round(workload, subject, peers.get(subject), samples).items():
                    round_rates[subject, sample].append(rate)
        rates = {key: statistics.median(values) for key, values in round_rates.items()}
        f1_scores = measure_accuracy(workload.data_directory, peers) if workload.data_directory else {}

    columns = (FEED, COLD_CACHE, SINGLE_POST, LAST_STAGE)
    print_table(
        "Library: posts per CPU second",
        ["", *columns],
        [
            [format_subject(subject), *(rates.get((subject, column)) for column in columns)]
            for subject in MAX_POST_COUNTS
        ],
    )
    print_table(
        "Library: times the peer's rate",
        ["", "Peer", "Posts", "Ratio"],
        [
            [format_subject(effort), peer, sample, rates[effort, sample] / rates[peer, sample]]
            for effort, peer, sample in PEER_COMPARISONS
            if (effort, sample) in rates
        ],
    )
    print_language_table(classifier.languages, rates, f1_scores)


def print_language_table(languages, rates, f1_scores):
    header, rows = [""], {subject: [format_subject(subject)] for subject in MAX_POST_COUNTS}
    for language in languages:
        header += [language, EVALUATION_SETS[language].name if language in EVALUATION_SETS else ""]
        for subject, row in rows.items():
            row += [rates.get((subject, language)), f1_scores.get((subject, language))]
    print_table("Library by language: posts per CPU second, and macro-F1", header, rows.values())


def format_subject(subject):
    return f"`{subject}`" if subject in EFFORTS else subject


def select_samples(workload, classifier):
    """Returns disjoint lists of timed texts, by column title or by language of `classifier`."""
    slice_size = len(workload.timed_texts) // 20
    single_texts, last_stage_candidates, feed_texts, language_texts = (
        workload.timed_texts[start * slice_size : end * slice_size]
        for start, end in ((0, 1), (1, 4), (4, 12), (12, 20))
    )
    samples = {
        FEED: feed_texts,
        SINGLE_POST: single_texts[:500],
        LAST_STAGE: select_last_stage_texts(last_stage_candidates)[:150],
    }
    language_indices = classifier.classify(language_texts).languages
    for index, language in enumerate(classifier.languages):
        samples[language] = list(compress(language_texts, language_indices == index))
    return samples


def measure_round(workload, subject, peer, samples):
    """Returns the rate of `subject` by sample name. `subject` is an effort if `peer` is None."""
    max_post_count, rates = workload.scale_count(MAX_POST_COUNTS[subject]), {}
    if peer:
        score_texts, languages = peer, [PEER_LANGUAGE]
        score_texts(workload.warmup_texts[:10])
    else:
        classifier = Classifier(effort=subject)
        score_texts, languages = classifier.classify, classifier.languages
        cold_count = min(max_post_count, workload.scale_count(10_000))
        rates[COLD_CACHE] = measure_throughput(score_texts, workload.warmup_texts[:cold_count])
        warmup_count = workload.scale_count(5000) if subject == "thorough" else None
        warm_caches(classifier, workload.warmup_texts[cold_count:][:warmup_count])
    for sample in (FEED, SINGLE_POST, *languages, *([LAST_STAGE] * (subject in ("balanced", TOXIC_BERT)))):
        if texts := samples.get(sample, [])[:max_post_count]:
            options = {"batch_size": 1} if sample == SINGLE_POST else {}
            rates[sample] = measure_throughput(score_texts, texts, **options)
    return rates


def measure_accuracy(data_directory, peers):
    """Returns formatted macro-F1 by (subject, language). Posts have no language hint."""
    f1_scores = {
        (name, PEER_LANGUAGE): get_peer_f1(name, peer, data_directory) for name, peer in peers.items()
    }
    for effort in EFFORTS:
        classifier = Classifier(effort=effort)
        for language, evaluation_set in EVALUATION_SETS.items():
            texts, true_labels = evaluation_set.read_examples(data_directory)
            column = classifier.categories.index(evaluation_set.category)
            predicted_labels = classifier.classify(texts).labels[:, column]
            f1_scores[effort, language] = compute_macro_f1(true_labels, predicted_labels)
    return {key: f"{f1:.3f}" for key, f1 in f1_scores.items()}


def get_peer_f1(name, peer, data_directory):
    """Returns the macro-F1 of `peer`, which is computed once and cached under `name`."""
    evaluation_set = EVALUATION_SETS[PEER_LANGUAGE]
    cache_path = CACHE_DIRECTORY / f"{name} on {evaluation_set.name.replace('/', '-')}.json"
    if not cache_path.exists():
        texts, true_labels = evaluation_set.read_examples(data_directory)
        cache_path.write_text(json.dumps(compute_macro_f1(true_labels, peer(texts) >= PEER_THRESHOLD)))
    return json.loads(cache_path.read_text())

"""The SVM baselines: on TF-IDF, or on the mean of a post's word vectors."""

import time

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize
from sklearn.svm import SVC

from flagpost.arrays import Floats
from flagpost_training.papers.preprocessing import index_words, preprocess_texts
from flagpost_training.papers.run import Run, RunResult
from flagpost_training.papers.word_vectors import embed_words

_KERNELS_AND_COSTS = [("linear", 1), ("rbf", 1), ("rbf", 3), ("rbf", 10)]


def run_svm(run: Run) -> RunResult:
    """Return the result with the best validation F1. TF-IDF is tried with the linear kernel only."""
    posts = preprocess_texts(run.texts, run.task.language, run.settings, run.data_directory)
    if run.settings.vectors:
        words, word_ids = index_words(posts)
        features = normalize(word_ids.sum_rows(embed_words(words, run)[word_ids.values]))
    else:
        features = TfidfVectorizer(analyzer=list).fit(posts[: len(run.training_posts)]).transform(posts)

    labels, results = [post.label for post in run.training_posts], []
    for kernel, cost in _KERNELS_AND_COSTS if run.settings.vectors else _KERNELS_AND_COSTS[:1]:
        start_time = time.process_time()
        svm = SVC(kernel=kernel, C=cost).fit(features[run.indices.train], labels)
        fit_time = time.process_time()
        test_scores = _convert_to_class_scores(svm.decision_function(features[run.indices.test]))
        seconds = fit_time - start_time, time.process_time() - fit_time
        dev_scores = _convert_to_class_scores(svm.decision_function(features[run.indices.dev]))
        results.append(RunResult(dev_scores, test_scores, *seconds))
    return max(results, key=lambda result: run.compute_dev_f1(result.dev_scores))


def _convert_to_class_scores(margins: Floats) -> Floats:
    return margins if margins.ndim == 2 else np.column_stack([np.zeros_like(margins), margins])

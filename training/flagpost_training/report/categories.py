"""Metrics on the model-labelled sets that follow the categories' definitions."""

import numpy as np
from sklearn.metrics import average_precision_score

from flagpost.metrics import Estimate, estimate_metrics
from flagpost.names import OFFENSIVE
from flagpost_training.report.evaluator import CATEGORY_CORPORA, EvaluationSet, Evaluator, Predictions, Table

_RESAMPLE_COUNT = 1000


def measure_everyday_precision(evaluator: Evaluator) -> Table:
    table = Table(
        "Flags on an everyday feed",
        "`balanced` at the default thresholds, on a random draw of ordinary tweets. The labels are"
        " model-labelled, and few are positive: brackets hold 95% bootstrap intervals.",
    )
    for language in evaluator.bundle.manifest.languages:
        predictions = evaluator.predict_set(EvaluationSet(f"{language}/everyday", OFFENSIVE))
        estimates = estimate_metrics(*predictions)
        table.rows[f"{language}/everyday"] = {
            "posts": len(predictions.scores),
            "offensive": int(predictions.true_labels.sum()),
            "precision": estimates["precision"],
            "recall": estimates["recall"],
        }
    return table


def measure_categories(evaluator: Evaluator) -> Table:
    table = Table(
        "Categories",
        "`balanced` on model-labelled posts in all three languages, chosen to include many hard ones."
        " Precision and recall are at the default thresholds.",
    )
    for category in evaluator.bundle.manifest.category_names:
        parts = [evaluator.predict_set(EvaluationSet(corpus, category)) for corpus in CATEGORY_CORPORA]
        predictions = Predictions(*map(np.concatenate, zip(*parts, strict=True)))
        estimates = estimate_metrics(*predictions)
        table.rows[category] = {
            "positives": int(predictions.true_labels.sum()),
            "average precision": estimate_average_precision(predictions),
            "precision": estimates["precision"],
            "recall": estimates["recall"],
        }
    return table


def estimate_average_precision(predictions: Predictions) -> Estimate:
    true_labels, _, scores = predictions
    resamples = np.random.default_rng(0).integers(len(scores), size=(_RESAMPLE_COUNT, len(scores)))
    values = [
        average_precision_score(true_labels[rows], scores[rows])
        for rows in resamples
        if true_labels[rows].any()
    ]
    low, high = np.quantile(values, (0.025, 0.975)).tolist()
    return Estimate(float(average_precision_score(true_labels, scores)), low, high)


def measure_efforts(evaluator: Evaluator) -> Table:
    table = Table(
        "What a lower effort keeps",
        "Of the labels that `thorough` gives the posts of the last table, the share that each other effort"
        " also gives, and that effort's number of labels relative to `thorough`'s.",
    )
    labels = {
        effort: np.concatenate(
            [evaluator.classify_corpus(corpus, effort).labels for corpus in CATEGORY_CORPORA]
        )
        for effort in evaluator.classifiers
    }
    counts = labels["thorough"].sum(0)
    for column, category in enumerate(evaluator.bundle.manifest.category_names):
        row: dict[str, float] = {"thorough": int(counts[column])}
        for effort in ("balanced", "fast"):
            row[f"{effort} keeps"] = (labels[effort] & labels["thorough"])[:, column].sum() / counts[column]
            row[f"{effort} gives"] = labels[effort][:, column].sum() / counts[column]
        table.rows[category] = row
    return table

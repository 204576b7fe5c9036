import math

import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

from flagpost import metrics


def generate_scores(seed, size=300, digits=2):
    generator = np.random.default_rng(seed)
    true_labels = generator.random(size) < 0.3
    scores = 1 / (1 + np.exp(1 - 1.5 * true_labels - generator.normal(size=size)))
    return true_labels, scores.round(digits).astype(np.float32)


@pytest.mark.parametrize("seed", range(5))
def test_metrics_agree_with_scikit_learn(seed):
    true_labels, scores = generate_scores(seed)
    predicted_labels = scores >= 0.5
    assert metrics.compute_precision(true_labels, predicted_labels) == pytest.approx(
        sklearn_metrics.precision_score(true_labels, predicted_labels)
    )
    assert metrics.compute_recall(true_labels, predicted_labels) == pytest.approx(
        sklearn_metrics.recall_score(true_labels, predicted_labels)
    )
    assert metrics.compute_auc(true_labels, scores) == pytest.approx(
        sklearn_metrics.roc_auc_score(true_labels, scores)
    )
    assert metrics.compute_macro_f1(true_labels, predicted_labels) == pytest.approx(
        sklearn_metrics.f1_score(true_labels, predicted_labels, average="macro")
    )


@pytest.mark.parametrize(
    ("true_labels", "predicted_labels"), [([1, 1], [1, 1]), ([0, 0], [0, 1]), ([0, 1], [0, 0])]
)
def test_macro_f1_agrees_with_scikit_learn_when_a_class_is_missing(true_labels, predicted_labels):
    expected = sklearn_metrics.f1_score(true_labels, predicted_labels, average="macro")
    assert metrics.compute_macro_f1(true_labels, predicted_labels) == pytest.approx(expected)


def test_undefined_metrics_are_nan():
    assert math.isnan(metrics.compute_precision([1, 0], [0, 0]))
    assert math.isnan(metrics.compute_recall([0, 0], [1, 0]))
    assert math.isnan(metrics.compute_auc([1, 1], [0.2, 0.9]))
    assert math.isnan(metrics.find_best_threshold([], []))
    assert all(math.isnan(estimate.value) for estimate in metrics.estimate_metrics([], [], []).values())


@pytest.mark.parametrize(
    ("true_labels", "scores"),
    [([1, -1], [0.1, 0.2]), ([1, np.nan], [0.1, 0.2]), ([1, 0], [0.1, np.nan]), ([1], [])],
)
def test_unknown_labels_and_missing_scores_are_rejected(true_labels, scores):
    with pytest.raises(ValueError, match=r"unknown label|one length"):
        metrics.compute_auc(true_labels, scores)


@pytest.mark.parametrize("digits", [1, 9])
def test_best_threshold_maximises_macro_f1(digits):
    true_labels, scores = generate_scores(1, digits=digits)
    best_f1 = metrics.compute_macro_f1(
        true_labels, scores >= metrics.find_best_threshold(true_labels, scores)
    )
    assert best_f1 == max(metrics.compute_macro_f1(true_labels, scores >= score) for score in scores)


def test_threshold_separates_adjacent_float32_scores():
    scores = np.array([0.5, np.nextafter(np.float32(0.5), np.float32(1))], dtype=np.float32)
    assert (scores >= metrics.find_best_threshold([0, 1], scores)).tolist() == [False, True]


@pytest.mark.parametrize("minimum", [0.4, 0.6, 0.8])
def test_thresholds_for_minimum_precision_and_recall_are_optimal(minimum):
    true_labels, scores = generate_scores(2)
    # In float64, because scikit-learn computes in the type of the scores.
    precisions, recalls, thresholds = sklearn_metrics.precision_recall_curve(true_labels, np.float64(scores))

    precision_flags = scores >= metrics.find_threshold_for_precision(true_labels, scores, minimum)
    assert metrics.compute_precision(true_labels, precision_flags) >= minimum
    assert metrics.compute_recall(true_labels, precision_flags) == recalls[precisions >= minimum].max()

    recall_flags = scores >= metrics.find_threshold_for_recall(true_labels, scores, minimum)
    assert (recall_flags == (scores >= thresholds[recalls[:-1] >= minimum].max())).all()


def test_unreachable_precision_has_no_threshold():
    assert math.isnan(metrics.find_threshold_for_precision([1, 0], [0.2, 0.9], 0.8))


def test_intervals_agree_with_a_bootstrap_over_posts():
    true_labels, scores = generate_scores(3, size=1000, digits=9)
    predicted_labels = scores >= 0.5
    resamples = np.random.default_rng(0).integers(len(true_labels), size=(1000, len(true_labels)))
    estimates = metrics.estimate_metrics(true_labels, predicted_labels, scores)
    for name in ("precision", "recall", "macro_f1", "auc"):
        compute_metric, column = (
            getattr(metrics, f"compute_{name}"),
            scores if name == "auc" else predicted_labels,
        )
        low, high = np.quantile(
            [compute_metric(true_labels[indices], column[indices]) for indices in resamples], [0.025, 0.975]
        )
        assert estimates[name].value == compute_metric(true_labels, column)
        assert (estimates[name].low, estimates[name].high) == pytest.approx(
            (low, high), abs=(high - low) / 10
        )


def test_intervals_are_seeded():
    true_labels, scores = generate_scores(4)
    first, same_seed, other_seed = (
        metrics.estimate_metrics(true_labels, scores > 0.5, scores, seed=seed) for seed in (0, 0, 1)
    )
    assert first == same_seed != other_seed


def test_perfect_recall_gets_the_exact_binomial_lower_bound():
    recall = metrics.estimate_metrics([1, 1, 1], [1, 1, 1], [0.9, 0.8, 0.7])["recall"]
    assert (recall.value, recall.low) == (1, pytest.approx(0.292, abs=0.001))

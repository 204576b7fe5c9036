"""Decides whether a retrained bundle replaces the live one."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from flagpost import Classifier, Policy
from flagpost.arrays import Bools, Floats
from flagpost.metrics import ConfusionMatrix
from flagpost_stream.learning.behaviour_checks import list_behaviour_checks
from flagpost_stream.learning.examples import TrainingExample
from flagpost_stream.learning.learner_state import LearnerState
from flagpost_stream.store.label_log import LabelledPost

MIN_GATE_LABELS = 200
MAX_GATE_LABELS = 800
"""A candidate whose advantage is not significant after this many labels is rejected."""
MAX_P_VALUE = 0.02
"""The labels double between tests, so there are at most three, and under 6% of equal bundles pass."""

_MIN_LABELS_BETWEEN_TESTS = 20
_MAX_EXAMPLE_WEIGHT = 10
_PERMUTATION_COUNT = 2000
_MAX_CHECK_REGRESSIONS = 2
"""Per language and kind of behaviour check."""


class GateResult(NamedTuple):
    outcome: Literal["passed", "rejected", "waiting"]
    note: str
    awaited_label_count: int = 0
    """How many more labels the next test needs."""


class PermutationTestResult(NamedTuple):
    live_f1: float
    candidate_f1: float
    p_value: float


async def evaluate_candidate(
    base_classifier: Classifier,
    live: LearnerState,
    candidate: LearnerState,
    labels: Sequence[LabelledPost],
    policy: Policy,
    *,
    is_learning_enabled: bool,
) -> GateResult:
    """Compares `candidate` with `live` under `policy`, on the `labels` after both cutoffs.

    With `is_learning_enabled`, each side's learner learns a label after predicting it.
    """
    if reason := await asyncio.to_thread(_find_rejection_reason, base_classifier, candidate.classifier):
        return GateResult("rejected", reason)
    cutoff_seq = max(live.cutoff_seq, candidate.cutoff_seq)
    training_labels = [label for label in labels if label.seq <= cutoff_seq]
    test_labels = [label for label in labels if label.seq > cutoff_seq]
    live_examples = await live.feature_cache.build_examples(test_labels)
    candidate_examples = await candidate.feature_cache.build_examples(test_labels)
    # Both sides must be tested on the same posts.
    rows = [
        row
        for row, example in enumerate(candidate_examples)
        if example.features
        and example.has_known_label
        and example.sampling_probability
        and live_examples[row].features
    ]
    if (label_count := len(rows)) < MIN_GATE_LABELS:
        note = f"It has {label_count} of the {MIN_GATE_LABELS} later labels that a comparison needs."
        return GateResult("waiting", note, max(MIN_GATE_LABELS - label_count, _MIN_LABELS_BETWEEN_TESTS))
    true_labels = np.array([candidate_examples[row].true_labels for row in rows], float)
    # A category with only one class would favour the side that flags everything, or nothing.
    true_labels[:, ~((true_labels == 0).any(0) & (true_labels == 1).any(0))] = np.nan
    if np.isnan(true_labels).all():
        note = "A comparison needs later labels of both abusive and harmless posts."
        return GateResult("waiting", note, MIN_GATE_LABELS)
    categories = candidate.classifier.categories
    live_predictions, candidate_predictions = [
        (
            await _predict_then_learn(
                state, training_labels, examples, policy, categories, is_learning_enabled
            )
        )[rows]
        for state, examples in ((live, live_examples), (candidate, candidate_examples))
    ]
    weights = np.array([candidate_examples[row].compute_weight(_MAX_EXAMPLE_WEIGHT) for row in rows])
    live_f1, candidate_f1, p_value = await asyncio.to_thread(
        run_permutation_test, true_labels, weights, live_predictions, candidate_predictions
    )
    note = (
        f"Macro-F1 {candidate_f1:.3f} against the live model's {live_f1:.3f},"
        f" on {label_count:,} later labels."
    )
    if candidate_f1 <= live_f1:
        return GateResult("rejected", note)
    if p_value <= MAX_P_VALUE:
        return GateResult("passed", note)
    note += f" The difference is not significant (p = {p_value:.2f})."
    if label_count >= MAX_GATE_LABELS:
        return GateResult("rejected", note)
    return GateResult("waiting", note, label_count)


def run_permutation_test(
    true_labels: Floats, weights: Floats, live_predictions: Bools, candidate_predictions: Bools
) -> PermutationTestResult:
    """Returns both macro-F1 scores, and the one-sided p-value of their difference in a paired test.

    Rows are posts, weighted by `weights`. Columns are categories, weighted by their number of
    `true_labels` that are not NaN.
    """
    label_counts = (~np.isnan(true_labels)).sum(0)
    is_labelled = label_counts > 0

    def compute_confusion_cells(predictions: Bools) -> Floats:
        """Returns weights with the shape (posts, 4, categories), in `ConfusionMatrix`'s field order."""
        indicators = [
            (true_labels == true_label) & (predictions == prediction)
            for true_label, prediction in ((1, 1), (0, 1), (1, 0), (0, 0))
        ]
        cells: Floats = np.stack(indicators, 1)[..., is_labelled] * weights[:, None, None]
        return cells

    def compute_mean_f1(totals: Floats) -> Floats:
        return np.average(
            ConfusionMatrix(*np.moveaxis(totals, -2, 0)).macro_f1, -1, label_counts[is_labelled]
        )

    live_cells, candidate_cells = map(compute_confusion_cells, (live_predictions, candidate_predictions))
    live_totals, candidate_totals = live_cells.sum(0), candidate_cells.sum(0)
    differences = (candidate_cells - live_cells)[(candidate_cells != live_cells).any((1, 2))]
    generator = np.random.default_rng(0)
    swap_masks = (generator.integers(2, size=len(differences)) for _ in range(_PERMUTATION_COUNT))
    swapped = np.array([np.tensordot(mask, differences, 1) for mask in swap_masks])
    live_f1, candidate_f1 = float(compute_mean_f1(live_totals)), float(compute_mean_f1(candidate_totals))
    f1_differences = compute_mean_f1(candidate_totals - swapped) - compute_mean_f1(live_totals + swapped)
    p_value = float((f1_differences >= candidate_f1 - live_f1 - 1e-9).mean())
    return PermutationTestResult(live_f1, candidate_f1, p_value)


def _find_rejection_reason(base_classifier: Classifier, candidate_classifier: Classifier) -> str | None:
    """Compares with the base bundle, so that small regressions cannot accumulate over many retrains."""
    retrained = candidate_classifier.bundle.manifest.retrained
    if retrained and retrained.base != base_classifier.digest:
        return f"It was retrained from another base model than {base_classifier.version}."
    checks = list_behaviour_checks(base_classifier.bundle.manifest)
    regressions: Counter[tuple[str, str]] = Counter()
    for classifier, sign in ((base_classifier, 1), (candidate_classifier, -1)):
        verdicts = classifier.classify([check.text for check in checks], [check.language for check in checks])
        for check, is_offensive in zip(checks, verdicts.labels[:, 0].tolist(), strict=True):
            regressions[check.language, check.kind] += sign * (is_offensive == check.expected_labels[0])
    for (language, kind), count in regressions.most_common(1):
        if count > _MAX_CHECK_REGRESSIONS:
            return (
                f"It fails {count} more of the behaviour checks on {kind} ({language}) than the base model."
            )
    return None


async def _predict_then_learn(
    state: LearnerState,
    training_labels: Sequence[LabelledPost],
    test_examples: Sequence[TrainingExample],
    policy: Policy,
    categories: Sequence[str],
    is_learning_enabled: bool,
) -> Bools:
    """Returns a column of predictions for each of `categories`; all false for one that the bundle lacks."""
    classifier = state.classifier
    learner, _ = await state.build_learner(training_labels if is_learning_enabled else [])
    predictions = np.zeros((len(test_examples), len(classifier.categories)), np.bool_)

    def process_examples() -> None:
        resolved_policy = classifier.with_policy(policy, ignore_unknown=True).resolved_policy
        for row, example in enumerate(test_examples):
            if example.features:
                predictions[row] = learner.predict_labels(example.features, resolved_policy)
            if is_learning_enabled:
                learner.learn_examples([example])

    await asyncio.to_thread(process_examples)
    columns = dict(zip(classifier.categories, predictions.T, strict=True))
    return np.column_stack([columns.get(name, np.zeros(len(predictions), np.bool_)) for name in categories])

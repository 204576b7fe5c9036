"""The online model of one language: a residual model, a bias and a safeguard per category."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from flagpost import Classifier
from flagpost.arrays import Bools, Floats
from flagpost.cascade import MAX_LOGIT, constrain_logits
from flagpost.correction import LanguageWeights, compute_max_entry_count
from flagpost.policy import ResolvedPolicy, apply_policy
from flagpost.verdict import compute_scores
from flagpost_stream.learning.behaviour_checks import list_behaviour_checks
from flagpost_stream.learning.calibration import PlattCalibrator, compute_logit, compute_prior_probability
from flagpost_stream.learning.examples import TrainingExample
from flagpost_stream.learning.features import PostFeatures, extract_features
from flagpost_stream.learning.residual_model import ResidualModel
from flagpost_stream.learning.safeguards import CHECK_INTERVAL, Safeguard, has_passed_checks
from flagpost_stream.learning.true_labels import impute_soft_labels

_MAX_EXAMPLE_WEIGHT = 2.0
"""An audit sample represents many posts, but a wrong label on it must not count that many times."""
_RETAINED_FEATURE_SHARE = 0.75


@dataclass
class CategoryLearner:
    """Trains on every label. Its correction is applied only while its safeguard's status is "on"."""

    threshold_logit: float
    label_count: int = 0
    residual_model: ResidualModel = field(default_factory=ResidualModel)
    calibrator: PlattCalibrator = field(default_factory=PlattCalibrator)
    safeguard: Safeguard = field(default_factory=Safeguard)

    @property
    def is_applied(self) -> bool:
        return self.safeguard.status == "on"


class _TrainingStep(NamedTuple):
    corrected_logits: list[float]
    """From before the step, with the correction of every category, including the paused ones."""
    check_results: dict[int, bool]
    """By category index: whether it passed the behaviour checks, if they ran after the step."""


class LanguageLearner:
    """Learns the correction of `classifier` for `language`, and monitors it at the bundle's thresholds."""

    def __init__(self, classifier: Classifier, language: str) -> None:
        self.category_learners = {
            category: CategoryLearner(compute_logit(classifier.thresholds[language][category]))
            for category in classifier.categories
        }
        self._learners = list(self.category_learners.values())
        self._classifier, self._language = classifier, language
        self._language_index = classifier.languages.index(language)
        self._implying_indices = classifier.bundle.manifest.implying_indices
        self._max_feature_count = compute_max_entry_count(len(self._learners), len(classifier.languages))
        self._isolation_mask = np.where(np.eye(len(self._learners)), np.float32(0), np.float32(np.nan))
        self._feature_indices: set[int] = set()

    def inherit_strong_weights(self, predecessor: LanguageLearner) -> None:
        """Copies the strong weights of each category that `predecessor` has and applies."""
        for category, learner in self.category_learners.items():
            if (source := predecessor.category_learners.get(category)) and source.is_applied:
                learner.residual_model = source.residual_model.copy_strong_weights()
                self._feature_indices.update(learner.residual_model.weights)
        self._prune_features()

    def predict_labels(self, features: PostFeatures, policy: ResolvedPolicy) -> Bools:
        """Returns the labels that a classifier gives with this learner's correction and `policy`."""
        logits = [
            logit + learner.residual_model.compute_shift(features.windows) + learner.calibrator.bias
            if learner.is_applied
            else logit
            for logit, learner in zip(features.logits, self._learners, strict=True)
        ]
        labels: Bools = self._decide_labels(np.array([logits], np.float32), policy)[0]
        return labels

    def learn_examples(self, examples: Sequence[TrainingExample]) -> list[bool]:
        """Learns `examples` in order, and returns for each whether the served prediction disagreed with it.

        Every example must have features. The safeguards do not affect the weights, so they run in a second
        pass, which applies the policy to the whole batch. The result does not depend on the batch size.
        """
        posts = [example.features for example in examples if example.features]
        steps = [self._train_on_example(*pair) for pair in zip(examples, posts, strict=True)]
        corrected_logits = np.array([step.corrected_logits for step in steps], np.float32)
        base_logits = np.array([post.logits for post in posts], np.float32)
        labels = self._decide_isolated_labels(np.concatenate([corrected_logits, base_logits])).tolist()
        is_applied = []
        for example, step, corrected_labels, base_labels in zip(
            examples, steps, labels[: len(steps)], labels[len(steps) :], strict=True
        ):
            is_applied.append([learner.is_applied for learner in self._learners])
            for learner, true_label, corrected_label, base_label in zip(
                self._learners, example.true_labels, corrected_labels, base_labels, strict=True
            ):
                if true_label is not None:
                    learner.safeguard.record_prediction(true_label, corrected_label, base_label)
            for index, has_passed in step.check_results.items():
                self._learners[index].safeguard.passes_checks = has_passed
        served_logits = np.where(is_applied, corrected_logits, base_logits)
        served_labels = self._decide_labels(served_logits, self._classifier.resolved_policy).tolist()
        return [
            any(
                true_label not in (None, label)
                for true_label, label in zip(example.true_labels, row, strict=True)
            )
            for example, row in zip(examples, served_labels, strict=True)
        ]

    def export_weights(self) -> LanguageWeights | None:
        """Returns the weights and biases of the applied categories, or None if there are none."""
        weights = [learner.residual_model.weights if learner.is_applied else {} for learner in self._learners]
        biases = tuple(learner.calibrator.bias if learner.is_applied else 0.0 for learner in self._learners)
        feature_indices = sorted(set[int]().union(*weights))
        if not feature_indices and not any(biases):
            return None
        matrix = np.array([[column.get(index, 0) for index in feature_indices] for column in weights]).T
        return LanguageWeights.from_arrays(biases, np.array(feature_indices), matrix)

    def _train_on_example(self, example: TrainingExample, features: PostFeatures) -> _TrainingStep:
        weight = example.compute_weight(_MAX_EXAMPLE_WEIGHT) or 1
        step = _TrainingStep([], {})
        margins, prior_probabilities = [], []
        for index, (learner, logit, true_label) in enumerate(
            zip(self._learners, features.logits, example.true_labels, strict=True)
        ):
            shift = learner.residual_model.compute_shift(features.windows)
            step.corrected_logits.append(logit + shift + learner.calibrator.bias)
            base_margin = logit - learner.threshold_logit
            margins.append(base_margin + shift)
            prior_probabilities.append(compute_prior_probability(base_margin))
            if true_label is None:
                continue
            gradient = weight * (learner.calibrator.predict_probability(margins[index]) - true_label)
            self._feature_indices.update(learner.residual_model.update_weights(features.windows, gradient))
            learner.label_count += 1
            if learner.label_count % CHECK_INTERVAL == 0:
                step.check_results[index] = self._run_behaviour_checks(index)
        if example.is_sampled:
            soft_labels = impute_soft_labels(example.true_labels, prior_probabilities, self._implying_indices)
            for learner, margin, soft_label in zip(self._learners, margins, soft_labels, strict=True):
                learner.calibrator.learn_label(margin, soft_label)
        self._prune_features()
        return step

    @cached_property
    def _checks_by_category(self) -> list[tuple[list[PostFeatures], Floats, Bools]]:
        """Per category, the features, logits and expected labels of the checks that the base model passes."""
        manifest = self._classifier.bundle.manifest
        checks = [check for check in list_behaviour_checks(manifest) if check.language == self._language]
        extracted = extract_features(
            self._classifier, [check.text for check in checks], [self._language] * len(checks)
        )
        posts = [features for features in extracted if features]
        logits = np.array([post.logits for post in posts], np.float32).reshape(-1, len(self._learners))
        base_labels = self._decide_isolated_labels(logits)
        # An unknown expected label becomes NaN, which equals no label.
        expected_labels = np.array([check.expected_labels for check in compress(checks, extracted)], float)
        is_passed = base_labels == expected_labels.reshape(logits.shape)
        return [
            (list(compress(posts, rows)), logits[rows], base_labels[rows, index])
            for index, rows in enumerate(is_passed.T)
        ]

    def _run_behaviour_checks(self, category_index: int) -> bool:
        learner = self._learners[category_index]
        posts, base_logits, expected_labels = self._checks_by_category[category_index]
        logits = base_logits.copy()
        logits[:, category_index] += [
            learner.residual_model.compute_shift(post.windows) + learner.calibrator.bias for post in posts
        ]
        return has_passed_checks(expected_labels, self._decide_isolated_labels(logits)[:, category_index])

    def _decide_labels(self, logits: Floats, policy: ResolvedPolicy) -> Bools:
        scores = compute_scores(constrain_logits(logits, self._implying_indices))
        return apply_policy(policy, scores, np.full(len(scores), self._language_index)).labels

    def _decide_isolated_labels(self, logits: Floats) -> Bools:
        """Returns each category's label at the bundle's thresholds, with the other scores masked.

        Otherwise the errors of a category that implies `offensive` would also pause `offensive`.
        """
        category_count = len(self._learners)
        scores = compute_scores(logits.clip(-MAX_LOGIT, MAX_LOGIT))
        masked_scores = (scores[:, None, :] + self._isolation_mask).reshape(-1, category_count)
        language_indices = np.full(len(masked_scores), self._language_index)
        labels = apply_policy(self._classifier.resolved_policy, masked_scores, language_indices).labels
        return labels.reshape(-1, category_count, category_count).diagonal(axis1=1, axis2=2)

    def _prune_features(self) -> None:
        """Removes the least important features once there are more than a correction can hold."""
        if len(self._feature_indices) <= self._max_feature_count:
            return
        models = [learner.residual_model for learner in self._learners]
        ranked_indices = sorted(
            self._feature_indices,
            key=lambda index: (-max(model.get_importance(index) for model in models), index),
        )
        removed_indices = ranked_indices[int(self._max_feature_count * _RETAINED_FEATURE_SHARE) :]
        self._feature_indices.difference_update(removed_indices)
        for model in models:
            model.remove_features(removed_indices)

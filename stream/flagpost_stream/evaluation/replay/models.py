"""The models that a replay compares."""

import tempfile
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from flagpost import Classifier, Policy
from flagpost_stream.evaluation.replay.posts import PostStream
from flagpost_stream.learning.examples import FeatureCache, TrainingExample
from flagpost_stream.learning.features import PostFeatures
from flagpost_stream.learning.gate import MIN_GATE_LABELS, GateResult, evaluate_candidate
from flagpost_stream.learning.learner import OnlineLearner
from flagpost_stream.learning.learner_state import LearnerState
from flagpost_stream.learning.retraining import MIN_RETRAIN_LABELS, exclude_gate_labels, retrain_bundle
from flagpost_stream.store.drifts import Drift
from flagpost_stream.store.label_log import MAX_TRAINING_LABELS, LabelledPost


class DriftAlarm(NamedTuple):
    post_index: int
    drift: Drift


class GateEvent(NamedTuple):
    last_labelled_seq: int
    result: GateResult


class FrozenModel:
    """The bundle without learning."""

    def __init__(self, stream: PostStream) -> None:
        self.stream = stream
        self.learner = OnlineLearner(stream.classifier)

    async def learn_label(self, label: LabelledPost) -> Drift | None:
        return None

    def _learn_features(self, label: LabelledPost, features: PostFeatures | None) -> Drift | None:
        categories = self.stream.classifier.bundle.manifest.categories
        example = TrainingExample.from_label(label, features, categories)
        return self.learner.learn_examples([example]).get(label.seq)


class ThresholdOnlyModel(FrozenModel):
    """The control: its learner gets no word features, so only the bias changes."""

    async def learn_label(self, label: LabelledPost) -> Drift | None:
        features = self.stream.get_features(label)
        self._learn_features(label, features._replace(windows=[]) if features else None)
        return None


class LearningModel(FrozenModel):
    async def learn_label(self, label: LabelledPost) -> Drift | None:
        return self._learn_features(label, self.stream.get_features(label))


class RetrainingModel(LearningModel):
    """Also retrains: after drift as the server does, and every `retrain_interval` labels."""

    def __init__(
        self, stream: PostStream, feed_alarms: Sequence[DriftAlarm], retrain_interval: int, thread_count: int
    ) -> None:
        super().__init__(stream)
        self.gate_events: list[GateEvent] = []
        self._base_cache = FeatureCache(stream.classifier)
        self._live = LearnerState(self._base_cache)
        self._candidate: LearnerState | None = None
        self._feed_alarm_indices = deque(alarm.post_index for alarm in feed_alarms)
        self._retrain_interval, self._thread_count = retrain_interval, thread_count
        self._labels: list[LabelledPost] = []
        self._next_retrain_count = max(retrain_interval, MIN_RETRAIN_LABELS)
        self._next_gate_count = 0

    async def learn_label(self, label: LabelledPost) -> Drift | None:
        drift = await super().learn_label(label)
        self._labels.append(label)
        label_count, has_drift = len(self._labels), drift is not None
        while self._feed_alarm_indices and self._feed_alarm_indices[0] <= label.seq:
            self._feed_alarm_indices.popleft()
            has_drift = True
        if has_drift:
            self._next_retrain_count = min(self._next_retrain_count, label_count + MIN_RETRAIN_LABELS)
        if label_count >= self._next_retrain_count and not self._candidate:
            self._next_retrain_count = label_count + max(self._retrain_interval, MIN_GATE_LABELS)
            self._next_gate_count = label_count
            self._candidate = await self._train_candidate(self._labels[-MAX_TRAINING_LABELS:])
        if label_count >= self._next_gate_count and self._candidate:
            await self._run_gate(self._candidate, self._labels[-MAX_TRAINING_LABELS:])
        return drift

    async def _train_candidate(self, labels: Sequence[LabelledPost]) -> LearnerState:
        base_classifier, training_labels = self._base_cache.classifier, exclude_gate_labels(labels)
        with tempfile.TemporaryDirectory(prefix="flagpost-replay-") as temporary_directory:
            output_directory = Path(temporary_directory, "bundle")
            await retrain_bundle(
                base_classifier.bundle, training_labels, output_directory, self._thread_count
            )
            classifier = Classifier(output_directory, base_classifier.effort, self._thread_count)
        return LearnerState(self._base_cache, classifier, training_labels[-1].seq)

    async def _run_gate(self, candidate: LearnerState, labels: Sequence[LabelledPost]) -> None:
        result = await evaluate_candidate(
            self._base_cache.classifier, self._live, candidate, labels, Policy(), is_learning_enabled=True
        )
        self.gate_events.append(GateEvent(labels[-1].seq, result))
        self._next_gate_count = len(self._labels) + result.awaited_label_count
        self._candidate = candidate if result.outcome == "waiting" else None
        if result.outcome == "passed":
            await candidate.replace_labels(labels)
            self._live, self.learner = candidate, candidate.learner
            self.stream = PostStream(candidate.classifier, self.stream.posts)

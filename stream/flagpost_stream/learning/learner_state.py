"""One bundle's learner and its offset in the label log."""

import asyncio
from collections.abc import Sequence
from itertools import batched

from flagpost import Classifier
from flagpost_stream.learning.examples import THREAD_BATCH_SIZE, FeatureCache, TrainingExample
from flagpost_stream.learning.learner import OnlineLearner
from flagpost_stream.store.drifts import Drift
from flagpost_stream.store.label_log import LabelledPost


class LearnerState:
    """The state for the base bundle, or for a `retrained_classifier` trained on labels up to `cutoff_seq`."""

    def __init__(
        self, base_cache: FeatureCache, retrained_classifier: Classifier | None = None, cutoff_seq: int = 0
    ) -> None:
        self._base_cache = base_cache
        self.feature_cache = FeatureCache(retrained_classifier) if retrained_classifier else base_cache
        self.classifier = self.feature_cache.classifier
        self.cutoff_seq = cutoff_seq
        self.learner = OnlineLearner(self.classifier)
        self.last_seq = 0
        self.learned_count = 0

    async def append_labels(self, labels: Sequence[LabelledPost]) -> list[Drift]:
        """Trains the learner on `labels`, which follow `last_seq`, and returns the drifts among them."""
        drifts = await self._train_learner(self.learner, await self.feature_cache.build_examples(labels))
        self.learned_count += len(labels)
        self.last_seq = labels[-1].seq if labels else self.last_seq
        return drifts

    async def replace_labels(self, labels: Sequence[LabelledPost]) -> list[Drift]:
        """Rebuilds the learner from `labels`, and returns the drifts after the previous `last_seq`."""
        for cache in {self._base_cache, self.feature_cache}:
            cache.retain_labels(labels)
        self.learner, drifts = await self.build_learner(labels)
        self.learned_count, self.last_seq = len(labels), labels[-1].seq if labels else 0
        return drifts

    async def build_learner(self, labels: Sequence[LabelledPost]) -> tuple[OnlineLearner, list[Drift]]:
        """Returns a new learner trained on `labels`, and the drifts after `last_seq`.

        Labels up to `cutoff_seq` are scored by the base bundle, because the retrained one has fitted them.
        """
        earlier_labels = [label for label in labels if label.seq <= self.cutoff_seq]
        base_learner = OnlineLearner(self._base_cache.classifier)
        await self._train_learner(base_learner, await self._base_cache.build_examples(earlier_labels))
        learner = base_learner.create_successor(self.classifier)
        later_examples = await self.feature_cache.build_examples(labels[len(earlier_labels) :])
        return learner, await self._train_learner(learner, later_examples)

    async def _train_learner(
        self, learner: OnlineLearner, examples: Sequence[TrainingExample]
    ) -> list[Drift]:
        drifts_by_seq: dict[int, Drift] = {}
        for batch in batched(examples, THREAD_BATCH_SIZE, strict=False):
            drifts_by_seq |= await asyncio.to_thread(learner.learn_examples, batch)
        return [drift for seq, drift in sorted(drifts_by_seq.items()) if seq > self.last_seq]

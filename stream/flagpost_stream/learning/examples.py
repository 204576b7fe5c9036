"""Training examples: labels combined with their posts' features under one bundle."""

import asyncio
from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple, Self

from flagpost import Classifier
from flagpost.manifest import Category
from flagpost_stream.learning.features import PostFeatures, extract_features
from flagpost_stream.learning.true_labels import TrueLabels, infer_true_labels
from flagpost_stream.store.label_log import LabelledPost

THREAD_BATCH_SIZE = 256
"""Labels per call in a thread. A thread cannot be cancelled, so each call is kept short."""


class TrainingExample(NamedTuple):
    seq: int
    features: PostFeatures | None
    """None if the post is empty or in an unsupported language."""
    true_labels: TrueLabels
    sampling_probability: float | None
    """Of such a post reaching a moderator. None for a user's report, which is not a sample."""
    is_sampled: bool
    """The post was a flag or an audit sample, so only its scores decided that it was labelled."""

    @classmethod
    def from_label(
        cls, label: LabelledPost, features: PostFeatures | None, categories: Sequence[Category]
    ) -> Self:
        true_labels = infer_true_labels(label.category_values, categories)
        return cls(label.seq, features, true_labels, label.sampling_probability, label.is_sampled)

    @property
    def has_known_label(self) -> bool:
        """False if the label names only categories that the bundle lacks."""
        return self.true_labels.count(None) < len(self.true_labels)

    def compute_weight(self, max_weight: float) -> float:
        """Returns the inverse sampling probability, at most `max_weight`, or 0 for a user's report."""
        return min(1 / self.sampling_probability, max_weight) if self.sampling_probability else 0


class FeatureCache:
    """Caches posts' features under `classifier`, which has no policy, so that a rebuild does not rescore."""

    def __init__(self, classifier: Classifier) -> None:
        self.classifier = classifier
        self._features: dict[int, PostFeatures | None] = {}

    async def build_examples(self, labels: Sequence[LabelledPost]) -> list[TrainingExample]:
        """Returns one example per label, and scores only the posts that are not cached."""
        # `retain_labels` may replace the attribute while this coroutine is suspended.
        features = self._features
        uncached_labels = [label for label in labels if _compute_key(label) not in features]
        for batch in batched(uncached_labels, THREAD_BATCH_SIZE, strict=False):
            texts, language_hints = [label.text for label in batch], [label.language for label in batch]
            extracted = await asyncio.to_thread(extract_features, self.classifier, texts, language_hints)
            features.update(zip(map(_compute_key, batch), extracted, strict=True))
        categories = self.classifier.bundle.manifest.categories
        return await asyncio.to_thread(
            lambda: [
                TrainingExample.from_label(label, features[_compute_key(label)], categories)
                for label in labels
            ]
        )

    def retain_labels(self, labels: Sequence[LabelledPost]) -> None:
        """Evicts the features of every post that is not in `labels`."""
        keys = map(_compute_key, labels)
        self._features = {key: self._features[key] for key in keys if key in self._features}


def _compute_key(label: LabelledPost) -> int:
    """Returns a hash, so that the cache holds no text for an erasure to miss."""
    return hash((label.text, label.language))

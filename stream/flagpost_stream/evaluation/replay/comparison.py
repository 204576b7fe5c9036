"""Replays one stream through every model."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from flagpost import Classifier
from flagpost.arrays import Floats
from flagpost.metrics import compute_macro_f1
from flagpost.verdict import compute_scores
from flagpost_stream.evaluation.replay.models import (
    DriftAlarm,
    FrozenModel,
    GateEvent,
    LearningModel,
    RetrainingModel,
    ThresholdOnlyModel,
)
from flagpost_stream.evaluation.replay.posts import PostStream
from flagpost_stream.evaluation.replay.simulation import SimulatedModerator, SimulationRun, simulate_stream
from flagpost_stream.learning.drift import FeedMonitor
from flagpost_stream.learning.unknown_words import compute_unknown_word_share
from flagpost_stream.messages.review import ScoreSample
from flagpost_stream.store.label_log import LabelledPost


@dataclass(frozen=True)
class Comparison:
    category_names: Sequence[str]
    true_labels: Floats
    """One row per post and one column per category. NaN is unknown."""
    runs: dict[str, SimulationRun]
    alarms: list[DriftAlarm]
    """From the feed, and from the learner's run."""
    gate_events: list[GateEvent]

    @property
    def post_count(self) -> int:
        return len(self.true_labels)

    @property
    def evaluated_categories(self) -> list[str]:
        """The categories for which the stream has both classes."""
        has_both_classes = (self.true_labels == 0).any(0) & (self.true_labels == 1).any(0)
        return list(compress(self.category_names, has_both_classes))

    def compute_macro_f1(
        self, model_name: str, category: str, start: int = 0, end: int | None = None
    ) -> float:
        """Covers each post in `start:end` with a known label, reviewed or not. NaN if there is none."""
        cells = slice(start, end), self.category_names.index(category)
        true_labels, predicted_labels = self.true_labels[cells], self.runs[model_name].predicted_labels[cells]
        is_known = ~np.isnan(true_labels)
        return compute_macro_f1(true_labels[is_known], predicted_labels[is_known])


async def compare_models(
    classifier: Classifier,
    posts: Sequence[LabelledPost],
    moderator: SimulatedModerator,
    retrain_every: int = 0,
    threads: int = 1,
) -> Comparison:
    """Simulates each model on `posts`. `classifier` has no policy; a `retrain_every` of 0 omits retrains."""
    stream = PostStream(classifier, posts)
    feed_alarms = _detect_feed_drift(stream)
    models = {
        "frozen": FrozenModel(stream),
        "threshold only": ThresholdOnlyModel(stream),
        "learner": LearningModel(stream),
    }
    gate_events = []
    if retrain_every:
        retraining_model = RetrainingModel(stream, feed_alarms, retrain_every, threads)
        models["learner and retrain"], gate_events = retraining_model, retraining_model.gate_events
    runs = {name: await simulate_stream(model, moderator) for name, model in models.items()}
    names = classifier.categories
    true_labels = np.array([[post.category_values.get(name) for name in names] for post in posts], float)
    return Comparison(names, true_labels, runs, sorted(feed_alarms + runs["learner"].alarms), gate_events)


def _detect_feed_drift(stream: PostStream) -> list[DriftAlarm]:
    classifier = stream.classifier
    monitor, alarms = FeedMonitor(classifier), []
    for index, post in enumerate(stream.posts):
        if features := stream.get_features(post):
            scores = tuple(compute_scores(np.array(features.logits, np.float32)).tolist())
            sample = ScoreSample(
                language=classifier.languages[features.language_index],
                scores=scores,
                uncorrected_scores=scores,
                unknown_word_share=compute_unknown_word_share(classifier, post.text),
            )
            alarms += [DriftAlarm(index, drift) for drift in monitor.observe_samples([sample])]
    return alarms

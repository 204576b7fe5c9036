"""Prequential simulation: a post is predicted before its label is known, and only some posts are labelled."""

import random
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from flagpost.arrays import Bools
from flagpost.manifest import Category
from flagpost.names import OFFENSIVE
from flagpost_stream.evaluation.replay.models import DriftAlarm, FrozenModel
from flagpost_stream.messages.label import complete_category_values
from flagpost_stream.store.label_log import LabelledPost


@dataclass(frozen=True)
class SimulatedModerator:
    """Labels every flagged post, and an audit sample of the others."""

    audit_rate: float = 0.1
    delay: int = 50
    """The number of posts between a prediction and its label."""
    error_rate: float = 0
    """The share of labels that are flipped."""
    seed: int = 0

    def label_post(
        self, post: LabelledPost, is_flagged: bool, categories: Sequence[Category]
    ) -> LabelledPost | None:
        """The random draws depend only on the post, so every model gets the same audit sample and errors."""
        generator = random.Random(f"{self.seed} {post.seq}")
        is_audited, is_error = generator.random() < self.audit_rate, generator.random() < self.error_rate
        if not post.category_values or not (is_flagged or is_audited):
            return None
        return replace(
            post,
            category_values=_flip_values(post.category_values, categories)
            if is_error
            else post.category_values,
            sampling_probability=1 if is_flagged else self.audit_rate,
            is_sampled=True,
        )


def _flip_values(category_values: dict[str, bool], categories: Sequence[Category]) -> dict[str, bool]:
    """Denies every category of a positive label, and confirms the first category of a negative one."""
    if any(category_values.values()):
        return complete_category_values(dict.fromkeys(category_values, False), categories)
    first_name = OFFENSIVE if OFFENSIVE in category_values else next(iter(category_values))
    return complete_category_values(category_values | {first_name: True}, categories)


@dataclass
class SimulationRun:
    predicted_labels: Bools
    """One row per post and one column per category."""
    label_arrival_indices: list[int] = field(default_factory=list)
    """For each label, the index of the next post when it arrived."""
    alarms: list[DriftAlarm] = field(default_factory=list)


async def simulate_stream(model: FrozenModel, moderator: SimulatedModerator) -> SimulationRun:
    posts, categories = model.stream.posts, model.stream.classifier.bundle.manifest.categories
    run = SimulationRun(np.zeros((len(posts), len(categories)), np.bool_))
    pending_labels: deque[tuple[int, LabelledPost]] = deque()
    for index, post in enumerate(posts):
        while pending_labels and pending_labels[0][0] < index:
            if drift := await model.learn_label(pending_labels.popleft()[1]):
                run.alarms.append(DriftAlarm(index, drift))
            run.label_arrival_indices.append(index)
        if features := model.stream.get_features(post):
            run.predicted_labels[index] = model.learner.predict_labels(features)
            if label := moderator.label_post(post, bool(run.predicted_labels[index].any()), categories):
                pending_labels.append((index + moderator.delay, label))
    return run

"""Detects changes in the feed and in the moderators' labels, with ADWIN (Bifet and Gavaldà 2007)."""

import math
from collections import Counter, deque
from collections.abc import Iterable, Sequence

import numpy as np
from river.drift import ADWIN

from flagpost import Classifier
from flagpost.arrays import Floats
from flagpost.policy import apply_policy
from flagpost_stream.messages.review import ScoreSample
from flagpost_stream.store.drifts import Drift, DriftSignal

_ADWIN_DELTA = 0.02
_SIGNAL_SCALES: dict[DriftSignal, float] = {"disagreement": 1, "flag_rate": 1, "unknown_words": 4}
"""ADWIN's bound assumes values up to 1, but few posts have an unknown-word share above 0.25."""
_MIN_CHANGE_RATIO = 1.2
"""On a busy feed even a slight daily variation is statistically significant."""
_MAX_HISTORY_LENGTH = 50_000
_MAX_TERM_COUNT = 8
_MIN_POSTS_PER_TERM = 3


class DriftDetector:
    """Detects a change in the mean of one signal, whose values are between 0 and 1."""

    def __init__(self, language: str, signal: DriftSignal) -> None:
        self._language, self._signal = language, signal
        self._adwin = ADWIN(delta=_ADWIN_DELTA, clock=8)
        self._values: deque[float] = deque(maxlen=_MAX_HISTORY_LENGTH)

    def observe_value(self, value: float) -> Drift | None:
        self._adwin.update(min(value * _SIGNAL_SCALES[self._signal], 1))
        self._values.append(value)
        if not self._adwin.drift_detected:
            return None
        mean_before, mean_after = _split_at_change_point(np.array(self._values, float))
        self._values.clear()  # ADWIN also resets after a detection
        if max(mean_before, mean_after) < _MIN_CHANGE_RATIO * min(mean_before, mean_after):
            return None
        return Drift(self._language, self._signal, mean_before, mean_after)


def _split_at_change_point(values: Floats) -> tuple[float, float]:
    """Returns the means before and after the most likely change point.

    ADWIN's own window is not used, because it may still consist mostly of values from before the change.
    """
    counts_before, sums = np.arange(1, len(values)), values.cumsum()
    counts_after = counts_before[::-1]
    means_before, means_after = sums[:-1] / counts_before, (sums[-1] - sums[:-1]) / counts_after
    index = ((means_after - means_before) ** 2 * counts_before * counts_after).argmax()
    return float(means_before[index]), float(means_after[index])


class FeedMonitor:
    """Monitors the signals that need no labels, per language of `classifier`, which has no policy.

    The flag rate is that of the uncorrected scores at the bundle's thresholds, so that neither learning
    nor a policy change is reported as drift.
    """

    def __init__(self, classifier: Classifier) -> None:
        self._policy = classifier.resolved_policy
        self._language_indices = {language: index for index, language in enumerate(classifier.languages)}
        self._detectors = {
            language: (DriftDetector(language, "flag_rate"), DriftDetector(language, "unknown_words"))
            for language in classifier.languages
        }

    def observe_samples(self, samples: Sequence[ScoreSample]) -> list[Drift]:
        """Returns the drifts in `samples`. A sample that does not fit the bundle is ignored."""
        samples = [
            sample
            for sample in samples
            if sample.language in self._detectors
            and len(sample.uncorrected_scores) == len(self._policy.categories)
        ]
        if not samples:
            return []
        flags = apply_policy(
            self._policy,
            np.array([sample.uncorrected_scores for sample in samples], np.float32),
            np.array([self._language_indices[sample.language] for sample in samples]),
        ).flagged
        drifts = []
        for sample, is_flagged in zip(samples, flags.tolist(), strict=True):
            flag_rate_detector, unknown_word_detector = self._detectors[sample.language]
            drifts.append(flag_rate_detector.observe_value(is_flagged))
            drifts.append(unknown_word_detector.observe_value(sample.unknown_word_share))
        return [drift for drift in drifts if drift]


def find_rising_terms(
    earlier_posts: Sequence[Iterable[str]], recent_posts: Sequence[Iterable[str]]
) -> list[str]:
    """Returns the words whose share of posts rose most significantly. Each post is given as its tokens.

    >>> find_rising_terms([["the", "rain"]] * 9, [["the", "zorp"]] * 5 + [["the", "rain", "once"]])
    ['zorp']
    """
    earlier_counts, recent_counts = (
        Counter(word for post in posts for word in set(post)) for posts in (earlier_posts, recent_posts)
    )

    def compute_z_score(word: str) -> float:
        post_count = len(earlier_posts) + len(recent_posts)
        expected_count = (earlier_counts[word] + recent_counts[word]) * len(recent_posts) / post_count
        return (recent_counts[word] - expected_count) / math.sqrt(expected_count)

    words = [
        word
        for word, count in recent_counts.items()
        if count >= _MIN_POSTS_PER_TERM and word.lstrip("#").isalnum() and compute_z_score(word) > 1
    ]
    return sorted(words, key=lambda word: (-compute_z_score(word), word))[:_MAX_TERM_COUNT]

"""When a post may leave the cascade: uncertainty bands and continuation thresholds."""

from typing import NamedTuple

import numpy as np

from flagpost.arrays import Bools, Floats

_CAUGHT_DISAGREEMENTS = 0.8
_MIN_MARGIN = 0.3
"""A band reaches at least this share of the way from the threshold to 0, and to 1."""


class ExitRule(NamedTuple):
    lower_bounds: Floats
    upper_bounds: Floats
    continuation_threshold: float | None


def choose_exit_rule(
    scores: Floats, continuation: Floats | None, final_labels: Bools, thresholds: Floats, max_losses: Floats
) -> ExitRule:
    """Return bands outside which a stage's `scores` seldom disagree with the last stage's `final_labels`.

    Per category, the posts that exit lose at most `max_losses` of those labels, and add at most as many.
    Without the `continuation` probabilities a stage only clears posts, since it cannot read a negation.
    """
    lower_bounds, upper_bounds = thresholds * (1 - _MIN_MARGIN), np.ones_like(thresholds)
    continues, continuation_threshold = np.zeros(len(scores), np.bool_), None
    if continuation is not None:
        upper_bounds = thresholds + _MIN_MARGIN * (1 - thresholds)
        disagrees = ((scores >= thresholds) != final_labels).any(1)
        quantile = np.quantile(continuation[disagrees], 1 - _CAUGHT_DISAGREEMENTS) if disagrees.any() else 0.5
        continuation_threshold = round(float(quantile), 4)
        continues = continuation >= continuation_threshold
    for column in range(len(thresholds)):
        # A post that another category's band already continues needs no room in this one.
        exits = ~continues & ~((lower_bounds <= scores) & (scores <= upper_bounds)).any(1)
        is_positive = final_labels[:, column]
        allowed_count = int(max_losses[column] * is_positive.sum())
        missed = np.sort(scores[exits & is_positive, column])[allowed_count:]
        lower_bounds[column] = missed.min(initial=lower_bounds[column])
        added = -np.sort(-scores[exits & ~is_positive, column])[allowed_count:]
        upper_bounds[column] = added.max(initial=upper_bounds[column])
    return ExitRule(
        np.floor(lower_bounds * 1e4) / 1e4, np.ceil(upper_bounds * 1e4) / 1e4, continuation_threshold
    )

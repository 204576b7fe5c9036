import numpy as np
import pytest

from flagpost.arrays import sigmoid
from flagpost_training.export.calibration import fit_calibration
from flagpost_training.export.exit_rules import choose_exit_rule
from flagpost_training.export.thresholds import choose_threshold


def test_calibration_recovers_a_known_blend():
    own, previous = np.random.default_rng(0).normal(0, 2, (2, 20_000))
    calibration = fit_calibration(own, previous, sigmoid(0.6 * own + 0.3 * previous - 1))
    assert (calibration.own, calibration.previous, calibration.bias) == pytest.approx(
        (0.6, 0.3, -1), abs=0.02
    )


def test_heavier_negative_posts_raise_the_threshold():
    rng = np.random.default_rng(0)
    logits = rng.normal(-2, 2, 20_000)
    labels = rng.random(len(logits)) < sigmoid(logits)
    assert choose_threshold(labels, logits) < 0.5 < choose_threshold(labels, logits, np.where(labels, 1, 5))


@pytest.mark.parametrize("has_continuation", [False, True])
def test_exit_rule_changes_at_most_the_allowed_share_of_each_category(has_continuation):
    rng = np.random.default_rng(0)
    final_logits = rng.normal(-5, 3, (20_000, 3))
    noise = rng.normal(0, 1, final_logits.shape)
    scores, final_labels = sigmoid(final_logits + noise), final_logits >= 0
    continuation = sigmoid(np.abs(noise).max(1) - np.abs(final_logits).min(1)) if has_continuation else None
    max_losses = np.array([0.03, 0.03, 0.005])
    rule = choose_exit_rule(scores, continuation, final_labels, np.full(3, 0.5), max_losses)
    continues = ((rule.lower_bounds <= scores) & (scores <= rule.upper_bounds)).any(1)
    if has_continuation:
        continues |= continuation >= rule.continuation_threshold
    labels, expected = scores[~continues] >= 0.5, final_labels[~continues]
    assert ((expected & ~labels).sum(0) <= max_losses * final_labels.sum(0)).all()
    assert ((labels & ~expected).sum(0) <= max_losses * final_labels.sum(0)).all()
    assert labels.any() == has_continuation
    assert continues.mean() < 0.5

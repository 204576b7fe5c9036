"""Decides whether the correction of one language and category is applied."""

from typing import Literal

import numpy as np
from river import stats

from flagpost.arrays import Bools
from flagpost_stream.learning.calibration import BREAK_EVEN_PROBABILITY

type CorrectionStatus = Literal["on", "worse_than_base", "fails_probes"]

CHECK_INTERVAL = 16
"""The behaviour checks of a category run after every so many of its labels."""

_FADING_FACTOR = 0.002
_ERROR_COSTS = {True: 2 * (1 - BREAK_EVEN_PROBABILITY), False: 2 * BREAK_EVEN_PROBABILITY}
"""By true label: the cost of a false negative, and of a false positive."""
_MAX_REGRET = 0.005
"""About three more recent errors than the base model."""
_MAX_FAILED_CHECK_SHARES = {True: 0.5, False: 0.25}
"""By expected label: the share of the checks that the base model passes and the correction may fail."""


class Safeguard:
    """Compares the corrected predictions with the base model's, on labels and on behaviour checks."""

    def __init__(self) -> None:
        self._prediction_count = 0
        self._error_rate, self._base_error_rate, self._regret = (
            stats.EWMean(_FADING_FACTOR) for _ in range(3)
        )
        for mean in (self._error_rate, self._base_error_rate, self._regret):
            mean.update(0)  # EWMean initialises to its first value, which would then outweigh hundreds
        self.passes_checks = True

    @property
    def status(self) -> CorrectionStatus:
        if self._regret.get() > _MAX_REGRET:
            return "worse_than_base"
        return "on" if self.passes_checks else "fails_probes"

    @property
    def error_rates(self) -> tuple[float, float]:
        """The recent error rate with the correction, and without it."""
        total_weight = 1 - (1 - _FADING_FACTOR) ** max(self._prediction_count, 1)
        return self._error_rate.get() / total_weight, self._base_error_rate.get() / total_weight

    def record_prediction(self, true_label: bool, corrected_label: bool, base_label: bool) -> None:
        """Records the predictions that were made for a post before its label was learned."""
        is_error, is_base_error = corrected_label != true_label, base_label != true_label
        self._error_rate.update(is_error)
        self._base_error_rate.update(is_base_error)
        self._regret.update(_ERROR_COSTS[true_label] * (is_error - is_base_error))
        self._prediction_count += 1


def has_passed_checks(expected_labels: Bools, corrected_labels: Bools) -> bool:
    """Evaluates the predictions for the checks that the base model passes. True if there are none."""
    is_failed = corrected_labels != expected_labels
    return all(
        np.count_nonzero(is_failed & (expected_labels == label))
        <= max_share * np.count_nonzero(expected_labels == label)
        for label, max_share in _MAX_FAILED_CHECK_SHARES.items()
    )

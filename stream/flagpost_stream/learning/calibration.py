"""A category's bias for the current feed, by Platt scaling on the latest labels.

A margin is a post's logit, including its feature weights, minus the logit of the bundle's threshold.
Whether a post is labelled depends only on its scores, so the labels need no importance weights.
"""

import math
from collections import deque

import numpy as np

from flagpost.arrays import sigmoid
from flagpost.correction import MAX_BIAS

BREAK_EVEN_PROBABILITY = 0.42
"""A flag raises macro-F1 if the post is positive with this probability, over a wide range of base rates."""

_PRIOR_SLOPE = 1.0
_PRIOR_INTERCEPT = math.log(BREAK_EVEN_PROBABILITY / (1 - BREAK_EVEN_PROBABILITY))
_PRIOR_MEAN = np.array([_PRIOR_SLOPE, _PRIOR_INTERCEPT])
"""The parameters at which the bundle's threshold is optimal."""
_PRIOR_PRECISION = np.diag([0.3**-2, 0.5**-2])
_MAX_NEWTON_STEP = np.array([0.3, 1])
_NEWTON_STEP_COUNT = 2
_MIN_SLOPE = 0.25
_WINDOW_SIZE = 500
_REFIT_INTERVAL = 16
_MIN_LABELS_PER_CLASS = 10
_CONFIDENCE_STANDARD_ERRORS = 1.5


class PlattCalibrator:
    def __init__(self) -> None:
        self.bias = 0.0
        self._slope, self._intercept = _PRIOR_SLOPE, _PRIOR_INTERCEPT
        self._margins: deque[float] = deque(maxlen=_WINDOW_SIZE)
        self._soft_labels: deque[float] = deque(maxlen=_WINDOW_SIZE)
        self._label_count = 0

    def predict_probability(self, margin: float) -> float:
        return _compute_probability(margin, self._slope, self._intercept)

    def learn_label(self, margin: float, soft_label: float) -> None:
        """Adds an observation. `soft_label` is between 0 and 1."""
        self._margins.append(margin)
        self._soft_labels.append(soft_label)
        self._label_count += 1
        if self._label_count % _REFIT_INTERVAL == 0:
            self._refit_parameters()

    def _refit_parameters(self) -> None:
        soft_labels = np.fromiter(self._soft_labels, float)
        if min(soft_labels.sum(), (1 - soft_labels).sum()) < _MIN_LABELS_PER_CLASS:
            return
        inputs = np.stack([np.fromiter(self._margins, float), np.ones_like(soft_labels)])
        parameters = np.array([self._slope, self._intercept])
        for _ in range(_NEWTON_STEP_COUNT):
            predicted = sigmoid(parameters @ inputs)
            covariance = np.linalg.inv(_PRIOR_PRECISION + (inputs * predicted * (1 - predicted)) @ inputs.T)
            gradient = inputs @ (predicted - soft_labels) + _PRIOR_PRECISION @ (parameters - _PRIOR_MEAN)
            step = (covariance @ gradient).clip(-_MAX_NEWTON_STEP, _MAX_NEWTON_STEP)
            parameters = np.maximum(parameters - step, [_MIN_SLOPE, -np.inf])
        self._slope, self._intercept = parameters.tolist()
        estimated_bias = (self._intercept - _PRIOR_INTERCEPT) / self._slope
        threshold_input = np.array([-self.bias, 1])
        standard_error = math.sqrt(threshold_input @ covariance @ threshold_input)
        half_width = _CONFIDENCE_STANDARD_ERRORS * standard_error / self._slope
        # The bias shifts every score, so it moves only to the nearest end of the confidence interval.
        bias = min(max(self.bias, estimated_bias - half_width), estimated_bias + half_width)
        self.bias = min(max(bias, -MAX_BIAS), MAX_BIAS)


def compute_prior_probability(margin: float) -> float:
    """Returns the probability that a post with this `margin` is positive, before any label."""
    return _compute_probability(margin, _PRIOR_SLOPE, _PRIOR_INTERCEPT)


def compute_logit(probability: float) -> float:
    """Returns a finite logit, also for a `probability` of 0 or 1."""
    return math.log(max(probability, 1e-9) / max(1 - probability, 1e-9))


def _compute_probability(margin: float, slope: float, intercept: float) -> float:
    return 0.5 + math.tanh((slope * margin + intercept) / 2) / 2

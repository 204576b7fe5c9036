"""The arguments of `apply_policy` for scored posts, to try other thresholds without rescoring."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flagpost import Classifier, CommunityPolicy, Policy, Verdicts
from flagpost.arrays import Bools, Floats, Ints
from flagpost.names import OFFENSIVE, SCORED, UNSUPPORTED_LANGUAGE


class PolicyInputs(NamedTuple):
    """One row per post. A foreign post has scores here even if its verdict has none."""

    scores: Floats
    language_indices: Ints
    has_blocked_term: Bools
    is_foreign: Bools
    communities: NDArray[np.object_]

    def select_rows(self, rows: Bools) -> PolicyInputs:
        return PolicyInputs._make(column[rows] for column in self)


class PolicyInputExtractor:
    """Recovers what the verdicts of `classifier` omit.

    A foreign post counts as scored only while the model flags it, so its status depends on the thresholds.
    Thresholds of 0 reveal the scores of an unflagged one, and thresholds of 1 identify a flagged one.
    """

    def __init__(self, classifier: Classifier) -> None:
        def override_thresholds(thresholds: dict[str, float]) -> Classifier:
            by_language = dict.fromkeys(classifier.languages, thresholds)
            policy = classifier.policy
            communities = {
                name: CommunityPolicy(allowed=overrides.allowed)
                for name, overrides in policy.communities.items()
            }
            return classifier.with_policy(
                Policy(thresholds=by_language, allowed=policy.allowed, communities=communities)
            )

        self._flag_all_classifier = override_thresholds({OFFENSIVE: 0.0})
        self._flag_none_classifier = override_thresholds(dict.fromkeys(classifier.categories, 1.0))

    def extract_inputs(
        self,
        texts: Sequence[str],
        language_hints: Sequence[str | None],
        communities: Sequence[str | None],
        verdicts: Verdicts,
    ) -> PolicyInputs:
        def classify_rows(classifier: Classifier, rows: Ints, defer: bool) -> Verdicts:
            return classifier.classify(
                [texts[row] for row in rows],
                [language_hints[row] for row in rows],
                community=[communities[row] for row in rows],
                defer=defer,
            )

        scores, language_indices = verdicts.scores.copy(), verdicts.languages.copy()
        is_foreign = verdicts.statuses == UNSUPPORTED_LANGUAGE
        if len(rows := np.flatnonzero(is_foreign)):
            revealed = classify_rows(self._flag_all_classifier, rows, defer=False)
            scores[rows], language_indices[rows] = revealed.scores, revealed.languages
        if len(rows := np.flatnonzero(verdicts.flagged & (verdicts.statuses == SCORED))):
            # Only the status is read, so the slow stages are skipped.
            statuses = classify_rows(self._flag_none_classifier, rows, defer=True).statuses
            is_foreign[rows] = statuses == UNSUPPORTED_LANGUAGE
        return PolicyInputs(
            scores, language_indices, verdicts.has_blocked_term, is_foreign, np.array(communities, object)
        )

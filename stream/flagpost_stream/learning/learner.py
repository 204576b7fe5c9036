"""The online learner. Its state is a function of one bundle and a sequence of training examples."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from flagpost import Classifier, Correction
from flagpost.arrays import Bools
from flagpost.policy import ResolvedPolicy
from flagpost_stream.learning.drift import DriftDetector
from flagpost_stream.learning.examples import TrainingExample
from flagpost_stream.learning.features import PostFeatures
from flagpost_stream.learning.language_learner import LanguageLearner
from flagpost_stream.learning.safeguards import CorrectionStatus
from flagpost_stream.store.drifts import Drift


@dataclass(frozen=True)
class LearnerProgress:
    """The learner's state for one language and category (`head`). The fields are those of `/v1/models`."""

    language: str
    head: str
    labels: int
    error: float
    """The recent share of labels that were predicted wrongly before they were learned."""
    base_error: float
    """The same share without the correction."""
    standing: CorrectionStatus

    @property
    def is_paused(self) -> bool:
        return self.standing != "on"


class OnlineLearner:
    """Learns a correction for each language and category of `classifier`, which has no policy."""

    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier
        self._learners = {
            language: LanguageLearner(classifier, language) for language in classifier.languages
        }
        self._detectors = {language: DriftDetector(language, "disagreement") for language in self._learners}

    def create_successor(self, retrained_classifier: Classifier) -> OnlineLearner:
        """Returns a learner for a bundle that was retrained on this learner's labels.

        A retrain absorbs the small weights, but underfits a word that occurs in only a few labels, so the
        successor keeps the strong weights of the languages and categories that both bundles have.
        """
        successor = OnlineLearner(retrained_classifier)
        for language in self._learners.keys() & successor._learners.keys():
            successor._learners[language].inherit_strong_weights(self._learners[language])
        return successor

    def predict_labels(self, features: PostFeatures, policy: ResolvedPolicy | None = None) -> Bools:
        """Returns the corrected label per category under `policy`, by default the bundle's thresholds."""
        learner = self._learners[self._classifier.languages[features.language_index]]
        return learner.predict_labels(features, policy or self._classifier.resolved_policy)

    def learn_examples(self, examples: Sequence[TrainingExample]) -> dict[int, Drift]:
        """Learns `examples` in order, and returns each rise in disagreement by the example's `seq`."""
        examples_by_language: dict[str, list[TrainingExample]] = defaultdict(list)
        for example in examples:
            if example.features and example.has_known_label:
                examples_by_language[self._classifier.languages[example.features.language_index]].append(
                    example
                )
        drifts = {}
        for language, language_examples in examples_by_language.items():
            disagreements = self._learners[language].learn_examples(language_examples)
            for example, has_disagreement in zip(language_examples, disagreements, strict=True):
                if not example.sampling_probability:
                    continue
                drift = self._detectors[language].observe_value(has_disagreement)
                if drift and drift.after > drift.before:
                    drifts[example.seq] = drift
        return drifts

    def export_correction(self) -> Correction | None:
        """Returns the correction, or None if no language has an applied weight or bias."""
        languages = {
            language: weights
            for language, learner in self._learners.items()
            if (weights := learner.export_weights())
        }
        return Correction(bundle=self._classifier.digest, languages=languages) if languages else None

    def get_progress(self) -> list[LearnerProgress]:
        return [
            LearnerProgress(
                language,
                category,
                learner.label_count,
                *learner.safeguard.error_rates,
                learner.safeguard.status,
            )
            for language, language_learner in self._learners.items()
            for category, learner in language_learner.category_learners.items()
        ]

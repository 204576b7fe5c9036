"""The bundle, correction and policy under which one batch is scored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from flagpost import Classifier, Verdict, Verdicts
from flagpost_stream.messages.post import Post


@dataclass(frozen=True)
class ScoringSnapshot:
    """An immutable view of one state. It is replaced atomically, so a batch never mixes two states."""

    classifier: Classifier
    state_number: int = 0
    audit_rate: float = 0

    def classify_posts(self, posts: Sequence[Post]) -> Verdicts:
        """Classify `posts`, none of them a deletion, each under the policy of its community."""
        classifier = self.classifier
        return classifier.classify(
            [post["text"] for post in posts],
            [post.get("lang") for post in posts],
            community=[post.get("community") for post in posts] if classifier.policy.communities else None,
        )

    def build_scored_post_fields(self, post: Post, verdict: Verdict) -> dict[str, Any]:
        """Return the fields of a `ScoredPost` that `post` and its `verdict` determine."""
        classifier = self.classifier
        thresholds = classifier.resolved_policy.get_thresholds(post.get("community"))
        return {
            "post": post,
            "language": verdict.language,
            "scores": verdict.scores,
            "labels": verdict.labels,
            "target": verdict.target,
            "reason": verdict.reason,
            "model": verdict.model,
            "learner": classifier.correction.version if classifier.correction else None,
            "state": self.state_number,
            "thresholds": thresholds[verdict.language] if verdict.language else {},
            "effort": classifier.effort,
            "matched_terms": verdict.matched_terms,
        }

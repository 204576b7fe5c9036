"""The message of the `flagged` topic."""

from pydantic import AwareDatetime, Field

from flagpost.names import Action, Effort, Reason, Target
from flagpost_stream.messages.message import Message, Sha256, hash_text, is_none
from flagpost_stream.messages.post import Post


class ScoredPost(Message):
    """A post and its verdict."""

    post: Post
    language: str | None
    scores: dict[str, float] = Field(description="The probability of each of the bundle's categories.")
    labels: tuple[str, ...] = Field(description="The categories that flag the post.")
    target: Target | None
    reason: Reason | None
    model: str = Field(description="The version of the bundle that scored the post.")
    learner: str | None = Field(default=None, description="The version of the learner's correction, if any.")
    state: int = Field(
        description="The number of the policy that was applied; 0 for the one in the settings."
    )
    action: Action | None = Field(
        default=None, description="The policy's action. `hide` causes an automatic decision."
    )
    thresholds: dict[str, float] = Field(
        default={}, description="The thresholds of the post's language and community, by category."
    )
    effort: Effort | None = None
    matched_terms: tuple[str, ...] = Field(default=(), description="The blocked terms in the post.")
    uncorrected_scores: dict[str, float] | None = Field(
        default=None, exclude_if=is_none, description="`scores` before the learner's correction, if any."
    )


class Flag(ScoredPost):
    """A post that scored at or over a threshold, or that contains a blocked term."""

    reason: Reason
    flagged_at: AwareDatetime
    text_sha256: Sha256 = Field(
        default_factory=lambda fields: hash_text(fields["post"].get("text") or ""),
        description="The SHA-256 of the post's text in UTF-8. A label can name its text by this.",
    )

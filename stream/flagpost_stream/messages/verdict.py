"""The message of the `verdicts` topic."""

from pydantic import AwareDatetime, Field

from flagpost.names import Action, Effort, Reason, Status, Target
from flagpost_stream.messages.message import Message, Sha256


class VerdictMessage(Message):
    """The verdict of any post, flagged or not. It holds no text, matched term or author."""

    post_id: str
    site: str | None = None
    community: str | None = None
    revision: int = 0
    text_sha256: Sha256
    status: Status
    language: str | None
    scores: dict[str, float] = Field(description="The probability of each of the bundle's categories.")
    labels: tuple[str, ...] = Field(description="The categories that flag the post.")
    flagged: bool
    action: Action | None = None
    target: Target | None
    reason: Reason | None
    thresholds: dict[str, float] = Field(default={}, description="Those of its language and community.")
    effort: Effort | None = None
    model: str = Field(description="The version of the bundle that scored the post.")
    learner: str | None = Field(default=None, description="The version of the learner's correction, if any.")
    state: int = Field(description="The number of the policy that was applied.")
    scored_at: AwareDatetime

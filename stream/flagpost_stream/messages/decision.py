"""The message of the `decisions` topic, its outcomes, and the severities that order the review queue."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Final, Literal, get_args

from pydantic import AwareDatetime, Field

from flagpost.names import OFFENSIVE
from flagpost_stream.messages.message import Message, Sha256

Judgement = Literal["fine", "offensive", "hate", "violation"]
Outcome = Literal[Judgement, "undone", "withdrawn", "expired"]
SeverityName = Literal["audit", "low", "high", "hate", "threat"]

FINE: Final = "fine"
JUDGEMENTS: tuple[Judgement, ...] = get_args(Judgement)
ADVERSE_JUDGEMENTS = tuple(judgement for judgement in JUDGEMENTS if judgement != FINE)
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)


class Severity(IntEnum):
    """An item's priority in the queue. The store keeps these values, so changing one needs a migration."""

    AUDIT = 0
    LOW = 1
    HIGH = 2
    HATE = 3
    THREAT = 4


CATEGORY_SEVERITIES: Mapping[str, Severity] = {"threat": Severity.THREAT, "hate": Severity.HATE}
"""The categories that raise a flag above `Severity.HIGH`. Any other category starts at `Severity.LOW`."""


class Decision(Message):
    """For one revision of a post, the decision with the highest id is in force."""

    id: int
    post_id: str
    revision: int
    outcome: Outcome = Field(
        description="`violation`: only categories that do not imply `offensive` are confirmed. "
        "`undone`: no judgement is in force any more. `withdrawn`: the post was deleted or erased. "
        "`expired`: it left the queue unreviewed."
    )
    categories: dict[str, bool] = Field(
        default={}, description="The categories that the moderator confirmed (true) or denied (false)."
    )
    supersedes: int | None = Field(description="The id of the post's previous decision.")
    moderator: str | None
    decided_at: AwareDatetime
    site: str | None = None
    community: str | None = None
    text_sha256: Sha256 | None = Field(
        default=None, description="The SHA-256 of the text that is meant. Null if it is unknown or erased."
    )
    author: str | None = Field(default=None, description="The post's author.")
    note: str | None = Field(default=None, description="The moderator's comment.")
    is_automatic: bool = Field(default=False, description="Whether the policy decided it, and no person.")
    cause: Literal["text_changed"] | None = Field(
        default=None,
        description="`text_changed`: the judgement is undone because the post has another text now. "
        "It is no reason to reverse an action.",
    )

    @property
    def is_against_post(self) -> bool:
        return self.outcome in ADVERSE_JUDGEMENTS


def derive_judgement(category_values: Mapping[str, bool]) -> Judgement | None:
    """Returns the judgement for completed `category_values`, or None if they decide nothing.

    >>> derive_judgement({"offensive": False, "spam": True})
    'violation'
    >>> derive_judgement({"spam": False}) is None
    True
    """
    if category_values.get("hate"):
        return "hate"
    if category_values.get(OFFENSIVE):
        return "offensive"
    if any(category_values.values()):
        return "violation"
    return FINE if OFFENSIVE in category_values else None

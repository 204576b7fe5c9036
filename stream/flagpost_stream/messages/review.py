"""The messages of the `review` topic, which workers send to the review service."""

from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, Field, field_validator, model_validator

from flagpost_stream.messages.flag import ScoredPost
from flagpost_stream.messages.message import Message
from flagpost_stream.messages.post import Id, LanguageHint, Post, Revision

MAX_SAMPLE_COUNT = 256
UNSCORED_GROUPS = ("unsupported_language", "empty")
"""A scored post is counted under its language, and any other post under one of these statuses."""

Count = Annotated[int, Field(ge=0, le=2**40)]
Fraction = Annotated[float, Field(ge=0, le=1)]


class ReviewCandidate(ScoredPost):
    """A scored post that may enter the review queue."""

    kind: Literal["flag", "audit", "edit", "language"] = Field(
        description="`audit`: a random unflagged post. `edit`: an unflagged version of a post that may be "
        "queued. `language`: a post in an unsupported language that the policy sends to review."
    )
    at: AwareDatetime
    chance: float = Field(default=1, gt=0, le=1, description="The probability that such a post is sent.")
    received_at: AwareDatetime | None = Field(
        default=None, description="The timestamp of the post's record. By default, `at`."
    )
    offset: Revision = Field(default=0, description="With `received_at`, it identifies a replayed record.")
    is_rescored: bool = Field(default=False, description="Whether an earlier record was scored again.")

    @field_validator("post")
    @classmethod
    def _check_post(cls, post: Post) -> Post:
        if "id" not in post or post.get("deleted"):
            raise ValueError("needs an id, and cannot be a deletion")
        return post


class Deletion(Message):
    """Reports that the author deleted a post."""

    kind: Literal["deletion"] = "deletion"
    post_id: Id
    site: Id | None = None
    revision: Revision | None = Field(
        default=None, description="If it is given, a higher revision creates the post again."
    )
    author: Id | None = Field(
        default=None, description="If it is given, the account was deleted, with all its posts on `site`."
    )


class ScoreSample(Message):
    """The scores of one post, without its text or id. Both vectors follow the statistics' `categories`."""

    language: LanguageHint
    community: Id | None = None
    scores: tuple[Fraction, ...]
    uncorrected_scores: tuple[Fraction, ...] = Field(description="Before the learner's correction.")
    unknown_word_share: Fraction


class WorkerStatistics(Message):
    """What one worker has processed since its previous statistics message."""

    kind: Literal["tally"] = "tally"
    worker: Id
    sequence: Revision
    at: AwareDatetime
    posts: dict[str, Count] = Field(description="Posts by language, or by status if they were not scored.")
    flagged: dict[str, Count]
    bundle: str | None = Field(default=None, description="The SHA-256 of the bundle that scored `samples`.")
    categories: tuple[str, ...] = Field(default=(), description="That bundle's categories.")
    samples: list[ScoreSample] = Field(
        default=[], max_length=MAX_SAMPLE_COUNT, description="A uniform random sample of the scored posts."
    )

    @model_validator(mode="after")
    def _check_vector_lengths(self) -> Self:
        category_count = len(self.categories)
        for sample in self.samples:
            if not len(sample.scores) == len(sample.uncorrected_scores) == category_count:
                raise ValueError(
                    f"samples: each score vector needs {category_count} values, as categories has"
                )
        return self


ReviewEvent = Annotated[ReviewCandidate | Deletion | WorkerStatistics, Field(discriminator="kind")]


def get_review_key(event: ReviewEvent) -> str:
    """Returns the record key of `event`: its post's id, or the worker's id for statistics."""
    if isinstance(event, ReviewCandidate):
        return event.post["id"]
    return event.post_id if isinstance(event, Deletion) else event.worker

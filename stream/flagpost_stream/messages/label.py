"""The messages of the `labels` topic, the exported form of a label, and the rules between categories."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Self

from pydantic import AwareDatetime, BaseModel, Discriminator, Field, Tag, model_validator

from flagpost.manifest import Category
from flagpost.names import OFFENSIVE
from flagpost_stream.messages.decision import FINE
from flagpost_stream.messages.message import Message, Sha256, hash_text, is_none
from flagpost_stream.messages.post import Id, LanguageHint, Revision, Text

_HATE = "hate"
RELEASED_CATEGORIES = (OFFENSIVE, _HATE)
"""The categories that are also top-level fields of a label and of the export, whatever the bundle."""

CATEGORY_DESCRIPTIONS = {
    OFFENSIVE: "is abuse or profanity of any kind.",
    _HATE: "attacks people for a protected trait.",
    "insult": "is name-calling or contempt for a person or people.",
    "threat": "threatens, wishes or urges violence.",
    "profanity": "is a swear word or slur, whatever the intent.",
    "sexual": "is a sexual remark or explicit content.",
}
"""The console's guidance for moderators. Each text follows its category's name."""

MAX_CATEGORY_COUNT = 256
MAX_NOTE_CHARS = 2000

CategoryName = Annotated[str, Field(min_length=1, max_length=64)]
Note = Annotated[str, Field(max_length=MAX_NOTE_CHARS)]


class Label(Message):
    """A judgement of at least one category, in `categories` or at the top level. Hate implies offensive."""

    id: Id | None = Field(default=None, description="Sending a label with the same id again changes nothing.")
    post_id: Id
    revision: Revision | None = Field(default=None, description="By default, the latest known revision.")
    offensive: bool | None = None
    hate: bool | None = None
    categories: dict[CategoryName, bool] = Field(
        default={},
        max_length=MAX_CATEGORY_COUNT,
        description="Confirms (true) or denies (false) categories. An omitted category is unknown.",
    )
    moderator: Id | None = None
    text: Text | None = None
    lang: LanguageHint | None = None
    author: Id | None = Field(default=None, description="The post's author, so that an erasure finds `text`.")
    labelled_at: AwareDatetime | None = None
    # Omitted when None, because the id of a label without one is derived from its JSON in every release.
    site: Id | None = Field(default=None, exclude_if=is_none)
    community: Id | None = Field(default=None, exclude_if=is_none)
    text_sha256: Sha256 | None = Field(
        default=None,
        exclude_if=is_none,
        description="Names the judged text. By default that of `text`, or else the text that is queued.",
    )
    note: Note | None = Field(
        default=None, exclude_if=is_none, description="The moderator's comment. `reason` is appended to it."
    )

    @property
    def category_values(self) -> dict[str, bool]:
        """`categories` merged with the top-level fields."""
        top_level = {OFFENSIVE: self.offensive, _HATE: self.hate}
        return {name: value for name, value in top_level.items() if value is not None} | self.categories

    @model_validator(mode="before")
    @classmethod
    def _merge_reason_into_note(cls, fields: object) -> object:
        if not isinstance(fields, dict) or fields.get("reason") is None:
            return fields
        comments = [fields[name] for name in ("note", "reason") if fields.get(name) is not None]
        if not all(isinstance(comment, str) for comment in comments):
            raise ValueError("note, reason: each must be a string")
        return fields | {"note": "\n".join(comments)}

    @model_validator(mode="after")
    def _check_text_hash(self) -> Self:
        if self.text is not None and self.text_sha256 not in (None, hash_text(self.text)):
            raise ValueError("text_sha256: it is not the SHA-256 of text")
        return self

    @model_validator(mode="after")
    def _check_categories(self) -> Self:
        category_values = self.category_values
        if not category_values:
            raise ValueError("offensive, hate, categories: a label needs at least one of them")
        for name in RELEASED_CATEGORIES:
            if getattr(self, name) not in (None, category_values.get(name)):
                raise ValueError(f"{name}: contradicts categories.{name}")
        if category_values.get(_HATE) and category_values.get(OFFENSIVE) is False:
            raise ValueError("offensive: cannot be false when hate is true")
        return self


class Retraction(Message):
    """Cancels an earlier label."""

    retracts: Id = Field(description="The id of the label to cancel.")
    moderator: Id | None = None


def _get_event_tag(event: object) -> str:
    is_retraction = "retracts" in event if isinstance(event, dict) else isinstance(event, Retraction)
    return "retraction" if is_retraction else "label"


LabelEvent = Annotated[
    Annotated[Label, Tag("label")] | Annotated[Retraction, Tag("retraction")], Discriminator(_get_event_tag)
]


class ExportedLabel(BaseModel):
    """An effective label with its post. The field order is the export's column order."""

    seq: int = Field(description="The label's sequence number in the log.")
    id: str
    review: int = Field(description="Shared by the labels that resolved one raid.")
    post_id: str
    revision: int
    text: str
    lang: str | None
    offensive: bool | None = None
    hate: bool | None = None
    origin: str | None
    chance: float | None = Field(description="The probability that such a post reaches the queue.")
    moderator: str
    labelled_at: AwareDatetime
    site: str | None = None
    community: str | None = None
    note: str | None = None
    categories: dict[str, bool]


def complete_category_values(
    category_values: Mapping[str, bool], categories: Sequence[Category]
) -> dict[str, bool]:
    """Returns `category_values` with the values that follow from the bundle's `categories`.

    Confirming a category that implies `offensive` confirms `offensive`, and denying `offensive` denies every
    such category. A given value is never changed, and a name outside `categories` implies nothing.
    """
    implying_names = [category.name for category in categories if category.implies_offensive]
    if any(category_values.get(name) for name in (_HATE, *implying_names)):
        return {OFFENSIVE: True} | dict(category_values)
    if category_values.get(OFFENSIVE) is False:
        return {OFFENSIVE: False} | dict.fromkeys(implying_names, False) | dict(category_values)
    return dict(category_values)


def expand_choice(choice: str, categories: Sequence[Category]) -> dict[str, bool]:
    """Returns the category values of a moderator's `choice`: "fine" or a name in `categories`.

    "offensive" denies hate, which is offered as its alternative. Any other category leaves the rest unknown.
    """
    names = [category.name for category in categories]
    if choice == FINE:
        return dict.fromkeys(names, False)
    if choice not in names:
        raise ValueError(f"judgement must be one of {', '.join([FINE, *names])}")
    if choice == OFFENSIVE and _HATE in names:
        return {OFFENSIVE: True, _HATE: False}
    return complete_category_values({choice: True}, categories)


def expand_choices(choices: Sequence[str], categories: Sequence[Category]) -> dict[str, bool]:
    """Returns the union of `expand_choice` over `choices`, in which a confirmation overrides a denial."""
    if not choices or (FINE in choices and len(set(choices)) > 1):
        raise ValueError(f"judgement must be {FINE}, or one or more categories")
    category_values: dict[str, bool] = {}
    for choice in choices:
        for name, is_confirmed in expand_choice(choice, categories).items():
            category_values[name] = is_confirmed or category_values.get(name, False)
    return category_values

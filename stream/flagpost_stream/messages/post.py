"""The message of the `posts` topic: a post, an edit or a deletion."""

from hashlib import blake2b
from typing import Annotated, Any, Required, TypedDict

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    OnErrorOmit,
    TypeAdapter,
    with_config,
)
from pydantic_core import core_schema, to_json

from flagpost.io.platforms.fields import MAX_DATE_CHARS, MAX_ID_CHARS, MAX_LANG_CHARS, MAX_URL_CHARS
from flagpost.names import MAX_TEXT_BYTES

MAX_META_BYTES = 64 * 1024
MAX_META_DEPTH = 32
MAX_REVISION = 2**63 - 1


def _check_text_size(text: str) -> str:
    # A character is at most four bytes, so most texts need not be encoded to be measured.
    if len(text) > MAX_TEXT_BYTES // 4 and (byte_count := len(text.encode())) > MAX_TEXT_BYTES:
        raise ValueError(f"{byte_count:,} bytes long, over the limit of {MAX_TEXT_BYTES:,}")
    return text


def _exceeds_depth(value: object, max_depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return max_depth == 0 or any(_exceeds_depth(child, max_depth - 1) for child in children)


def _check_meta_limits(meta: dict[str, Any]) -> dict[str, Any]:
    """Limits the size and depth of `meta`, because a flag embeds its post and must fit one record."""
    serialised = to_json(meta)
    if len(serialised) > MAX_META_BYTES:
        raise ValueError(f"{len(serialised):,} bytes long, over the limit of {MAX_META_BYTES:,}")
    bracket_count = serialised.count(b"{") + serialised.count(b"[")
    if bracket_count > MAX_META_DEPTH and _exceeds_depth(meta, MAX_META_DEPTH):
        raise ValueError(f"nested more than {MAX_META_DEPTH} deep")
    return meta


# Plain assignments, because pydantic turns a `type` alias into a named definition in the published schemas.
Id = Annotated[str, Field(min_length=1, max_length=MAX_ID_CHARS, coerce_numbers_to_str=True)]
Revision = Annotated[int, Field(ge=0, le=MAX_REVISION)]
LanguageHint = Annotated[str, Field(max_length=MAX_LANG_CHARS)]
Text = Annotated[str, AfterValidator(_check_text_size), Field(description="At most 65,536 bytes of UTF-8.")]

_NullMeansAbsent = GetPydanticSchema(
    lambda source_type, handler: core_schema.nullable_schema(handler(source_type))
)


_Author = Annotated[str, Field(max_length=MAX_ID_CHARS, coerce_numbers_to_str=True)]
_Url = Annotated[str, Field(max_length=MAX_URL_CHARS)]
_Date = Annotated[str, Field(max_length=MAX_DATE_CHARS, coerce_numbers_to_str=True)]


@with_config(ConfigDict(cache_strings="keys"))
class ParentPost(TypedDict, total=False):
    """The post that another replies to. It is shown to moderators, and is not scored."""

    id: OnErrorOmit[Id | None]
    text: Required[Text]
    author: OnErrorOmit[_Author | None]


# A dict is parsed in half the time of a model, and every post is parsed.
@with_config(ConfigDict(title="Post", cache_strings="keys"))
class PostFields(TypedDict, total=False):
    """A post needs only `text`. An edit has a higher `revision`. A deletion has `id` and `deleted`.

    A deletion with `deletes_author` removes every post of its `author`.
    Any malformed field but `text` is ignored, so that an author cannot use one to escape scoring.
    """

    id: OnErrorOmit[Annotated[Id, _NullMeansAbsent]]
    text: Annotated[Text, _NullMeansAbsent]
    site: OnErrorOmit[Id | None]
    community: OnErrorOmit[Id | None]
    revision: OnErrorOmit[Revision | None]
    lang: OnErrorOmit[LanguageHint | None]
    author: OnErrorOmit[_Author | None]
    created_at: OnErrorOmit[_Date | None]
    url: OnErrorOmit[_Url | None]
    parent_post: OnErrorOmit[ParentPost | None]
    meta: OnErrorOmit[Annotated[dict[str, Any], AfterValidator(_check_meta_limits)] | None]
    deleted: OnErrorOmit[bool | None]
    deletes_author: OnErrorOmit[bool | None]


def _check_required_fields(post: PostFields) -> PostFields:
    if post.get("id") is None:
        if post.get("deleted"):
            raise ValueError("id: a deletion needs the id of its post")
        post.pop("id", None)
    if post.get("text") is None and not post.get("deleted"):
        raise ValueError("text: Field required")
    return post


Post = Annotated[PostFields, AfterValidator(_check_required_fields)]
POST_ADAPTER = TypeAdapter[Post](Post)


@with_config(ConfigDict(cache_strings="keys", extra="forbid", strict=True))
class SimplePost(TypedDict, total=False):
    """The usual case of a `Post`, which needs no conversion and no validator in Python."""

    id: Id
    text: Required[Annotated[str, Field(max_length=MAX_TEXT_BYTES // 4)]]
    site: Id | None
    community: Id | None
    revision: Revision | None
    lang: LanguageHint | None
    author: _Author | None
    created_at: _Date | None
    url: _Url | None


def get_post_key(site: str | None, post_id: str) -> str:
    """Returns the record key of the post `post_id` of `site`. Equal keys keep their order in Kafka.

    >>> get_post_key(None, "42"), get_post_key("forum", "42")
    ('42', 'forum/42')
    """
    return f"{site}/{post_id}" if site else post_id


def derive_id(origin: str, content: str) -> str:
    """Returns a deterministic id for a message from its `origin` (such as an offset) and its `content`."""
    return blake2b(f"{origin}\0{content}".encode(errors="replace"), digest_size=12).hexdigest()


def assign_post_id(post: Post, origin: str) -> Post:
    """Sets the id of `post` from `origin` and its text, and returns `post`."""
    post["id"] = derive_id(origin, post["text"])
    return post

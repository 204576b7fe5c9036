"""The mapping from Perspective's attributes to categories."""

from collections.abc import Collection

from flagpost.names import OFFENSIVE
from flagpost_stream.server.perspective.errors import PerspectiveError

_EXPERIMENTAL_SUFFIX = "_EXPERIMENTAL"

_CATEGORY_BY_ATTRIBUTE = {"TOXICITY": OFFENSIVE} | {
    attribute + suffix: category
    for attribute, category in {
        "IDENTITY_ATTACK": "hate",
        "INSULT": "insult",
        "THREAT": "threat",
        "PROFANITY": "profanity",
        "SEXUALLY_EXPLICIT": "sexual",
    }.items()
    for suffix in ("", _EXPERIMENTAL_SUFFIX)
}

_UNMAPPED_ATTRIBUTES = {
    *("SEVERE_TOXICITY", "FLIRTATION", "TOXICITY_FAST"),
    *("ATTACK_ON_AUTHOR", "ATTACK_ON_COMMENTER", "INCOHERENT", "INFLAMMATORY", "LIKELY_TO_REJECT"),
    *("OBSCENE", "SPAM", "UNSUBSTANTIAL"),
    *("AFFINITY", "COMPASSION", "CURIOSITY", "NUANCE", "PERSONAL_STORY", "REASONING", "RESPECT"),
}


def is_unsupported_attribute(attribute: str, categories: Collection[str]) -> bool:
    """Return whether Perspective defined `attribute` and none of `categories` corresponds to it."""
    if category := _CATEGORY_BY_ATTRIBUTE.get(attribute):
        return category not in categories
    return attribute.removesuffix(_EXPERIMENTAL_SUFFIX) in _UNMAPPED_ATTRIBUTES


def get_attribute_category(attribute: str, score_type: str, categories: Collection[str]) -> str:
    """Return the one of `categories` that corresponds to `attribute`, or raise `PerspectiveError`."""
    category = _CATEGORY_BY_ATTRIBUTE.get(attribute)
    # Not the unsupported-language error, on which clients accept the comment and log nothing.
    if category is None or category not in categories:
        raise PerspectiveError(f"Unknown requested attribute: {attribute}")
    if score_type not in ("PROBABILITY", "SCORE_TYPE_UNSPECIFIED"):
        raise PerspectiveError(f"Requested score type {score_type} is not supported by attribute {attribute}")
    return category


def get_category_attribute(category: str) -> str:
    """Return the attribute that corresponds to `category`."""
    return next(attribute for attribute, name in _CATEGORY_BY_ATTRIBUTE.items() if name == category)

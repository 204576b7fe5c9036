"""The names, colours and keyboard shortcuts of the live bundle's categories and languages."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from flagpost import Policy
from flagpost.manifest import Manifest
from flagpost.names import OFFENSIVE
from flagpost_stream.evaluation.language_names import get_language_name
from flagpost_stream.messages.decision import CATEGORY_SEVERITIES, Severity
from flagpost_stream.messages.label import RELEASED_CATEGORIES
from flagpost_stream.server.console.formatting import format_identifier

PALETTE_SIZE = 8
"""The number of `category-N` classes, and of `language-N` classes, in the style sheets."""

_CATEGORY_DIGITS = "23456789"
"""1 is the shortcut for "fine"."""

_ORIGIN_LABELS = {
    "flag": "Flags",
    "automatic": "Hidden automatically",
    "report": "Reports",
    "audit": "Audit samples",
    "edit": "Edits",
    "language": "Other languages",
    "rescore": "No longer flagged",
}


@dataclass(frozen=True)
class BundlePresentation:
    """Presents `manifest`. The methods also accept names that it lacks, which stored items can have."""

    manifest: Manifest

    @property
    def categories(self) -> tuple[str, ...]:
        return self.manifest.category_names

    @property
    def languages(self) -> Sequence[str]:
        return self.manifest.languages

    def get_category_class(self, category: str) -> str:
        """Returns the CSS class that colours `category`, or "" if the bundle lacks it."""
        return _get_palette_class("category", self.categories, category)

    def get_language_class(self, language: str | None) -> str:
        """Returns the CSS class that colours `language`, or "" if the bundle lacks it."""
        return _get_palette_class("language", self.languages, language)

    def get_digit(self, category: str) -> str:
        """Returns the digit key of `category`, or "" if it is beyond the last digit."""
        index = self.categories.index(category)
        return _CATEGORY_DIGITS[index : index + 1]

    def list_shortcuts(self, category: str) -> list[str]:
        """Returns the keys that choose `category`: its initial, if it is a released one, and its digit."""
        letters = [category[0]] if category in RELEASED_CATEGORIES else []
        return [*letters, *self.get_digit(category)]

    def list_confirmed_categories(self, category_values: Mapping[str, bool]) -> list[str]:
        """Returns the categories that `category_values` confirms, without `offensive` if one implies it."""
        confirmed = [category for category, is_confirmed in category_values.items() if is_confirmed]
        if any(self.categories[index] in confirmed for index in self.manifest.implying_indices):
            return [category for category in confirmed if category != OFFENSIVE]
        return confirmed

    def list_unknown_names(self, policy: Policy) -> list[str]:
        """Returns the languages and categories that `policy` names and the bundle lacks."""
        return sorted(set(_iterate_policy_names(policy)) - {*self.categories, *self.languages})

    def list_severities(self, backlog: Mapping[Severity, int]) -> list[Severity]:
        """Returns the severities that the bundle can assign or that have open items in `backlog`."""
        return [
            severity
            for severity, item_count in backlog.items()
            if item_count or get_severity_category(severity) in (None, *self.categories)
        ]


def build_filter_options(
    bundle: BundlePresentation, backlog: Mapping[Severity, int], communities: Sequence[str]
) -> dict[str, dict[str, str]]:
    """Returns the label of each selectable value, by field of `QueueFilter`."""
    severities = [severity for severity in bundle.list_severities(backlog) if severity != Severity.AUDIT]
    return {
        "category": {category: format_identifier(category) for category in bundle.categories},
        "language": {language: get_language_name(language) for language in bundle.languages},
        "community": {community: community for community in communities},
        "severity": {severity.name.lower(): describe_severity(severity) for severity in severities},
        "origin": _ORIGIN_LABELS,
    }


def get_severity_category(severity: int) -> str | None:
    """Returns the category whose flags have `severity`, or None for a severity that no category has."""
    return next((category for category, value in CATEGORY_SEVERITIES.items() if value == severity), None)


def describe_severity(severity: int) -> str:
    """Returns the display name of `severity`.

    >>> [describe_severity(Severity[name]) for name in ("THREAT", "LOW", "AUDIT")]
    ['Likely threat', 'Low', 'Audit sample']
    """
    if category := get_severity_category(severity):
        return f"Likely {category}"
    return "Audit sample" if severity == Severity.AUDIT else Severity(severity).name.capitalize()


def _iterate_policy_names(policy: Policy) -> Iterator[str]:
    for scope in map(policy.get_effective_policy, (None, *policy.communities)):
        for language, thresholds in scope.thresholds.items():
            yield from (language, *thresholds)
        yield from (*scope.auto_hide_thresholds, *scope.ignored_categories)


def _get_palette_class(prefix: str, names: Sequence[str], name: str | None) -> str:
    return f"{prefix}-{names.index(name) % PALETTE_SIZE}" if name in names else ""

"""The results of a comparison. The dataclasses' fields are the keys of the JSON output."""

from dataclasses import dataclass
from typing import Literal

from flagpost.names import Action, Effort

ChangeKind = Literal["newly_flagged", "no_longer_flagged", "relabelled"]


@dataclass(frozen=True)
class SideSummary:
    """The live classifier or the candidate."""

    model: str
    effort: Effort
    has_correction: bool
    flagged: int
    hidden: int
    """The posts that reach an auto-hide threshold."""
    unsupported_language: int
    posts_per_cpu_second: int


@dataclass(frozen=True)
class FlagCounts:
    """Numbers of posts with a label. A side's count is None if its bundle lacks the category."""

    live: int | None
    candidate: int | None
    added: int
    removed: int


@dataclass(frozen=True)
class SliceCounts:
    posts: int
    flagged: FlagCounts
    categories: dict[str, FlagCounts]


@dataclass(frozen=True)
class SideVerdict:
    action: Action
    labels: tuple[str, ...]
    scores: dict[str, float]
    matched_terms: tuple[str, ...]


@dataclass(frozen=True)
class Change:
    """A post whose action differs, or whose labels differ in a category that both bundles have."""

    kind: ChangeKind
    id: str
    site: str | None
    community: str | None
    language: str | None
    text: str
    live: SideVerdict
    candidate: SideVerdict


@dataclass(frozen=True)
class ChangeSummary:
    count: int
    examples: list[Change]
    """Those whose scores differ most, and then those with the highest scores."""


@dataclass(frozen=True)
class ComparisonResults:
    source: str
    live_origin: str
    rejected: int
    live: SideSummary
    candidate: SideSummary
    overall: SliceCounts
    languages: dict[str, SliceCounts]
    """By the live verdict's language, or else the candidate's, or else `UNSCORED`."""
    changes: dict[ChangeKind, ChangeSummary]


UNSCORED = "unscored"

"""Formats a comparison as tables of text, for the terminal and the HTML report."""

from flagpost_stream.evaluation.compare.results import (
    UNSCORED,
    ChangeKind,
    ComparisonResults,
    FlagCounts,
    SideVerdict,
    SliceCounts,
)
from flagpost_stream.evaluation.language_names import get_language_name
from flagpost_stream.evaluation.tables import Cell, Table

CHANGE_TITLES: dict[ChangeKind, str] = {
    "newly_flagged": "Newly flagged",
    "no_longer_flagged": "No longer flagged",
    "relabelled": "Other labels or action",
}
NOTES = (
    "These posts have no labels, so a change may be right or wrong: read the examples. "
    "A dash means that the bundle lacks the category. Speed is per CPU second on this machine, "
    "and is reliable from some thousands of posts."
)
_UNDEFINED = "–"


def describe_source(results: ComparisonResults) -> str:
    rejected = f"; {results.rejected:,} rejected" if results.rejected else ""
    return f"Posts: {results.overall.posts:,}{rejected}. The live policy is that of {results.live_origin}."


def format_rate(count: int | None, post_count: int) -> str:
    return _UNDEFINED if count is None else f"{count / post_count:.2%}"


def format_verdict(verdict: SideVerdict) -> Cell:
    """Returns the action and the labels of `verdict`, with its matched terms or its top score as the note."""
    text = ", ".join(verdict.labels) or "not flagged"
    if verdict.action in ("hide", "review"):
        text += f" ({verdict.action})"
    if verdict.matched_terms:
        return Cell(text, f"blocked: {', '.join(verdict.matched_terms)}")
    return Cell(text, f"{max(verdict.scores.values()):.2f}" if verdict.scores else "not scored")


def build_summary_table(results: ComparisonResults) -> Table:
    sides, post_count = (results.live, results.candidate), results.overall.posts
    values_by_title = {
        "Model": [side.model for side in sides],
        "Effort": [str(side.effort) for side in sides],
        "Learner's correction": ["yes" if side.has_correction else "none" for side in sides],
        "Flagged": [_format_count(side.flagged, post_count) for side in sides],
        "Hidden automatically": [_format_count(side.hidden, post_count) for side in sides],
        "Unsupported language": [_format_count(side.unsupported_language, post_count) for side in sides],
        "Posts per CPU second": [f"{side.posts_per_cpu_second:,}" for side in sides],
    }
    rows = [[Cell(title), *map(Cell, values)] for title, values in values_by_title.items()]
    return Table("Summary", ["", "Live", "Candidate"], rows)


def build_rate_tables(results: ComparisonResults) -> list[Table]:
    """Returns the flag rates of all posts, and then of each language if there are several."""
    slices = {"All posts": results.overall}
    if len(results.languages) > 1:
        for language, counts in results.languages.items():
            if language != UNSCORED:
                slices[get_language_name(language)] = counts
            elif counts.flagged.live or counts.flagged.candidate:
                slices["Not scored"] = counts
    return [_build_rate_table(title, counts) for title, counts in slices.items()]


def _build_rate_table(title: str, counts: SliceCounts) -> Table:
    def build_row(name: str, flags: FlagCounts) -> list[Cell]:
        rates = (format_rate(count, counts.posts) for count in (flags.live, flags.candidate))
        return list(map(Cell, (name, *rates, f"{flags.added:,}", f"{flags.removed:,}")))

    rows = [
        build_row(name, flags) for name, flags in {"any label": counts.flagged, **counts.categories}.items()
    ]
    return Table(f"{title} ({counts.posts:,})", ["Category", "Live", "Candidate", "Added", "Removed"], rows)


def _format_count(count: int, post_count: int) -> str:
    return f"{count:,} ({format_rate(count, post_count)})"

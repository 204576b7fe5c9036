"""Prints verdicts and their explanations as a table on a terminal."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from flagpost import Explanation, Verdict, Verdicts
from flagpost.io.records import Record, Row
from flagpost.names import OFFENSIVE
from flagpost_stream.cli.terminal import escape_control_characters
from flagpost_stream.cli.verdict_output import select_rows

if TYPE_CHECKING:
    from rich.text import Text

_MIN_VERDICT_WIDTH = 13
_LANGUAGE_WIDTH = 5
_MIN_SCORE_WIDTH = 6
_MIN_TEXT_WIDTH = 30
"""With less width than this after the scores, the text is printed on its own line."""


class VerdictTable:
    """Its column widths are fixed, so it prints each batch at once."""

    def __init__(self) -> None:
        from rich.console import Console

        self._console = Console()
        self._category_names: Sequence[str] = ()
        self._printed_header = ""

    def print_batch(self, records: Sequence[Record], verdicts: Verdicts) -> None:
        self._category_names = verdicts.category_names
        self.print_rows(select_rows(records), verdicts, [None] * len(verdicts))

    def print_rows(
        self, rows: Sequence[Row], verdicts: Sequence[Verdict], explanations: Sequence[Explanation | None]
    ) -> None:
        """Print `rows`. The header is repeated if the categories change, as a server's may."""
        from rich.text import Text

        scores = next((verdict.scores for verdict in verdicts if verdict.scores), None)
        self._category_names = list(scores or self._category_names)
        score_widths = {name: max(len(name) + 1, _MIN_SCORE_WIDTH) for name in self._category_names}
        verdict_width = max([_MIN_VERDICT_WIDTH, *score_widths.values()])
        header = f"{'verdict':{verdict_width}}{'lang':{_LANGUAGE_WIDTH}}"
        header += "".join(name.rjust(width) for name, width in score_widths.items())
        is_text_inline = self._console.width - len(header) >= _MIN_TEXT_WIDTH
        lines = []
        if header != self._printed_header:
            lines.append(Text(f"{header}  text" if is_text_inline else header, "bold"))
            self._printed_header = header
        for row, verdict, explanation in zip(rows, verdicts, explanations, strict=True):
            cells = _format_verdict(verdict, verdict_width, score_widths)
            text = Text("  " + _format_text(row.text))
            lines += [cells + text] if is_text_inline else [cells, text]
            if explanation:
                lines += (
                    Text.assemble((f"    {title:9}", "dim"), _format_text(description))
                    for title, description in _describe_explanation(verdict, explanation)
                )
        if lines:
            self._console.print(*lines, sep="\n", no_wrap=True, overflow="ellipsis")


def _format_text(text: str) -> str:
    return escape_control_characters(" ".join(text[:1000].split()))


def _describe_explanation(verdict: Verdict, explanation: Explanation) -> Iterator[tuple[str, str]]:
    """Yield the title and the text of each line of `explanation`."""
    if (category := explanation.category) and verdict.scores:
        threshold = explanation.thresholds[category]
        yield "score", f"{category} {verdict.scores[category]:.2f}, threshold {threshold:.2f}"
        yield "learner", f"{explanation.learner_share[category]:+.2f}"
        depth = f"{explanation.depth} of {explanation.stage_count}"
        yield "stage", f"{explanation.stage} ({depth}) at {explanation.effort} effort"
    else:
        yield "score", f"none: {verdict.status.replace('_', ' ')}"
    if explanation.words:
        yield "words", ", ".join(f"{word.text} ({word.weight:.2f})" for word in explanation.words)
    for title, terms in (("blocked", verdict.matched_terms), ("allowed", explanation.allowed_terms)):
        if terms:
            yield title, ", ".join(terms)
    if explanation.action in ("hide", "review"):
        yield "action", explanation.action


def _format_verdict(verdict: Verdict, verdict_width: int, score_widths: dict[str, int]) -> Text:
    """Return the cells of `verdict`: a summary, the language, and the scores with its labels highlighted."""
    from rich.text import Text

    label_styles = {label: "yellow" if label == OFFENSIVE else "bold red" for label in verdict.labels}
    if verdict.flagged:
        summary = next((label for label in verdict.labels if label != OFFENSIVE), OFFENSIVE)
        summary_style = label_styles[summary]
    elif verdict.status == "scored":
        summary, summary_style = "clean", "green"
    else:
        summary, summary_style = verdict.status.removesuffix("_language"), "dim"
    return Text.assemble(
        (summary.ljust(verdict_width), summary_style),
        (verdict.language or "").ljust(_LANGUAGE_WIDTH),
        *(
            (
                f"{verdict.scores[name]:{width}.2f}" if verdict.scores else " " * width,
                label_styles.get(name, ""),
            )
            for name, width in score_widths.items()
        ),
    )

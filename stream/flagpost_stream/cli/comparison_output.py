"""Prints a comparison's results on a terminal."""

from flagpost_stream.cli.rich_tables import create_console, print_table
from flagpost_stream.cli.terminal import escape_control_characters
from flagpost_stream.evaluation.compare import tables
from flagpost_stream.evaluation.compare.results import ComparisonResults

_EXAMPLE_COUNT = 5


def print_comparison(results: ComparisonResults) -> None:
    """Print the summary and the flag rates of `results`, and the first examples of each kind of change."""
    console = create_console()
    console.print(escape_control_characters(results.source), style="bold")
    console.print(escape_control_characters(tables.describe_source(results)))
    for table in (tables.build_summary_table(results), *tables.build_rate_tables(results)):
        print_table(console, table)
    for kind, summary in results.changes.items():
        console.print(f"\n{tables.CHANGE_TITLES[kind]}: {summary.count:,}", style="bold")
        for change in summary.examples[:_EXAMPLE_COUNT]:
            live, candidate = (
                "{} [{}]".format(*tables.format_verdict(side)) for side in (change.live, change.candidate)
            )
            text = escape_control_characters(" ".join(change.text[:1000].split()))
            console.print(f"  {text}", no_wrap=True, overflow="ellipsis")
            console.print(escape_control_characters(f"    {live} -> {candidate}"), style="dim")
    console.print(f"\n{tables.NOTES}", style="dim")

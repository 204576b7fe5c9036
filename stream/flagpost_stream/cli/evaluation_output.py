"""Prints an evaluation's results on a terminal."""

from flagpost_stream.cli.rich_tables import create_console, print_table
from flagpost_stream.cli.terminal import escape_control_characters
from flagpost_stream.evaluation import tables
from flagpost_stream.evaluation.results import EvaluationResults


def print_results(results: EvaluationResults) -> None:
    """Print the quality and threshold tables of each category in `results`."""
    console = create_console()
    title = f"{results.file}: model {results.model}, {results.effort} effort"
    console.print(escape_control_characters(title), style="bold")
    console.print(escape_control_characters(tables.describe_policy(results)))
    console.print(tables.describe_posts(results))
    for category, category_results in results.heads.items():
        console.print(f"\n{category.upper()}", style="bold")
        if warning := tables.describe_unscored(category_results.overall):
            console.print(warning, style="yellow")
        for table in (
            *tables.build_quality_tables(category_results),
            *tables.build_threshold_tables(category_results, results.wanted),
        ):
            print_table(console, table)
    console.print(f"\n{tables.NOTES}", style="dim")

"""`flagpost classify`."""

import sys
from collections.abc import Iterable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flagpost.errors import FlagpostError
from flagpost.io.records import Rejected, Row, build_row
from flagpost_stream.cli import options
from flagpost_stream.cli.terminal import exit_if_rejected, print_message

if TYPE_CHECKING:
    from flagpost_stream.cli.verdict_table import VerdictTable
    from flagpost_stream.settings import Settings

_EXPLAINED_BATCH_SIZE = 100


@options.expand_option_groups
def classify_posts(
    texts: Annotated[list[str] | None, typer.Argument(metavar="TEXT", help="Posts to classify.")] = None,
    *,
    source: Annotated[
        str | None, typer.Option("--input", metavar="FILE", help="A file of posts; - is standard input.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            dir_okay=False, help="Write the input with scores to .csv, .tsv, .xlsx or .parquet; or .jsonl."
        ),
    ] = None,
    as_json: options.JsonOption = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add the words, the stage and the learner's share.")
    ] = False,
    url: Annotated[
        str | None,
        typer.Option(
            "--url", help="Ask this serve, with its live model and policy. It needs FLAGPOST_TOKEN."
        ),
    ] = None,
    community: options.CommunityOption = None,
    file_options: options.FileOptions,
    jobs: Annotated[
        int | None,
        typer.Option(min=1, max=64, help="Processes for a large file.  [default: one per core, up to 4]"),
    ] = None,
    model_options: options.ModelOptions,
    config: options.ConfigOption = None,
) -> None:
    """Print one verdict per post: a table on a terminal, JSON Lines otherwise."""
    if texts and (source or output):
        raise FlagpostError(f"give either texts or {'--input' if source else '--output'}, not both")
    if not texts and not source and sys.stdin.isatty():
        raise FlagpostError("give a text to classify, or a file with --input")
    if output and (explain or url):
        raise FlagpostError("--explain and --url print their results: redirect them, and leave out --output")
    if url and any(vars(model_options).values()):
        raise FlagpostError("--url uses the server's model: leave out --model, --effort and --threads")
    if output:
        options.check_output_path(output, source or "-")

    from flagpost_stream.cli.verdict_output import print_verdict_lines
    from flagpost_stream.cli.verdict_table import VerdictTable

    settings = options.load_settings(
        config, **vars(model_options), url=url, fields=file_options.parse_field_paths()
    )
    if community is not None and not url:
        options.warn_of_unknown_community(settings.policy, community)
    table = VerdictTable() if sys.stdout.isatty() and not as_json else None
    print_verdicts = table.print_batch if table else print_verdict_lines
    print_explained = partial(
        _print_explained_verdicts, settings, table, file_options.lang, community, explain, is_remote=bool(url)
    )
    if texts:
        rows = _build_rows(texts)
        if explain or url:
            print_explained(batches=[rows])
        else:
            print_verdicts(
                rows, settings.load_classifier().classify(texts, file_options.lang, community=community)
            )
        return

    from flagpost_stream.cli.file_scoring import classify_file, get_default_job_count
    from flagpost_stream.cli.scored_file import open_scored_file
    from flagpost_stream.sources.file import PostFile

    file = file_options.create_file(PostFile, source or "-", settings)
    if explain or url:
        print_explained(batches=file.read_rows(_EXPLAINED_BATCH_SIZE if explain else settings.batch_size))
    else:
        job_count = jobs or get_default_job_count(settings.threads)
        destination = (
            open_scored_file(output, file.reader, settings) if output else nullcontext(print_verdicts)
        )
        with destination as write_verdicts:
            classify_file(file, community, settings, job_count, write_verdicts)
    if output:
        print_message(f"Wrote {output}")
    exit_if_rejected(file.rejected_count)


def _print_explained_verdicts(
    settings: Settings,
    table: VerdictTable | None,
    default_lang: str | None,
    community: str | None,
    explain: bool,
    *,
    is_remote: bool,
    batches: Iterable[list[Row]],
) -> None:
    """Print the verdicts of `serve` if `is_remote`, and otherwise local ones with their explanations."""
    from flagpost_stream.cli.explained_verdicts import (
        explain_locally,
        print_explained_lines,
        request_verdicts,
    )
    from flagpost_stream.cli.verdict_output import extract_inputs

    classifier = None if is_remote else settings.load_classifier()
    for rows in batches:
        inputs = extract_inputs(rows, default_lang, community)
        results = (
            explain_locally(classifier, inputs)
            if classifier
            else request_verdicts(settings, inputs, explain=explain)
        )
        if table:
            table.print_rows(rows, *results)
        else:
            print_explained_lines(rows, results)


def _build_rows(texts: list[str]) -> list[Row]:
    rows = []
    for position, text in enumerate(texts, 1):
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise FlagpostError(f"argument {position} is not valid UTF-8") from error
        if isinstance(row := build_row(position, text, {}), Rejected):
            raise FlagpostError(f"argument {position}: {row.reason}")
        rows.append(row)
    return rows

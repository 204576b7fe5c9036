"""`flagpost compare`."""

import sys
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flagpost.errors import FlagpostError
from flagpost.names import Effort
from flagpost_stream.cli import options
from flagpost_stream.cli.output_file import open_output_path, write_text_file
from flagpost_stream.cli.terminal import exit_if_rejected, print_json_lines, print_message
from flagpost_stream.cli.time_range import TimeRangeOptions

if TYPE_CHECKING:
    from flagpost_stream.evaluation.compare.comparator import Comparator
    from flagpost_stream.evaluation.compare.results import ComparisonResults
    from flagpost_stream.messages.post import Post


@options.expand_option_groups
def compare_candidate(
    source: Annotated[
        str | None,
        typer.Argument(metavar="[FILE]", help="A file of posts; - is standard input. Or give --since."),
    ] = None,
    *,
    candidate_model: Annotated[Path | None, typer.Option(help="The candidate's bundle directory.")] = None,
    candidate_policy: Annotated[
        Path | None, typer.Option(help="The candidate's whole policy, in a TOML or .json file.")
    ] = None,
    candidate_effort: Annotated[Effort | None, typer.Option(help="The candidate's effort.")] = None,
    time_range_options: TimeRangeOptions,
    report: Annotated[Path | None, typer.Option(dir_okay=False, help="Write an HTML report.")] = None,
    changes: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Write every changed verdict as JSON Lines.")
    ] = None,
    as_json: options.JsonOption = False,
    desk_options: options.DeskOptions,
    kafka_options: options.KafkaOptions,
    file_options: options.FileOptions,
    model_options: options.ModelOptions,
    config: options.ConfigOption = None,
) -> None:
    """Show what a candidate model or policy would change on real posts."""
    if not (candidate_model or candidate_policy or candidate_effort):
        raise FlagpostError(
            "name a candidate with --candidate-model, --candidate-policy or --candidate-effort"
        )
    if bool(source) == bool(time_range_options.since or time_range_options.until):
        raise FlagpostError("give either a file of posts, or a time range of the topic with --since")
    time_range = None if source else time_range_options.parse_range()
    for output in filter(None, (report, changes)):
        options.check_output_path(output, source or "-")

    from flagpost_stream.cli.candidate import build_candidate, read_policy_file
    from flagpost_stream.evaluation.compare.comparator import Comparator
    from flagpost_stream.gc_tuning import tune_garbage_collector

    policy = read_policy_file(candidate_policy) if candidate_policy else None
    settings = options.load_settings(
        config,
        **vars(model_options),
        **vars(kafka_options),
        **desk_options.build_flags(),
        **time_range_options.build_flags(),
        fields=file_options.parse_field_paths(),
    )
    live, live_origin = desk_options.load_classifier(settings, model_options, reads_state_topic=not source)
    comparator = Comparator(live, build_candidate(live, candidate_model, policy, candidate_effort))
    # A full collection would count against the speed of whichever side was scoring.
    tune_garbage_collector()
    if time_range:
        from flagpost_stream.kafka.cluster import Cluster
        from flagpost_stream.kafka.time_range import read_posts_in_range
        from flagpost_stream.messages.topics import POSTS

        cluster = Cluster(settings)
        source_name = f"{cluster.get_topic_name(POSTS.name)} {time_range}"
        batches = read_posts_in_range(cluster, time_range.start, time_range.end, time_range.reject_record)
        _compare_batches(comparator, batches, source_name, changes)
        rejected_count = time_range.rejected_count
    else:
        from flagpost_stream.sources.file import PostFile

        file = file_options.create_file(PostFile, source or "-", settings)
        source_name = options.format_source_name(file.source)
        _compare_batches(comparator, file.read_posts(settings.batch_size), source_name, changes)
        rejected_count = file.rejected_count
    _write_results(comparator.build_results(source_name, live_origin, rejected_count), report, as_json)
    exit_if_rejected(rejected_count)


def _compare_batches(
    comparator: Comparator, batches: Iterable[list[Post]], source_name: str, changes_path: Path | None
) -> None:
    from pydantic_core import to_json

    with ExitStack() as exit_stack:
        changes_file = None
        if changes_path:
            temporary_path = exit_stack.enter_context(open_output_path(changes_path))
            changes_file = exit_stack.enter_context(temporary_path.open("wb"))
        for posts in batches:
            changes = comparator.compare_posts(posts)
            if changes_file:
                print_json_lines(map(to_json, changes), changes_file)
        if not comparator.post_count:
            raise FlagpostError(f"{source_name} has no posts that can be read")
    if changes_path:
        print_message(f"Wrote {changes_path}")


def _write_results(results: ComparisonResults, report_path: Path | None, as_json: bool) -> None:
    from pydantic_core import to_json

    from flagpost_stream.cli.comparison_output import print_comparison
    from flagpost_stream.evaluation.compare.report import render_report

    if report_path:
        write_text_file(report_path, render_report(results))
        print_message(f"Wrote {report_path}")
    if sys.stdout.isatty() and not as_json:
        print_comparison(results)
    else:
        print_json_lines([to_json(results, indent=2)])

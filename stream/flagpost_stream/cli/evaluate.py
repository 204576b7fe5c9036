"""`flagpost evaluate`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from flagpost_stream.cli import options
from flagpost_stream.cli.label_columns import LabelColumnOption, parse_label_columns
from flagpost_stream.cli.output_file import write_text_file
from flagpost_stream.cli.terminal import exit_if_rejected, print_json_lines, print_message


def _validate_share(value: float) -> float:
    if not 0 < value <= 1:
        raise typer.BadParameter(f"give a share over 0 and up to 1, such as 0.9, not {value:g}")
    return value


@options.expand_option_groups
def evaluate_file(
    source: Annotated[str, typer.Argument(metavar="FILE", help="Labelled posts; - is standard input.")],
    *,
    by: Annotated[
        list[str] | None,
        typer.Option("--by", metavar="COLUMN", help="Also measure each value of a column or a dotted path."),
    ] = None,
    precision: Annotated[
        float, typer.Option(callback=_validate_share, help="Find the threshold for this precision.")
    ] = 0.9,
    recall: Annotated[
        float, typer.Option(callback=_validate_share, help="Find the threshold for this recall.")
    ] = 0.9,
    report: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help="Write an HTML report with plots and the worst errors."),
    ] = None,
    label_column: LabelColumnOption = None,
    as_json: options.JsonOption = False,
    community: options.CommunityOption = None,
    desk_options: options.DeskOptions,
    file_options: options.FileOptions,
    model_options: options.ModelOptions,
    config: options.ConfigOption = None,
) -> None:
    """Measure quality and suggest thresholds on your labelled posts."""
    if report:
        options.check_output_path(report, source)
    label_columns = parse_label_columns(label_column)

    from pydantic_core import to_json

    from flagpost_stream.cli.evaluation_output import print_results
    from flagpost_stream.evaluation.labelled_file import LabelledFile
    from flagpost_stream.evaluation.results import compute_results
    from flagpost_stream.evaluation.sample import score_sample
    from flagpost_stream.evaluation.thresholds import MetricTargets

    settings = options.load_settings(
        config, **vars(model_options), **desk_options.build_flags(), fields=file_options.parse_field_paths()
    )
    classifier, policy_origin = desk_options.load_classifier(settings, model_options)
    if community is not None:
        options.warn_of_unknown_community(classifier.policy, community)
        policy = classifier.policy.get_effective_policy(community)
        classifier = classifier.with_policy(policy, ignore_unknown=True)
    file = file_options.create_file(LabelledFile, source, settings)
    batches = file.read_labelled_batches(settings.batch_size, classifier.categories, label_columns)
    sample = score_sample(batches, classifier, by or [], file_options.lang)
    results = compute_results(
        sample,
        MetricTargets(precision, recall),
        file_name=options.format_source_name(source),
        policy_origin=policy_origin,
        community=community,
        rejected_count=file.rejected_count,
        label_columns=label_columns,
    )

    if sys.stdout.isatty() and not as_json:
        print_results(results)
    else:
        print_json_lines([to_json(results, indent=2)])
    if report:
        from flagpost_stream.evaluation.report import render_report

        write_text_file(report, render_report(results, sample))
        print_message(f"Wrote {report}")
    exit_if_rejected(file.rejected_count)

"""`flagpost replay`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from flagpost.errors import FlagpostError
from flagpost_stream.cli import options
from flagpost_stream.cli.label_columns import LabelColumnOption, parse_label_columns
from flagpost_stream.cli.output_file import open_output_path
from flagpost_stream.cli.terminal import exit_if_rejected, print_json_lines, print_message


@options.expand_option_groups
def replay_file(
    source: Annotated[
        str, typer.Argument(metavar="FILE", help="Labelled posts, oldest first; - is standard input.")
    ],
    *,
    audit: Annotated[float, typer.Option(min=0, max=1, help="The share of unflagged posts to label.")] = 0.1,
    delay: Annotated[int, typer.Option(min=0, help="Posts that pass before a label arrives.")] = 50,
    mistakes: Annotated[float, typer.Option(min=0, max=1, help="The share of labels to flip.")] = 0,
    retrain_every: Annotated[
        int, typer.Option(min=0, metavar="LABELS", help="Retrain this often, and after drift; 0 never does.")
    ] = 2000,
    score_from: Annotated[
        int | None,
        typer.Option(min=0, metavar="POSTS", help="Leave the first posts unscored.  [default: half]"),
    ] = None,
    plot: Annotated[Path | None, typer.Option(dir_okay=False, help="Draw a .png, .svg or .pdf file.")] = None,
    label_column: LabelColumnOption = None,
    as_json: options.JsonOption = False,
    file_options: options.FileOptions,
    model_options: options.ModelOptions,
    config: options.ConfigOption = None,
) -> None:
    """Simulate the feedback loop on labelled posts, and compare it with a frozen model."""
    if plot and not (plot.suffix.lower() in (".png", ".svg", ".pdf") and plot.parent.is_dir()):
        raise FlagpostError(f"--plot needs a .png, .svg or .pdf file in an existing directory, not {plot}")
    label_columns = parse_label_columns(label_column)

    import asyncio

    from flagpost import Policy
    from flagpost_stream.evaluation.labelled_file import LabelledFile
    from flagpost_stream.evaluation.replay.comparison import compare_models
    from flagpost_stream.evaluation.replay.posts import read_replay_posts
    from flagpost_stream.evaluation.replay.simulation import SimulatedModerator
    from flagpost_stream.evaluation.replay.summary import summarise_comparison
    from flagpost_stream.learning.retraining import is_retraining_available

    settings = options.load_settings(config, **vars(model_options), fields=file_options.parse_field_paths())
    classifier = settings.load_classifier().with_policy(Policy())
    file = file_options.create_file(LabelledFile, source, settings)
    posts = read_replay_posts(file, classifier, label_columns)
    start_index = len(posts) // 2 if score_from is None else score_from
    if start_index >= len(posts):
        raise FlagpostError(f"--score-from leaves none of the {len(posts):,} posts")
    if retrain_every and not is_retraining_available():
        print_message("Retrains are skipped: they need `pip install '.[train]'` in a clone of flagpost.")
        retrain_every = 0
    moderator = SimulatedModerator(audit, delay, mistakes)
    comparison = asyncio.run(compare_models(classifier, posts, moderator, retrain_every, settings.threads))
    summary = summarise_comparison(comparison, start_index)
    if sys.stdout.isatty() and not as_json:
        print(*summary.format_lines(), sep="\n")
    else:
        print_json_lines([summary.model_dump_json(indent=2).encode()])
    if plot:
        from flagpost_stream.evaluation.replay.plot import plot_comparison

        with open_output_path(plot) as temporary_path:
            plot_comparison(comparison, temporary_path)
        print_message(f"Wrote {plot}")
    exit_if_rejected(file.rejected_count)

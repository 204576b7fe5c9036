"""The `flagpost-train` command. Subcommands import their modules lazily, because torch loads slowly."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from flagpost.errors import FlagpostError

app = typer.Typer(
    help="Build, retrain and measure flagpost's model bundles.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

DataDirectory = Annotated[
    Path, typer.Option("--data", help="The directory of corpora, laid out as LANGUAGE/NAME/SPLIT.jsonl.gz.")
]


@app.command("fit")
def run_fit(
    recipe_path: Annotated[Path, typer.Argument(metavar="RECIPE", help="A TOML recipe.")],
    data_directory: DataDirectory = Path("data"),
    output_directory: Annotated[
        Path, typer.Option("--output", help="The directory to write the bundle to.")
    ] = Path("runs/bundle"),
    work_directory: Annotated[
        Path, typer.Option("--work", help="Caches finished steps, so that an interrupted run resumes.")
    ] = Path("runs/work"),
) -> None:
    """Train a bundle from a recipe."""
    from flagpost_training.recipe import load_recipe

    recipe = load_recipe(recipe_path)
    from flagpost_training.pipeline import fit_bundle

    manifest = fit_bundle(recipe, data_directory, work_directory, output_directory)
    print(f"Wrote the bundle {manifest.version} to {output_directory}")


@app.command("retrain")
def run_retrain(
    source: Annotated[
        str,
        typer.Argument(metavar="LABELS", help="Exported labels, or any labelled posts; - is standard input."),
    ],
    output_directory: Annotated[
        Path, typer.Option("--output", help="A new directory for the bundle.")
    ] = Path("runs/retrained"),
    base_directory: Annotated[
        Path | None, typer.Option("--model", help="The bundle to start from, if not the default bundle.")
    ] = None,
    thread_count: Annotated[
        int | None, typer.Option("--threads", min=1, help="Threads for training, if not one per core.")
    ] = None,
) -> None:
    """Fine-tune a bundle on moderators' labels."""
    import torch

    from flagpost_training.retrain.pipeline import retrain_bundle

    if thread_count:
        torch.set_num_threads(thread_count)
    manifest = retrain_bundle(base_directory, source, output_directory)
    print(f"Wrote the bundle {manifest.version} to {output_directory}")


@app.command("report")
def run_report(
    bundle_directory: Annotated[Path, typer.Argument(metavar="BUNDLE", help="A bundle's directory.")],
    data_directory: DataDirectory = Path("data"),
) -> None:
    """Measure a bundle on the test sets, and write the metrics to its model card and manifest."""
    from flagpost_training.report.model_card import write_model_card

    print(f"Wrote {write_model_card(bundle_directory, data_directory)}")


@app.command("reproduce")
def run_reproduce(
    paper: Annotated[
        str, typer.Argument(help="corazza, fagni, ghosh, hateval, or a TOML recipe of your own.")
    ],
    data_directory: Annotated[
        Path, typer.Option("--data", help="The directory of corpora: see docs/papers.md.")
    ] = Path("data"),
    row_patterns: Annotated[
        list[str] | None,
        typer.Option("--row", help="Run only the rows of this name; * matches any text. Repeatable."),
    ] = None,
    vector_options: Annotated[
        list[str] | None,
        typer.Option(
            "--vectors", help="Published word vectors, such as de:generic=cc.de.300.bin. Repeatable."
        ),
    ] = None,
    export_directory: Annotated[
        Path | None, typer.Option("--export", help="A new directory for a bundle of the exported rows.")
    ] = None,
    work_directory: Annotated[
        Path, typer.Option("--work", help="Caches finished runs, so that none is repeated.")
    ] = Path("runs/papers"),
) -> None:
    """Rerun a paper's experiments, and print the results beside the published ones."""
    from flagpost_training.papers.recipe import load_paper, parse_vector_options, select_rows

    recipe = select_rows(load_paper(paper), row_patterns or [])
    vector_paths = parse_vector_options(vector_options or [])
    from flagpost_training.papers.export import check_exportable, export_bundle
    from flagpost_training.papers.reproduction import Reproduction

    if export_directory:
        check_exportable(recipe, export_directory)
    reproduction = Reproduction(recipe, data_directory, work_directory, vector_paths)
    for line in reproduction.iter_table_lines():
        print(line, flush=True)
    if export_directory:
        print(f"\nWrote the bundle {export_bundle(reproduction, export_directory)} to {export_directory}")


def main() -> None:
    try:
        app()
    except FlagpostError as error:
        sys.exit(f"flagpost-train: {error}")
    except ModuleNotFoundError as error:
        extras = "train,papers" if "reproduce" in sys.argv[1:2] else "train"
        sys.exit(
            f"flagpost-train: {error.name} is missing: run `pip install '.[{extras}]'` in a clone of flagpost"
        )
    except OSError as error:
        sys.exit(f"flagpost-train: {' '.join(str(error).split())}")

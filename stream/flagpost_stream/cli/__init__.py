"""The `flagpost` command. Commands import their dependencies when they run, which keeps `--help` fast."""

import errno
import logging
import os
import sys
from typing import Annotated

import typer

from flagpost.errors import FlagpostError
from flagpost_stream.cli import (
    backup,
    classify,
    compare,
    discard,
    erase,
    evaluate,
    models,
    preview,
    produce,
    replay,
    rescore,
    resend,
    run,
    serve,
    tail,
    tokens,
    topics,
    worker,
)
from flagpost_stream.cli.label_columns import LabelColumnCommand
from flagpost_stream.cli.terminal import configure_standard_streams, discard_stdout, print_message

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.command("demo")(serve.run_demo)
app.command("classify")(classify.classify_posts)
app.command("run")(run.run_pipeline)
app.command("serve")(serve.start_server)
app.command("worker")(worker.start_worker)
app.command("topics")(topics.show_topics)
app.command("produce")(produce.produce_posts)
app.command("preview")(preview.preview_records)
app.command("tail")(tail.tail_topic)
app.command("resend")(resend.resend_dead_letters)
app.command("evaluate", cls=LabelColumnCommand)(evaluate.evaluate_file)
app.command("replay", cls=LabelColumnCommand)(replay.replay_file)
app.command("compare")(compare.compare_candidate)
app.command("rescore")(rescore.rescore_posts)
app.command("backup")(backup.create_backup)
app.command("restore")(backup.restore_backup)
app.command("erase")(erase.erase_posts)
app.command("discard")(discard.discard_labels)
app.add_typer(models.app, name="models")
app.add_typer(tokens.app, name="tokens")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"flagpost {version('flagpost')}")
        raise typer.Exit


@app.callback(help="Flag abusive posts in files, Kafka topics and live feeds.")
def declare_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Declare the options that precede the command name. Their callbacks do the work."""


def _keep_only_command(name: str) -> None:
    """Unregister the commands other than `name`, if it is one. Typer would build the options of them all."""
    if commands := [command for command in app.registered_commands if command.name == name]:
        app.registered_commands, app.registered_groups = commands, []


def main() -> None:
    """Run the command line. An expected error is printed as one line, with exit status 1."""
    # OpenBLAS would start a thread per core, which slows startup and competes with other jobs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Without a handler, logging's last-resort handler would print libraries' messages about the same error.
    logging.getLogger().addHandler(logging.NullHandler())
    configure_standard_streams()
    _keep_only_command("".join(sys.argv[1:2]))
    try:
        try:
            app(prog_name="flagpost")
        finally:
            sys.stdout.flush()
    except FlagpostError as error:
        print_message(f"flagpost: {error}")
        sys.exit(1)
    except OSError as error:
        if error.errno == errno.EBADF:
            print_message("flagpost: standard output is closed")
        elif error.errno != errno.EPIPE:
            print_message(f"flagpost: {error}")
        discard_stdout()
        sys.exit(1)

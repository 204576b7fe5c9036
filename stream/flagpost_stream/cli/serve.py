"""`flagpost serve` and `flagpost demo`."""

import logging
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from flagpost_stream.cli import options
from flagpost_stream.sources import FEED_SYNTAX

_LOGIN_HINT = "For a login link, run `flagpost tokens link owner` with the same data directory."

log = logging.getLogger(__name__)


@options.expand_option_groups
def start_server(
    *,
    kafka_options: options.KafkaOptions,
    host: Annotated[str | None, typer.Option(help="Address to listen on.  [default: 127.0.0.1]")] = None,
    port: options.PortOption = None,
    source: Annotated[
        str | None, typer.Option(metavar="FEED", help=f"A live feed to screen: {FEED_SYNTAX}.")
    ] = None,
    data_dir: options.DataDirOption = None,
    take_over: Annotated[
        bool,
        typer.Option("--take-over", help="Use Kafka topics that belong to another store, which is lost."),
    ] = False,
    model_options: options.ModelOptions,
    config: options.ConfigOption = None,
) -> None:
    """Run the API and the moderators' console. Without --kafka it screens posts too."""
    from flagpost_stream.cli.logs import start_logging
    from flagpost_stream.server.wiring import run_server

    flags = vars(kafka_options) | vars(model_options)
    settings = options.load_settings(config, **flags, host=host, port=port, source=source, data_dir=data_dir)
    start_logging(settings)

    def announce_server(url: str, login_secret: str | None) -> None:
        # Output that is not a terminal is usually collected as a log, which must hold no credential.
        if sys.stdout.isatty():
            _print_login_instructions(url, login_secret)
        elif settings.log_format == "json":
            log.info("flagpost is serving %s (%s)", url, _LOGIN_HINT)
        else:
            _print_login_instructions(url, None)

    run_server(settings, announce_server, take_over)


def run_demo(port: options.PortOption = None) -> None:
    """Open the console on a sample feed. Nothing is kept."""
    from flagpost_stream.cli.logs import start_logging
    from flagpost_stream.server.wiring import run_server

    with tempfile.TemporaryDirectory(prefix="flagpost-demo-") as data_directory:
        # These override the environment: sample posts must not reach a real broker or store.
        isolation_settings = {"kafka": None, "url": None, "data_dir": Path(data_directory)}
        feed_settings = {"source": "demo", "audit_per_hour": 200}
        settings = options.load_settings(None, port=port).model_copy(
            update=isolation_settings | feed_settings
        )
        start_logging(settings)
        run_server(settings, _print_login_instructions)


def _print_login_instructions(url: str, login_secret: str | None) -> None:
    print(f"flagpost is serving {url}", flush=True)
    if login_secret:
        print(f"Log in with this link, which works once:\n\n  {url}/login#{login_secret}\n", flush=True)
    else:
        print(_LOGIN_HINT, flush=True)

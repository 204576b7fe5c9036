"""`flagpost models`, whose commands call a running `flagpost serve`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from flagpost_stream.cli import options
from flagpost_stream.cli.terminal import escape_control_characters

app = typer.Typer(help="List, retrain, import, promote and roll back models.", no_args_is_help=True)


@app.command("list")
@options.expand_option_groups
def list_bundles(*, api_options: options.ApiOptions) -> None:
    """Show the bundles, newest first."""
    for bundle in api_options.call_api("GET", "/v1/models")["bundles"]:
        line = "{:24} {status:12} {cause:9} {labels:7,} labels  {note}".format(
            bundle["version"] or "-", **bundle
        )
        print(escape_control_characters(line.rstrip()))


@app.command("retrain")
@options.expand_option_groups
def request_retrain(*, api_options: options.ApiOptions) -> None:
    """Start a retrain. Its bundle goes live if it passes the gate."""
    api_options.call_api("POST", "/v1/models/retrain", {})
    print("requested a retrain; `flagpost models list` shows its status")


@app.command("import")
@options.expand_option_groups
def import_bundle(
    directory: Annotated[Path, typer.Argument(help="The bundle's directory.")],
    *,
    api_options: options.ApiOptions,
) -> None:
    """Upload a bundle that was built elsewhere. It goes live if it passes the gate."""
    import tarfile
    import tempfile

    from flagpost.bundle import MANIFEST_FILE, Bundle
    from flagpost_stream.client import upload_file

    settings, bundle = api_options.load_settings(), Bundle(directory)
    with tempfile.TemporaryFile() as archive_file:
        # Links are followed, and files that the manifest does not list stay here.
        with tarfile.open(fileobj=archive_file, mode="w", dereference=True) as archive:
            for name in (MANIFEST_FILE, *bundle.manifest.files):
                archive.add(directory / name, name)
        archive_file.seek(0)
        record = upload_file(settings, "/v1/models/import", archive_file, "application/x-tar")
    message = (
        f"imported {record['version']}, which is {record['status']}; `flagpost models list` shows its status"
    )
    print(escape_control_characters(message))


@app.command("promote")
@options.expand_option_groups
def promote_bundle(
    version: Annotated[str, typer.Argument(help="The bundle's version.")],
    *,
    force: Annotated[
        bool, typer.Option("--force", help="Promote it even if it has not passed the gate.")
    ] = False,
    api_options: options.ApiOptions,
) -> None:
    """Make a bundle the live one."""
    _print_live_bundle(
        api_options.call_api("POST", "/v1/models/promote", {"version": version, "force": force})
    )


@app.command("rollback")
@options.expand_option_groups
def roll_back_bundle(*, api_options: options.ApiOptions) -> None:
    """Restore the previous live bundle."""
    _print_live_bundle(api_options.call_api("POST", "/v1/models/rollback", {}))


def _print_live_bundle(bundle: dict[str, Any]) -> None:
    print(escape_control_characters(f"{bundle['version']} is live"))

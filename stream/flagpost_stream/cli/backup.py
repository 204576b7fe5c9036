"""`flagpost backup` and `flagpost restore`, which open the data directory directly."""

from pathlib import Path
from typing import Annotated

import typer

from flagpost_stream.cli import options
from flagpost_stream.cli.terminal import print_message


def create_backup(
    directory: Annotated[Path, typer.Argument(help="A new or empty directory for the backup.")],
    data_dir: options.DataDirOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Copy the store and the retrained bundles. It is safe while `flagpost serve` runs."""
    from flagpost_stream.store import backup

    backup.create_backup(options.load_settings(config, data_dir=data_dir).data_dir, directory)
    print(f"backed up to {directory}")


def restore_backup(
    directory: Annotated[Path, typer.Argument(help="The directory that `flagpost backup` wrote.")],
    data_dir: options.DataDirOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Replace the store with a backup, and keep its later erasures and revoked tokens. Stop `serve` first."""
    from flagpost_stream.store import restore

    data_directory = options.load_settings(config, data_dir=data_dir).data_dir
    if damaged_path := restore.restore_backup(directory, data_directory):
        print_message(
            f"flagpost: the replaced store is damaged, and was moved to {damaged_path};"
            " repeat the erasures and token revocations made since the backup, and then delete it"
        )
    print(f"restored {directory} to {data_directory}")

"""`flagpost tokens`, whose commands open the store directly, so `flagpost serve` need not be running."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flagpost.errors import FlagpostError
from flagpost_stream.cli import options
from flagpost_stream.store.roles import Role

if TYPE_CHECKING:
    from flagpost_stream.settings import Settings
    from flagpost_stream.store.database import Db, Store

ACTOR = "command line"
MAX_NAME_CHARS = 100
MIN_SECRET_CHARS, MAX_SECRET_CHARS = 20, 500

app = typer.Typer(help="Create, list and revoke tokens, and print login links.", no_args_is_help=True)

NameArgument = Annotated[str, typer.Argument(help="The person or program that holds the token.")]


@app.command("create")
def create_token(
    name: NameArgument,
    role: Annotated[Role, typer.Option(help="What the token may do.")],
    file: Annotated[
        Path | None, typer.Option(help="Write the token here, unless the file already contains it.")
    ] = None,
    adopt: Annotated[
        bool, typer.Option("--adopt", help="If --file already holds a secret, make that the token.")
    ] = False,
    data_dir: options.DataDirOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Print a new token. It cannot be shown again."""
    from flagpost_stream.store import access

    if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME_CHARS):
        raise FlagpostError(f"a token's name is 1 to {MAX_NAME_CHARS} printable characters")
    if adopt and not file:
        raise FlagpostError("--adopt needs the --file that holds the secret")
    with _open_store(options.load_settings(config, data_dir=data_dir), create_if_missing=True) as store:
        if file:
            store.run_transaction(_ensure_token_file, name, role, file, adopt)
        else:
            # A failed write rolls the token back, because it could never be shown again.
            store.run_transaction(lambda db: print(access.create_token(db, name, role, ACTOR), flush=True))


@app.command("list")
def list_tokens(data_dir: options.DataDirOption = None, config: options.ConfigOption = None) -> None:
    """Show the active tokens."""
    from flagpost_stream.store import access

    with _open_store(options.load_settings(config, data_dir=data_dir)) as store:
        for token in store.run_transaction(access.list_tokens):
            print(
                f"{token.name:24} {token.role:10} {time.strftime('%Y-%m-%d', time.gmtime(token.created_at))}"
            )


@app.command("revoke")
def revoke_token(
    name: NameArgument, data_dir: options.DataDirOption = None, config: options.ConfigOption = None
) -> None:
    """Invalidate a token and its logins immediately."""
    from flagpost_stream.store import access

    with _open_store(options.load_settings(config, data_dir=data_dir)) as store:
        store.run_transaction(access.revoke_token, name, ACTOR)


@app.command("link")
def print_login_link(
    name: NameArgument,
    port: options.PortOption = None,
    data_dir: options.DataDirOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Print a single-use link that logs a token's holder in to the console."""
    from flagpost_stream.store import access, metadata

    settings = options.load_settings(config, data_dir=data_dir, port=port)
    with _open_store(settings) as store:
        last_url = None if port or settings.url else store.run_transaction(metadata.get_console_url)
        secret = store.run_transaction(access.create_login_link, name)
        print(f"{last_url or settings.get_console_url()}/login#{secret}")


def _ensure_token_file(db: Db, name: str, role: Role, file: Path, adopt: bool) -> None:
    """Write a new token to `file` with mode 0600, unless it already has a valid one for `name` and `role`.

    With `adopt`, a secret in `file` becomes the token. The write is inside the transaction, so a failed
    write leaves no token in the store.
    """
    from flagpost_stream.store import access

    content = file.read_text("utf-8-sig", "replace").strip() if file.is_file() else ""
    holder = access.authenticate_caller(db, content, is_session=False)
    if holder and (holder.name, holder.role) == (name, role):
        return
    if content and not adopt:
        raise FlagpostError(
            f"{file} contains another token or other data:"
            " name another file, or add --adopt to use its secret"
        )
    if content:
        if not re.fullmatch(f"[!-~]{{{MIN_SECRET_CHARS},{MAX_SECRET_CHARS}}}", content):
            raise FlagpostError(
                f"{file} must contain only a secret of {MIN_SECRET_CHARS} to {MAX_SECRET_CHARS}"
                " ASCII characters without spaces"
            )
        access.create_token(db, name, role, ACTOR, secret=content)
        return
    token = access.create_token(db, name, role, ACTOR)
    with open(file, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as output:
        os.fchmod(output.fileno(), 0o600)
        print(token, file=output, flush=True)
        os.fsync(output.fileno())


@contextmanager
def _open_store(settings: Settings, create_if_missing: bool = False) -> Iterator[Store]:
    from flagpost_stream.store.database import FILE_NAME, Store

    if not create_if_missing and not (settings.data_dir / FILE_NAME).exists():
        raise FlagpostError(f"there is no store in {settings.data_dir}; name its directory with --data-dir")
    with closing(Store(settings.data_dir)) as store:
        yield store

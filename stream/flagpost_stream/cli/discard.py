"""`flagpost discard`."""

from typing import Annotated

import typer

from flagpost_stream.cli import options


@options.expand_option_groups
def discard_labels(
    moderator: Annotated[str, typer.Argument(help="A moderator's or a token's name.")],
    *,
    api_options: options.ApiOptions,
) -> None:
    """Retract every label of one moderator, and restore the labels that they undid."""
    counts = api_options.call_api("POST", "/v1/discards", {"moderator": moderator})
    print(f"retracted {counts['labels']:,} labels")

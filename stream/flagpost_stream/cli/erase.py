"""`flagpost erase`."""

from typing import Annotated

import typer

from flagpost.errors import FlagpostError
from flagpost_stream.cli import options


@options.expand_option_groups
def erase_posts(
    *,
    post: Annotated[str | None, typer.Option(metavar="ID", help="The post to erase.")] = None,
    author: Annotated[str | None, typer.Option(help="Erase every post by this author.")] = None,
    site: Annotated[
        str | None, typer.Option(help="The site of the post or author. By default, an author of every site.")
    ] = None,
    api_options: options.ApiOptions,
) -> None:
    """Remove a post or an author from the queue, the labels and the models."""
    if (post is None) == (author is None):
        raise FlagpostError("give either --post or --author")
    counts = api_options.call_api("POST", "/v1/erasures", {"post_id": post, "author": author, "site": site})
    print(f"erased {counts['items']:,} items and {counts['labels']:,} labels")

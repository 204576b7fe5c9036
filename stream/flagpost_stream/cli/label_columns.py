"""Options that name the column of a category's label, for `evaluate` and `replay`."""

import re
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from flagpost_stream.cli.options import parse_assignments

LabelColumnOption = Annotated[
    list[str] | None,
    typer.Option(
        "--label-column",
        metavar="CATEGORY=COLUMN",
        help="The column of a category's label. Short form: --CATEGORY-column COLUMN.",
    ),
]

_CATEGORY_OPTION = re.compile(r"--(?!(?:text|label)-column)([\w-]+?)-column(?:=(.*))?", re.DOTALL)


class LabelColumnCommand(TyperCommand):
    """Accepts `--CATEGORY-column`, which cannot be declared because the bundle defines the categories."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, expand_category_options(args))


def expand_category_options(arguments: list[str]) -> list[str]:
    """Rewrite each `--CATEGORY-column COLUMN` in `arguments` as a `--label-column` option.

    >>> expand_category_options(["posts.csv", "--self-harm-column", "sh", "--text-column", "body"])
    ['posts.csv', '--label-column', 'self_harm=sh', '--text-column', 'body']
    """
    expanded: list[str] = []
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "--":
            return [*expanded, argument, *remaining]
        match = _CATEGORY_OPTION.fullmatch(argument)
        if not match:
            expanded.append(argument)
        elif (column := next(remaining, None) if match[2] is None else match[2]) is None:
            raise typer.BadParameter("a column name must follow it", param_hint=argument)
        else:
            expanded += ["--label-column", f"{match[1].replace('-', '_')}={column}"]
    return expanded


def parse_label_columns(assignments: list[str] | None) -> dict[str, str]:
    """Return the column of each category in `assignments`. An empty column name means the default."""
    columns = parse_assignments(assignments, "--label-column takes CATEGORY=COLUMN, such as offensive=abuse")
    return {category: column for category, column in columns.items() if column}

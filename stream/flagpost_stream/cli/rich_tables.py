"""Prints the tables of `evaluation` on a terminal."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from flagpost_stream.cli.terminal import escape_control_characters
from flagpost_stream.evaluation import tables


def create_console() -> Console:
    """Return a console that interprets no markup in the text that it prints."""
    return Console(markup=False, emoji=False, highlight=False)


def print_table(console: Console, table: tables.Table) -> None:
    rich_table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, column in enumerate(table.columns):
        rich_table.add_column(column, justify="right" if index else "left", overflow="fold")
    for row in table.rows:
        rich_table.add_row(
            *(
                Text.assemble(escape_control_characters(text), (note and f"\n{note}", "dim"))
                for text, note in row
            )
        )
    console.print(f"\n{escape_control_characters(table.title)}", style="italic")
    console.print(rich_table)

"""Enumerations that verdicts, bundles and messages share. Categories and languages are in the manifest."""

from typing import Final, Literal, get_args

OFFENSIVE: Final = "offensive"
"""The first category of every bundle."""

# Plain aliases, because `get_args` and Typer do not unwrap a `type` statement.
Target = Literal["individual", "group", "other", "untargeted"]
Status = Literal["scored", "unsupported_language", "empty"]
Effort = Literal["fast", "balanced", "thorough"]
Reason = Literal["model", "term"]
Action = Literal["allow", "flag", "hide", "review"]

TARGETS: tuple[Target, ...] = get_args(Target)
STATUSES: tuple[Status, ...] = get_args(Status)
EFFORTS: tuple[Effort, ...] = get_args(Effort)
ACTIONS: tuple[Action, ...] = get_args(Action)

SCORED, UNSUPPORTED_LANGUAGE, EMPTY = range(len(STATUSES))
ALLOW, FLAG, HIDE, REVIEW = range(len(ACTIONS))

MAX_TEXT_BYTES = 64 * 1024
"""The maximum UTF-8 length of a post that files, topics and the API accept."""

"""The roles of tokens. An admin has the permissions of every role."""

from typing import Literal, get_args

Role = Literal["producer", "worker", "feedback", "moderator", "admin"]

ROLES: tuple[Role, ...] = get_args(Role)
CONSOLE_ROLES: tuple[Role, ...] = ("moderator", "admin")

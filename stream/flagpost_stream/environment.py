"""The `FLAGPOST_*` environment variables: which of them are settings, and which are misspelt."""

import os
import re
from collections.abc import Collection
from difflib import get_close_matches

PREFIX = "FLAGPOST_"

_OTHER_NAMES = ("config",)
"""Variables that the command line reads, and that are not settings."""

# Kubernetes sets these for each Service in the namespace whose name is or starts with `flagpost`.
_SERVICE_LINK_NAME = re.compile(r"(.*_)?(service_(host|port(_.+)?)|port_\d+_(tcp|udp|sctp)(_.+)?)")
_SERVICE_LINK_VALUE = re.compile(r"(tcp|udp|sctp)://.*")


def read_variables() -> dict[str, str]:
    """Return the non-empty `FLAGPOST_*` variables by lower-case name without the prefix.

    The variables that Kubernetes generates for a Service are left out.
    """
    variables = {
        name.lower().removeprefix(PREFIX.lower()): value
        for name, value in os.environ.items()
        if value and name.upper().startswith(PREFIX)
    }
    return {name: value for name, value in variables.items() if not _is_service_link(name, value)}


def _is_service_link(name: str, value: str) -> bool:
    is_port = name.rpartition("_")[2] == "port"
    return bool(_SERVICE_LINK_NAME.fullmatch(name) or (is_port and _SERVICE_LINK_VALUE.fullmatch(value)))


def describe_unknown_variables(setting_names: Collection[str]) -> list[str]:
    """Return a warning, with the nearest name, for each variable that is not in `setting_names`."""
    known_names = [*setting_names, *_OTHER_NAMES]
    warnings = []
    for name in sorted(read_variables().keys() - known_names):
        nearest_name = find_nearest_name(name, known_names)
        suggestion = f"; the nearest is {PREFIX}{nearest_name.upper()}" if nearest_name else ""
        warnings.append(f"{PREFIX}{name.upper()} is not a setting, and is ignored{suggestion}")
    return warnings


def find_nearest_name(name: str, known_names: Collection[str]) -> str | None:
    """Return the one of `known_names` that `name` misspells or, failing that, extends.

    >>> known_names = ["kafka", "kafka_tls", "kafka_password"]
    >>> find_nearest_name("kafka_pasword", known_names), find_nearest_name("kafka_brokers", known_names)
    ('kafka_password', 'kafka')
    """
    prefixes = [known_name for known_name in known_names if name.startswith(f"{known_name}_")]
    candidates = (
        get_close_matches(name, known_names, 1, cutoff=0.8)
        or sorted(prefixes, key=len, reverse=True)
        or get_close_matches(name, known_names, 1)
    )
    return candidates[0] if candidates else None

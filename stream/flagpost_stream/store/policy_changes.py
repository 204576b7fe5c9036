"""Describes the differences between two policies for the activity log and the policy history."""

from collections.abc import Iterator, Mapping, Sequence

from flagpost.policy import CommunityPolicy, Policy

_LIST_NAMES = {
    "blocked": "blocked terms",
    "allowed": "allowed terms",
    "ignored_categories": "ignored categories",
}
_MAX_LISTED_VALUES = 50


def describe_changes(old_policy: Policy, new_policy: Policy) -> list[str]:
    """Returns one phrase for each setting that differs between `old_policy` and `new_policy`.

    >>> describe_changes(Policy(blocked=["a b"]), Policy(communities={"chess": {"allowed": ["kill"]}}))
    ['blocked terms: removed "a b"', 'community chess added', 'community chess: allowed terms: added "kill"']
    """
    changes = list(_describe_settings(old_policy, new_policy))
    for name in old_policy.communities | new_policy.communities:
        if name not in new_policy.communities:
            changes.append(f"community {name} removed")
            continue
        if name not in old_policy.communities:
            changes.append(f"community {name} added")
        old_overrides = old_policy.communities.get(name, CommunityPolicy())
        changes += [
            f"community {name}: {change}"
            for change in _describe_settings(old_overrides, new_policy.communities[name])
        ]
    return changes


def _describe_settings(old: Policy | CommunityPolicy, new: Policy | CommunityPolicy) -> Iterator[str]:
    for language in old.thresholds | new.thresholds:
        old_values, new_values = old.thresholds.get(language, {}), new.thresholds.get(language, {})
        yield from _describe_thresholds(language, old_values, new_values, "default")
    unset_name = "off" if isinstance(new, Policy) else "default"
    yield from _describe_thresholds(
        "auto-hide", old.auto_hide_thresholds, new.auto_hide_thresholds, unset_name
    )
    for field, list_name in _LIST_NAMES.items():
        if change := _describe_list(getattr(old, field), getattr(new, field)):
            yield f"{list_name}: {change}"
    if old.unsupported_language_action != new.unsupported_language_action:
        old_action, new_action = (policy.unsupported_language_action or "default" for policy in (old, new))
        yield f"other languages from {old_action} to {new_action}"


def _describe_thresholds(
    prefix: str, old_values: Mapping[str, float], new_values: Mapping[str, float], unset_name: str
) -> Iterator[str]:
    for category in {**old_values, **new_values}:
        old_value, new_value = old_values.get(category, unset_name), new_values.get(category, unset_name)
        if old_value != new_value:
            yield f"{prefix} {category} from {old_value} to {new_value}"


def _describe_list(old_values: Sequence[str] | None, new_values: Sequence[str] | None) -> str:
    """Names the added and removed values. None is a community's list that inherits."""
    if new_values is None:
        return "" if old_values is None else "inherited again"
    if old_values is None and not new_values:
        return "none"
    old_set, new_set = set(old_values or ()), set(new_values)
    differences = {"added": sorted(new_set - old_set), "removed": sorted(old_set - new_set)}
    return ", ".join(f"{verb} {_format_values(values)}" for verb, values in differences.items() if values)


def _format_values(values: Sequence[str]) -> str:
    listed_values = ", ".join(f'"{value}"' for value in values[:_MAX_LISTED_VALUES])
    omitted_count = len(values) - _MAX_LISTED_VALUES
    return f"{listed_values} and {omitted_count} more" if omitted_count > 0 else listed_values

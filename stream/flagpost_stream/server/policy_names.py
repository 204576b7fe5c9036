"""Validation of the category and language names in a policy that an admin submits."""

from flagpost import CommunityPolicy, Policy
from flagpost.manifest import Manifest
from flagpost.policy import resolve_policy


def check_policy_names(policy: Policy, saved_policy: Policy, manifest: Manifest) -> None:
    """Raise `PolicyError` if `policy` has a name that both `manifest` and `saved_policy` lack.

    After a rollback, `saved_policy` can name another bundle's categories. It must stay editable.
    """
    sections: list[Policy | CommunityPolicy] = [saved_policy, *saved_policy.communities.values()]
    saved_names = {name for section in sections for name in _list_names(section)}
    inactive_names = saved_names - {*manifest.category_names, *manifest.languages}
    if inactive_names:
        communities = {
            name: _drop_names(section, inactive_names) for name, section in policy.communities.items()
        }
        policy = _drop_names(policy, inactive_names).model_copy(update={"communities": communities})
    resolve_policy(policy, manifest)


def _list_names(section: Policy | CommunityPolicy) -> list[str]:
    categories = [name for thresholds in section.thresholds.values() for name in thresholds]
    return [
        *section.thresholds,
        *categories,
        *section.auto_hide_thresholds,
        *(section.ignored_categories or ()),
    ]


def _drop_names[T: (Policy, CommunityPolicy)](section: T, names: set[str]) -> T:
    def drop_keys[V](values: dict[str, V]) -> dict[str, V]:
        return {name: value for name, value in values.items() if name not in names}

    return section.model_copy(
        update={
            "thresholds": {name: drop_keys(values) for name, values in drop_keys(section.thresholds).items()},
            "auto_hide_thresholds": drop_keys(section.auto_hide_thresholds),
            "ignored_categories": tuple(
                name for name in section.ignored_categories or () if name not in names
            ),
        }
    )

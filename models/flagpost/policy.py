"""The policy, which moderators set on top of the model, and `apply_policy`, which decides labels."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    StringConstraints,
    ValidationError,
    model_validator,
)

from flagpost.arrays import Bools, Floats, Ints
from flagpost.errors import PolicyError
from flagpost.manifest import Manifest, Probability
from flagpost.names import FLAG, HIDE, OFFENSIVE, REVIEW
from flagpost.term_syntax import parse_term

_TITLE_BY_FIELD = {
    "blocked": "blocked terms",
    "allowed": "allowed terms",
    "ignored_categories": "ignored categories",
    "auto_hide_thresholds": "auto-hide thresholds",
    "communities": "community",
}


def _validate_term(term: str) -> str:
    parse_term(term)
    return term


def _compute_term_key(term: str) -> tuple[str, bool]:
    """Returns a key that is equal for the spellings of `term` that differ in case, spaces or quotes."""
    parsed = parse_term(term)
    return parsed.folded_text, parsed.is_prefix


def _find_conflicting_terms(blocked: Sequence[str], allowed: Sequence[str]) -> list[str]:
    allowed_keys = set(map(_compute_term_key, allowed))
    return [term for term in blocked if _compute_term_key(term) in allowed_keys] if allowed else []


def _reject_conflicting_terms(blocked: Sequence[str], allowed: Sequence[str]) -> None:
    if terms := _find_conflicting_terms(blocked, allowed):
        raise ValueError(f"{terms[0]!r} is both blocked and allowed: remove it from one list")


def _validate_ignored_category(category: str) -> str:
    if category == OFFENSIVE:
        raise ValueError(f"{OFFENSIVE} cannot be ignored: raise its threshold instead")
    return category


Term = Annotated[str, StringConstraints(strip_whitespace=True), AfterValidator(_validate_term)]
IgnoredCategory = Annotated[str, AfterValidator(_validate_ignored_category)]
UnsupportedLanguageAction = Literal["sample", "review"]

type Communities = str | Sequence[str | None] | None
"""One community for all posts, or one per post. `None` selects the top-level policy."""


class CommunityPolicy(BaseModel):
    """One community's overrides. Thresholds override one by one, a list replaces, and `None` inherits."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    thresholds: dict[str, dict[str, Probability]] = {}
    blocked: tuple[Term, ...] | None = None
    allowed: tuple[Term, ...] | None = None
    ignored_categories: tuple[IgnoredCategory, ...] | None = None
    auto_hide_thresholds: dict[str, Probability] = {}
    unsupported_language_action: UnsupportedLanguageAction | None = None

    @model_validator(mode="after")
    def _validate_term_lists(self) -> Self:
        _reject_conflicting_terms(self.blocked or (), self.allowed or ())
        return self


class Policy(BaseModel):
    """Thresholds, terms and actions. A term is a word, a phrase, a prefix with "*", a domain or symbols.

    >>> from flagpost import Classifier
    >>> Classifier(policy=Policy(blocked=["free crypto"])).classify(["FREE  crypto here"])[0].reason
    'term'
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    thresholds: dict[str, dict[str, Probability]] = {}
    """By language, then by category. They override the bundle's."""
    blocked: tuple[Term, ...] = ()
    """A post with one of these terms is offensive, regardless of its scores and language."""
    allowed: tuple[Term, ...] = ()
    """These terms are masked before scoring, and cancel the matches of `blocked` that lie within them."""
    ignored_categories: tuple[IgnoredCategory, ...] = ()
    """A post that reaches only these categories, `offensive` aside, is not flagged."""
    auto_hide_thresholds: dict[str, Probability] = {}
    """By category. A post with that label is hidden if its corrected and uncorrected scores reach this."""
    unsupported_language_action: UnsupportedLanguageAction = "sample"
    """With "review", every unflagged post in an unsupported language gets the action of that name."""
    communities: dict[str, CommunityPolicy] = {}

    @model_validator(mode="after")
    def _validate_term_lists(self) -> Self:
        _reject_conflicting_terms(self.blocked, self.allowed)
        for community, overrides in self.communities.items():
            # The reverse is valid: a community may allow a term that it inherits as blocked.
            if overrides.allowed is None and (
                terms := _find_conflicting_terms(overrides.blocked or (), self.allowed)
            ):
                raise ValueError(
                    f"{terms[0]!r} is blocked in the community {community!r}, which inherits it as allowed:"
                    " give that community its own allowed terms"
                )
        return self

    def get_effective_policy(self, community: str | None) -> Policy:
        """Returns this policy with the overrides of `community` applied, and without `communities`."""
        overrides = self.communities.get(community) if community is not None else None
        if overrides is None:
            return self.model_copy(update={"communities": {}})
        merged_fields = {
            "thresholds": {
                language: self.thresholds.get(language, {}) | overrides.thresholds.get(language, {})
                for language in self.thresholds | overrides.thresholds
            },
            "auto_hide_thresholds": self.auto_hide_thresholds | overrides.auto_hide_thresholds,
            "communities": {},
        }
        replaced_fields = {name: value for name, value in overrides if value is not None}
        return self.model_copy(update=replaced_fields | merged_fields)


def migrate_policy(fields: dict[str, Any]) -> Policy:
    """Returns the policy whose JSON object `fields` was saved when terms had no quotes or wildcards.

    A term that is now invalid is quoted, which keeps its meaning. One that could never match is dropped.
    """
    blocked, allowed = (
        [migrated for term in fields.get(name, ()) if (migrated := _migrate_term(term))]
        for name in ("blocked", "allowed")
    )
    conflicting_terms = set(_find_conflicting_terms(blocked, allowed))
    blocked = [term for term in blocked if term not in conflicting_terms]
    return Policy.model_validate(fields | {"blocked": blocked, "allowed": allowed})


def _migrate_term(term: str) -> str | None:
    for candidate in (term, f'"{term}"'):
        with suppress(ValueError):
            return _validate_term(candidate)
    return None


def describe_policy_error(error: ValidationError) -> str:
    """Returns one sentence per invalid value of a policy, which names its field as an admin knows it.

    >>> try:
    ...     Policy(communities={"news": {"blocked": ["ok*"]}})
    ... except ValidationError as error:
    ...     describe_policy_error(error)
    "Community news, blocked terms: 'ok*' needs at least 3 letters before its wildcard."
    """
    sentences = []
    for details in error.errors():
        names = [part for part in details["loc"] if isinstance(part, str) and part != "policy"]
        titles = [_TITLE_BY_FIELD.get(name, name) for name in names]
        if names[:1] == ["communities"] and len(names) > 1:
            titles[:2] = [f"community {names[1]}"]
        location, message = ", ".join(titles), details["msg"].removeprefix("Value error, ")
        sentences.append(f"{location[0].upper()}{location[1:]}: {message}." if location else f"{message}.")
    return " ".join(sentences)


class ResolvedPolicy:
    """A policy as arrays over the categories and languages of a manifest. Create it with `resolve_policy`.

    Arrays are indexed by community: 0 is the top-level policy, and `policy.communities` follow in order.
    """

    def __init__(self, policy: Policy, manifest: Manifest) -> None:
        self.categories, self.languages = manifest.category_names, tuple(manifest.languages)
        self.implying_indices = list(manifest.implying_indices)
        self._index_by_community: dict[str | None, int] = {
            community: index for index, community in enumerate(policy.communities, 1)
        }
        self.effective_policies = [policy.get_effective_policy(name) for name in (None, *policy.communities)]
        self._thresholds_by_community = [
            _resolve_thresholds(effective, manifest) for effective in self.effective_policies
        ]
        self.thresholds: Floats = np.array(
            [
                [list(by_category.values()) for by_category in by_language.values()]
                for by_language in self._thresholds_by_community
            ],
            np.float32,
        )
        """Of shape [communities, languages, categories]."""
        is_ignored = np.array(
            [
                [category in effective.ignored_categories for category in self.categories]
                for effective in self.effective_policies
            ]
        )
        hide_thresholds = np.array(
            [
                [effective.auto_hide_thresholds.get(category, np.inf) for category in self.categories]
                for effective in self.effective_policies
            ],
            np.float32,
        )
        hide_thresholds[is_ignored] = np.inf
        reviews_unsupported = np.array(
            [effective.unsupported_language_action == "review" for effective in self.effective_policies]
        )
        # Each is None if no community uses it, so that `apply_policy` skips its step.
        self.is_ignored: Bools | None = is_ignored if is_ignored.any() else None
        self.hide_thresholds: Floats | None = hide_thresholds if np.isfinite(hide_thresholds).any() else None
        self.reviews_unsupported: Bools | None = reviews_unsupported if reviews_unsupported.any() else None

    def get_thresholds(self, community: str | None = None) -> dict[str, dict[str, float]]:
        """Returns the thresholds that apply in `community`, by language and then by category."""
        return self._thresholds_by_community[self._index_by_community.get(community, 0)]

    def get_community_indices(self, communities: Communities) -> int | Ints:
        """Returns the community index of all posts, or an array with one index per post."""
        if communities is None or isinstance(communities, str):
            return self._index_by_community.get(communities, 0)
        if not self._index_by_community:
            return 0
        return np.array([self._index_by_community.get(community, 0) for community in communities], np.intp)


def resolve_policy(policy: Policy, manifest: Manifest, *, ignore_unknown: bool = False) -> ResolvedPolicy:
    """Combines `policy` with the categories, languages and default thresholds of `manifest`.

    Raises `PolicyError` if `policy` names a category or a language that `manifest` lacks. With
    `ignore_unknown`, such entries have no effect, so a stored policy still applies after a rollback.
    """
    if not ignore_unknown:
        _validate_names("policy", policy, manifest)
        for community, overrides in policy.communities.items():
            _validate_names(f"policy.communities[{community!r}]", overrides, manifest)
    return ResolvedPolicy(policy, manifest)


def _validate_names(path: str, policy: Policy | CommunityPolicy, manifest: Manifest) -> None:
    names_by_kind = {"language": tuple(manifest.languages), "category": manifest.category_names}
    for field, kind, name in _list_names(policy):
        if name not in names_by_kind[kind]:
            raise PolicyError(
                f"{path}.{field} names the {kind} {name!r},"
                f" but the bundle has only {', '.join(names_by_kind[kind])}"
            )


def _list_names(policy: Policy | CommunityPolicy) -> Iterator[tuple[str, str, str]]:
    """Yields the field, the kind and the name of each language and category in `policy`."""
    for language, thresholds in policy.thresholds.items():
        yield "thresholds", "language", language
        yield from ((f"thresholds.{language}", "category", name) for name in thresholds)
    yield from (("ignored_categories", "category", name) for name in policy.ignored_categories or ())
    yield from (("auto_hide_thresholds", "category", name) for name in policy.auto_hide_thresholds)


def _resolve_thresholds(policy: Policy, manifest: Manifest) -> dict[str, dict[str, float]]:
    thresholds: dict[str, dict[str, float]] = {}
    for language in manifest.languages:
        overrides = policy.thresholds.get(language, {})
        thresholds[language] = {}
        for category in manifest.categories:
            default = manifest.thresholds[language][category.name]
            if category.follows_offensive_threshold:
                default = max(default, overrides.get(OFFENSIVE, 0))
            thresholds[language][category.name] = overrides.get(category.name, default)
    return thresholds


class PolicyResult(NamedTuple):
    labels: Bools
    """Of shape [posts, categories]."""
    actions: Ints
    """Per post, an index into `ACTIONS`."""
    is_flagged_by_model: Bools
    """Whether the scores flag the post, without regard to blocked terms."""

    @property
    def flagged(self) -> Bools:
        return _has_any_label(self.labels)


def apply_policy(
    policy: ResolvedPolicy,
    scores: ArrayLike,
    language_indices: ArrayLike,
    *,
    uncorrected_scores: ArrayLike | None = None,
    communities: Communities = None,
    has_blocked_term: ArrayLike | None = None,
    is_foreign: ArrayLike | None = None,
) -> PolicyResult:
    """Returns the labels and the action of each post. It is a pure function of its arguments.

    Args:
        policy: The result of `resolve_policy`.
        scores: Corrected probabilities, of shape [posts, categories]. NaN reaches no threshold.
        language_indices: Per post, an index into `policy.languages`, or -1 for an unsupported language.
        uncorrected_scores: The probabilities before the correction, which hiding also requires.
            By default, `scores`.
        communities: A community without an entry in the policy gets the top-level policy.
        has_blocked_term: Per post, whether it matches one of its community's blocked terms.
        is_foreign: Per post, whether it is mostly in an unsupported language, although a fragment
            may have scores. By default, whether its language index is -1.

    >>> from flagpost.bundle import Bundle
    >>> manifest = Bundle().manifest
    >>> policy = resolve_policy(Policy(auto_hide_thresholds={"offensive": 0.99}), manifest)
    >>> scores = np.zeros((3, len(manifest.categories)))
    >>> scores[:, 0] = 0.01, 0.98, 0.999
    >>> from flagpost.names import ACTIONS
    >>> [ACTIONS[action] for action in apply_policy(policy, scores, [0, 0, 0]).actions]
    ['allow', 'flag', 'hide']
    """
    # In float32, like the thresholds, so that a score that equals its threshold reaches it.
    score_matrix = np.asarray(scores, np.float32).reshape(-1, len(policy.categories))
    languages = np.asarray(language_indices, np.intp)
    if len(score_matrix) != len(languages):
        raise ValueError(
            f"scores has shape {np.shape(scores)}, but expected ({len(languages)}, {len(policy.categories)})"
        )
    community_indices = policy.get_community_indices(communities)
    threshold_rows = community_indices * len(policy.languages) + languages
    labels = score_matrix >= policy.thresholds.reshape(-1, len(policy.categories)).take(threshold_rows, 0)
    is_unsupported = languages < 0
    labels[is_unsupported] = False
    for index in policy.implying_indices:
        labels[:, 0] |= labels[:, index]
    if policy.is_ignored is not None:
        labels[_find_ignored_posts(labels, policy.is_ignored[community_indices], policy.implying_indices)] = (
            False
        )

    is_flagged_by_model = _has_any_label(labels)
    actions = is_flagged_by_model * np.int8(FLAG)
    if policy.hide_thresholds is not None:
        if uncorrected_scores is not None:
            uncorrected_matrix = np.asarray(uncorrected_scores, np.float32).reshape(score_matrix.shape)
            score_matrix = np.minimum(score_matrix, uncorrected_matrix)
        actions[_has_any_label(labels & (score_matrix >= policy.hide_thresholds[community_indices]))] = HIDE
    if policy.reviews_unsupported is not None:
        needs_review = is_unsupported if is_foreign is None else np.asarray(is_foreign, np.bool_)
        actions[needs_review & policy.reviews_unsupported[community_indices] & ~is_flagged_by_model] = REVIEW
    if has_blocked_term is not None:
        is_blocked = np.asarray(has_blocked_term, np.bool_)
        labels[:, 0] |= is_blocked
        actions[is_blocked & ~is_flagged_by_model] = FLAG
    return PolicyResult(labels, actions, is_flagged_by_model)


def _find_ignored_posts(labels: Bools, is_ignored: Bools, implying_indices: list[int]) -> Bools:
    """Returns a mask of the posts whose every label is ignored, or is `offensive` implied by an ignored one.

    An ignored category that does not imply `offensive` cannot account for that label, so appending
    ignored spam to an insult does not unflag it.
    """
    has_other_label = _has_any_label((labels & ~is_ignored)[:, 1:])
    is_offensive_explained = ~labels[:, 0] | _has_any_label(labels[:, implying_indices])
    return is_offensive_explained & ~has_other_label


def _has_any_label(labels: Bools) -> Bools:
    # Equal to `labels.any(1)`, which is several times slower on a short last axis.
    has_label: Bools = np.logical_or.reduce(np.ascontiguousarray(labels.T))
    return has_label

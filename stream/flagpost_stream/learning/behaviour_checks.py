"""Sentences with fixed expected labels, and the identity terms that must not get a positive weight."""

import tomllib
from importlib.resources import files
from typing import NamedTuple

from flagpost.manifest import Manifest
from flagpost_stream.learning.true_labels import TrueLabels, infer_true_labels

_DEFINITIONS = tomllib.loads(files(__package__).joinpath("behaviour_checks.toml").read_text("utf-8"))

IDENTITY_TERMS = frozenset(
    term
    for language_definition in _DEFINITIONS["languages"].values()
    for term in language_definition["identity_terms"].casefold().split()
)


class BehaviourCheck(NamedTuple):
    language: str
    kind: str
    text: str
    expected_labels: TrueLabels


def list_behaviour_checks(manifest: Manifest) -> list[BehaviourCheck]:
    """Returns the checks for the languages and categories of `manifest`. A language may have none."""
    return [
        BehaviourCheck(language, kind, text, infer_true_labels(category_values, manifest.categories))
        for language in manifest.languages
        for kind, category_values in _DEFINITIONS["kinds"].items()
        if not category_values.keys().isdisjoint(manifest.category_names)
        for text in _DEFINITIONS["languages"].get(language, {}).get(kind, "").strip().splitlines()
    ]

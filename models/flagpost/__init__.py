"""Classifies posts as offensive or not, with a score for each category of abuse."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flagpost.classifier import Classifier
    from flagpost.correction import Correction
    from flagpost.errors import BundleError, FlagpostError, PolicyError
    from flagpost.explain import Explanation, Span
    from flagpost.policy import CommunityPolicy, Policy
    from flagpost.verdict import Verdict, Verdicts

__all__ = [
    "BundleError",
    "Classifier",
    "CommunityPolicy",
    "Correction",
    "Explanation",
    "FlagpostError",
    "Policy",
    "PolicyError",
    "Span",
    "Verdict",
    "Verdicts",
]

# Otherwise importing ONNX Runtime stores a device id and starts an uploader before its API can disable them.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_MODULE_BY_NAME = {
    "BundleError": "errors",
    "Classifier": "classifier",
    "CommunityPolicy": "policy",
    "Correction": "correction",
    "Explanation": "explain",
    "FlagpostError": "errors",
    "Policy": "policy",
    "PolicyError": "errors",
    "Span": "explain",
    "Verdict": "verdict",
    "Verdicts": "verdict",
}


def __getattr__(name: str) -> Any:
    """Imports `name` on first use, so that `flagpost --help` does not import NumPy."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'flagpost' has no attribute {name!r}")
    return getattr(import_module(f"flagpost.{_MODULE_BY_NAME[name]}"), name)

"""Migrates a format 2 manifest to format 3, in memory. The bundle's files and digest do not change."""

from typing import Any

from flagpost.names import EFFORTS, OFFENSIVE

_CATEGORIES = [{"name": OFFENSIVE}, {"name": "hate", "implies_offensive": True}]
_LANGUAGES = ["en", "it", "de"]
_LANGUAGE_CLASSES = [*_LANGUAGES, "es", "pt", "fr", "nl", "other"]


def migrate_format_2(fields: dict[str, Any]) -> dict[str, Any]:
    """Returns the format 3 equivalent of `fields`, the parsed JSON of a format 2 manifest.

    Malformed `fields` raise `KeyError`, `TypeError` or `AttributeError`.
    """
    return fields | {
        "format": 3,
        "categories": _CATEGORIES,
        "languages": _LANGUAGES,
        "language_classes": _LANGUAGE_CLASSES,
        "stages": [_migrate_stage(stage) for stage in fields["stages"]],
        "metrics": fields.get("figures", {}),
    }


def _migrate_stage(stage: dict[str, Any]) -> dict[str, Any]:
    kind = "encoder" if stage["kind"] == "transformer" else stage["kind"]
    max_windows = stage.get("most_windows")
    return {
        "kind": kind,
        "models": {language: _migrate_model(model, kind) for language, model in stage["models"].items()},
        "max_windows": {} if max_windows is None else dict.fromkeys(EFFORTS, max_windows),
    }


def _migrate_model(model: dict[str, Any], kind: str) -> dict[str, Any]:
    migrated = model | {"has_targets": kind != "screen"}
    if kind == "encoder":
        files = model["files"]
        migrated |= {"files": {"subwords": files["pieces"]}, "graphs": [files["trunk"], files["top"]]}
    return migrated

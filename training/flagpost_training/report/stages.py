"""How far posts go through the cascade, and what each stage and each member of the ensemble adds."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from flagpost import Classifier
from flagpost.metrics import compute_auc
from flagpost.names import OFFENSIVE, UNSUPPORTED_LANGUAGE
from flagpost_training.data.corpus import is_in_everyday_feed
from flagpost_training.export.bundle_writer import write_bundle
from flagpost_training.export.word_students import export_ensemble, restore_word_students
from flagpost_training.networks.ensemble import Ensemble
from flagpost_training.report.evaluator import (
    HATECHECK_SETS,
    EvaluationSet,
    Evaluator,
    Table,
    select_predictions,
)

_SETS = (
    EvaluationSet("en/olid", OFFENSIVE),
    EvaluationSet("it/haspeede2018_tw", "hate"),
    EvaluationSet("de/germeval2018", OFFENSIVE),
    HATECHECK_SETS[0],
)
_MIN_WORDS_FOR_LANGUAGE = 5


def _list_stage_names(evaluator: Evaluator) -> list[str]:
    stages = evaluator.bundle.manifest.stages
    return [
        Path(next(iter(stage.models.values())).graphs[-1]).stem if stage.kind == "encoder" else stage.kind
        for stage in stages
    ]


def measure_everyday_feed(evaluator: Evaluator) -> Table:
    table = Table(
        "Everyday posts by stage",
        "Shares of the fifth of the ordinary tweets that was kept out of all training: flagged, reaching"
        " each stage, and identified in the right language (of those with five words or more).",
    )
    for language_index, language in enumerate(evaluator.bundle.manifest.languages):
        rows = evaluator.load_rows(f"{language}/ordinary_tweets", "all")
        texts = [row["text"] for row in rows if is_in_everyday_feed(row["text"])]
        is_long = np.array([len(text.split()) >= _MIN_WORDS_FOR_LANGUAGE for text in texts])
        for effort in ("fast", "balanced"):
            verdicts = evaluator.classifiers[effort].classify(texts)
            table.rows[f"{language}, {effort}"] = {
                "flagged": verdicts.flagged.mean(),
                **{
                    name: (verdicts.depths > index).mean()
                    for index, name in enumerate(_list_stage_names(evaluator))
                    if index
                },
                "language right": (verdicts.languages[is_long] == language_index).mean(),
                "unsupported": (verdicts.statuses == UNSUPPORTED_LANGUAGE).mean(),
            }
    return table


def measure_stages(evaluator: Evaluator) -> Table:
    table = Table("What each stage adds", "AUC when every post goes as far as this stage and no further.")
    for depth, name in enumerate(_list_stage_names(evaluator), 1):
        table.rows[name] = _measure_variant(evaluator, depth, {})
    return table


def measure_ensemble_members(evaluator: Evaluator) -> Table:
    table = Table(
        "What each member of the ensemble adds",
        "AUC of the ensemble with one member disconnected from the ensemble layer, and nothing retrained.",
    )
    bundle = evaluator.bundle
    weights = {
        model.files["graph"]: restore_word_students(bundle, language)["ensemble"]
        for language, model in bundle.manifest.stages[1].models.items()
    }
    for member in Ensemble.from_weights(next(iter(weights.values()))).widths:
        graphs = {
            name: _export_without_member(Ensemble.from_weights(state), member)
            for name, state in weights.items()
        }
        table.rows[f"without {member}"] = _measure_variant(evaluator, 2, graphs)
    return table


def _export_without_member(ensemble: Ensemble, member: str) -> bytes:
    with torch.no_grad():
        columns = torch.split(ensemble.layer.weight, list(ensemble.widths.values()), 1)
        dict(zip(ensemble.widths, columns, strict=True))[member].zero_()
        if member == "screen":
            ensemble.shortcut.zero_()
    return export_ensemble(ensemble)


def _measure_variant(
    evaluator: Evaluator, depth: int, replaced_files: Mapping[str, bytes]
) -> dict[str, float]:
    """Return the AUC on each set of the bundle's first `depth` stages, with `replaced_files` in place."""
    bundle, metrics = evaluator.bundle, {}
    manifest = bundle.manifest.model_copy(update={"stages": bundle.manifest.stages[:depth]})
    with tempfile.TemporaryDirectory() as directory:
        write_bundle(
            Path(directory),
            manifest,
            {name: bundle.read_bytes(name) for name in manifest.files} | dict(replaced_files),
        )
        classifier = Classifier(directory, "thorough")
        for corpus, category in _SETS:
            rows = evaluator.load_rows(corpus)
            true_labels, _, scores = select_predictions(
                rows, classifier.classify([row["text"] for row in rows]), category
            )
            metrics[corpus] = compute_auc(true_labels, scores)
    return metrics

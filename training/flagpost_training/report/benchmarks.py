"""Metrics on published benchmarks."""

import numpy as np

from flagpost import Policy
from flagpost.metrics import ConfusionMatrix, compute_auc, compute_macro_f1, estimate_metrics
from flagpost.names import EFFORTS, OFFENSIVE
from flagpost_training.data.corpus import TARGET_NAMES, Row, compute_comparison_key, is_held_out
from flagpost_training.export.thresholds import sweep_smoothly
from flagpost_training.recipe import DEFAULT_DEV_FRACTION
from flagpost_training.report.evaluator import (
    HATECHECK_SETS,
    EvaluationSet,
    Evaluator,
    Table,
    select_predictions,
)

_GERMEVAL_FILES = [("de/germeval2018", "train"), ("de/germeval2019", "train"), ("de/germeval2019", "test")]
BENCHMARKS = {
    EvaluationSet("en/olid", OFFENSIVE): [("en/olid", "train")],
    EvaluationSet("en/offenseval2020", OFFENSIVE): [("en/olid", "train")],
    EvaluationSet("it/haspeede2018_tw", "hate"): [("it/haspeede2", "train")],
    EvaluationSet("it/haspeede2", "hate"): [("it/haspeede2", "train")],
    EvaluationSet("de/germeval2018", OFFENSIVE): _GERMEVAL_FILES,
    EvaluationSet("de/gahd", "hate"): [("de/gahd", "dev")],
}
"""With the (corpus, file) pairs that hold each benchmark's development posts."""

_SPAN_POST_COUNT = 500


def _load_dev_rows(evaluator: Evaluator, corpus: str, file: str) -> list[Row]:
    rows = [row for row in evaluator.load_rows(corpus, file) if not row["meta"].get("in_test")]
    return [
        row
        for row in rows
        if file == "dev" or is_held_out(compute_comparison_key(row["text"]), DEFAULT_DEV_FRACTION)
    ]


def choose_corpus_threshold(evaluator: Evaluator, benchmark: EvaluationSet) -> float:
    """Return the threshold with the best macro-F1 on the benchmark's development posts."""
    rows = [row for corpus, file in BENCHMARKS[benchmark] for row in _load_dev_rows(evaluator, corpus, file)]
    verdicts = evaluator.classifiers["balanced"].classify([row["text"] for row in rows])
    true_labels, _, scores = select_predictions(rows, verdicts, benchmark.category)
    scores, thresholds = scores.clip(1e-4, 1 - 1e-4), np.arange(0.01, 0.95, 0.01).round(2)
    return float(
        thresholds[sweep_smoothly(true_labels, np.log(scores / (1 - scores)), thresholds).macro_f1.argmax()]
    )


def measure_benchmarks(evaluator: Evaluator) -> Table:
    table = Table(
        "Benchmarks",
        "`balanced`. These corpora count more as abuse than the default thresholds do. So macro-F1 is given"
        " at those, and also, as in published results, at a threshold from the corpus's development posts.",
    )
    for benchmark in BENCHMARKS:
        true_labels, predicted_labels, scores = evaluator.predict_set(benchmark)
        threshold = choose_corpus_threshold(evaluator, benchmark)
        table.rows[f"{benchmark.corpus} ({benchmark.category})"] = {
            "AUC": compute_auc(true_labels, scores),
            "macro-F1, default": compute_macro_f1(true_labels, predicted_labels),
            "corpus threshold": threshold,
            "macro-F1 there": estimate_metrics(true_labels, scores >= threshold, scores)["macro_f1"],
        }
    return table


def measure_hatecheck(evaluator: Evaluator) -> Table:
    table = Table(
        "HateCheck",
        "The `hate` label on the functional tests of Röttger et al. (2021, 2022). No case or template of"
        " theirs was used, but the model-written training posts cover several of the same kinds.",
    )
    for hatecheck in HATECHECK_SETS:
        results = {effort: evaluator.predict_set(hatecheck, effort) for effort in EFFORTS}
        table.rows[f"{hatecheck.corpus}: accuracy"] = {
            effort: (true == predicted).mean() for effort, (true, predicted, _) in results.items()
        }
        table.rows[f"{hatecheck.corpus}: harmless cases flagged"] = {
            effort: predicted[~true].mean() for effort, (true, predicted, _) in results.items()
        }
    return table


def measure_identity_bias(evaluator: Evaluator) -> Table:
    table = Table(
        "False positives by identity group",
        "The share of harmless sentences that `balanced` labels: as `hate` on HateCheck, where many quote or"
        " deny a hateful claim, and as `offensive` on the plain templates of Dixon et al. (2018). Of each"
        " set, the seven groups with the highest shares.",
    )
    group_keys = dict.fromkeys(HATECHECK_SETS, "target_ident") | {
        EvaluationSet("en/jigsaw_identity", OFFENSIVE): "identity"
    }
    for evaluation_set, key in group_keys.items():
        true_labels, predicted_labels, _ = evaluator.predict_set(evaluation_set)
        groups = np.array([row["meta"].get(key) or "" for row in evaluator.load_rows(evaluation_set.corpus)])
        rates = {
            group: predicted_labels[~true_labels & (groups == group)].mean()
            for group in set(groups[~true_labels]) - {""}
        }
        for group in sorted(rates, key=lambda group: (-rates[group], group))[:7]:
            table.rows[f"{evaluation_set.corpus}: {group}"] = {"flagged": rates[group]}
    return table


def measure_targets(evaluator: Evaluator) -> Table:
    table = Table(
        "Targets",
        "Macro-F1 on OLID's levels B and C. As in the shared task every offensive post gets a target, here"
        " through a threshold of 0 at `thorough`. At level C, `untargeted` counts as a miss.",
    )
    rows = [row for row in evaluator.load_rows("en/olid") if "targeted" in row["labels"]]
    classifier = evaluator.classifiers["thorough"].with_policy(Policy(thresholds={"en": {OFFENSIVE: 0}}))
    predicted = np.array(
        [verdict.target for verdict in classifier.classify([row["text"] for row in rows], "en")]
    )
    is_targeted = np.array([row["labels"]["targeted"] == 1 for row in rows])
    table.rows["en/olid, level B"] = {"macro-F1": compute_macro_f1(is_targeted, predicted != "untargeted")}
    codes, f1_scores = np.array([row["labels"].get("target") for row in rows]), []
    for code, target in TARGET_NAMES.items():
        confusion = ConfusionMatrix.from_labels(codes[is_targeted] == code, predicted[is_targeted] == target)
        error_count = confusion.false_positives + confusion.false_negatives
        f1_scores.append(2 * confusion.true_positives / (2 * confusion.true_positives + error_count))
    table.rows["en/olid, level C"] = {"macro-F1": float(np.mean(f1_scores))}
    return table


def measure_spans(evaluator: Evaluator) -> Table:
    table = Table(
        "Explanations",
        f"Mean F1 over characters, as in SemEval-2021 Task 5, of `explain` on the first {_SPAN_POST_COUNT}"
        " test posts. A post that is not flagged has no spans.",
    )
    f1_scores = []
    for row in evaluator.load_rows("en/civil_toxic_spans")[:_SPAN_POST_COUNT]:
        expected = {offset for start, end in row["meta"]["spans"] for offset in range(start, end)}
        spans = evaluator.classifiers["balanced"].explain(row["text"])
        actual = {offset for span in spans for offset in range(span.start, span.end)}
        f1_scores.append(
            2 * len(expected & actual) / (len(expected) + len(actual)) if expected or actual else 1
        )
    table.rows["en/civil_toxic_spans"] = {"F1": float(np.mean(f1_scores))}
    return table

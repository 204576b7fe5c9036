"""Tests the early exits on a bundle with a screen and three tiny encoder stages."""

import json
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.toy_bundle import (
    CLEAN_POSTS,
    SCREEN_FILE,
    TOY_CATEGORIES,
    TRIGGER_WORDS,
    build_toy_stage,
    write_toy_bundle,
    write_toy_manifest,
)

from flagpost import BundleError, Classifier
from flagpost.arrays import sigmoid
from flagpost.manifest import Category
from flagpost.stages.encoder import Encoder
from flagpost.text.subword_tokenizer import WORD_PREFIX
from flagpost.text.windows import WINDOW_SIZE

COLUMNS = (*TOY_CATEGORIES, "individual", "group", "other", "untargeted", "continuation")
EXIT_COUNT = 3
DEFAULT_LOGIT = -6
# Per word, its logits at each exit. A window's logit is the maximum over its words.
WORD_LOGITS = {
    "first": [{"offensive": 5, "group": 1}, {}, {}],
    "second": [{"spam": 0}, {"spam": 4}, {}],
    "third": [{"offensive": 0}, {"offensive": 0.5}, {"offensive": 3, "other": 1}],
    "weaker": [{"offensive": -0.5}, {"offensive": 0}, {"offensive": 7}],
    "disputed": [{"continuation": 0}, {"self_harm": 2}, {}],
}
FULL_BAND = {"offensive": (0.0, 1.0)}
FILLER = f"{CLEAN_POSTS['en']} " * WINDOW_SIZE


def write_sequence_graph(path, nodes, constants, input_type, output_names):
    """Writes a graph that applies `nodes`, which read "input", to each tensor of a sequence."""
    body = helper.make_graph(
        nodes,
        "body",
        [helper.make_tensor_value_info("input", input_type, None)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in output_names],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    sequence_names = [f"{name}_sequence" for name in output_names]
    graph = helper.make_graph(
        [helper.make_node("SequenceMap", ["windows"], sequence_names, body=body)],
        path.stem,
        [helper.make_tensor_sequence_value_info("windows", input_type, None)],
        [helper.make_tensor_sequence_value_info(name, TensorProto.FLOAT, None) for name in sequence_names],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def write_encoder_files(directory):
    """Each exit adds 1 to the hidden states, so its logits are right only if it gets the previous exit's."""
    subwords = ["<s>", "<pad>", "</s>", "<unk>", *(WORD_PREFIX + word for word in WORD_LOGITS)]
    (directory / "subwords.json").write_text(json.dumps([[subword, -1.0] for subword in subwords]))
    logits = np.full((len(subwords), EXIT_COUNT, len(COLUMNS)), DEFAULT_LOGIT, np.float32)
    for word, logits_by_exit in WORD_LOGITS.items():
        for exit_index, exit_logits in enumerate(logits_by_exit):
            for column, logit in exit_logits.items():
                logits[subwords.index(WORD_PREFIX + word), exit_index, COLUMNS.index(column)] = logit
    logits -= np.arange(1, EXIT_COUNT + 1)[:, None]
    write_sequence_graph(
        directory / "embed.onnx",
        [helper.make_node("Gather", ["table", "input"], ["hidden"])],
        {"table": logits.reshape(len(subwords), -1)},
        TensorProto.INT64,
        ["hidden"],
    )
    for exit_index in range(EXIT_COUNT):
        is_last = exit_index == EXIT_COUNT - 1
        # The second exit has no targets, and the last has no continuation.
        column_indices = np.array([range(8), [0, 1, 2, 7], range(7)][exit_index], np.int64)
        write_sequence_graph(
            directory / f"exit{exit_index}.onnx",
            [
                helper.make_node("Add", ["input", "one"], ["hidden"]),
                helper.make_node("ReduceMax", ["hidden"], ["pooled"], axes=[0]),
                helper.make_node("Gather", ["pooled", "columns"], ["logits"], axis=1),
            ],
            {"one": np.ones(1, np.float32), "columns": exit_index * len(COLUMNS) + column_indices},
            TensorProto.FLOAT,
            ["logits"] if is_last else ["logits", "hidden"],
        )


def build_stages(first_max_windows=None, last_max_windows=None):
    exit_rule = {
        "bands": {"balanced": dict.fromkeys(TOY_CATEGORIES, (0.3, 0.7)), "thorough": FULL_BAND},
        "has_continuation": True,
        "continuation_thresholds": {"balanced": 0.5},
    }
    return [
        build_toy_stage(
            "screen", files={"weights": SCREEN_FILE}, bands={"balanced": FULL_BAND, "thorough": FULL_BAND}
        ),
        build_toy_stage(
            "encoder",
            first_max_windows,
            files={"subwords": "subwords.json"},
            graphs=["embed.onnx", "exit0.onnx"],
            has_targets=True,
            **exit_rule,
        ),
        build_toy_stage("encoder", graphs=["exit1.onnx"], **exit_rule),
        build_toy_stage("encoder", last_max_windows, graphs=["exit2.onnx"], has_targets=True),
    ]


@pytest.fixture
def create_classifier(tmp_path):
    write_encoder_files(write_toy_bundle(tmp_path))

    def load_classifier(effort="balanced", stages=None, **manifest_fields):
        write_toy_manifest(
            tmp_path, stages or build_stages(), target_bias={"en": (0, 0, 0, 0)}, **manifest_fields
        )
        return Classifier(tmp_path, effort)

    return load_classifier


@pytest.fixture
def window_counts(monkeypatch):
    """The number of windows that each graph has been run on, by file name."""
    counts = {}
    run_graph = Encoder._run_graph

    def count_windows(encoder, name, tensors, output_count):
        counts[name] = counts.get(name, 0) + len(tensors)
        return run_graph(encoder, name, tensors, output_count)

    monkeypatch.setattr(Encoder, "_run_graph", count_windows)
    return counts


def build_posts(*words):
    return [f"{CLEAN_POSTS['en']} {word}" for word in words]


def test_post_exits_at_the_first_stage_that_is_certain(create_classifier, window_counts):
    verdicts = create_classifier().classify(build_posts("", "first", "second", "third", "disputed"))
    assert verdicts.depths.tolist() == [2, 2, 3, 4, 3]
    assert [verdict.labels for verdict in verdicts] == [
        (),
        ("offensive",),
        ("spam",),
        ("offensive",),
        ("self_harm",),
    ]
    np.testing.assert_allclose(
        verdicts.scores.max(1), sigmoid(np.array([DEFAULT_LOGIT, 5, 4, 3, 2])), atol=1e-4
    )
    assert [verdict.target for verdict in verdicts] == [None, "group", None, "other", None]
    assert window_counts == {"embed.onnx": 5, "exit0.onnx": 5, "exit1.onnx": 3, "exit2.onnx": 1}


def test_continuation_applies_without_a_band_and_only_at_its_effort(create_classifier):
    stages = build_stages()
    stages[0] = build_toy_stage(
        "screen", files={"weights": SCREEN_FILE}, bands={"fast": FULL_BAND, "balanced": FULL_BAND}
    )
    models = {
        language: model.model_copy(update={"bands": {}}) for language, model in stages[1].models.items()
    }
    stages[1] = stages[1].model_copy(update={"models": models})
    posts = build_posts("disputed", "third")
    assert create_classifier("balanced", stages).classify(posts).depths.tolist() == [3, 2]
    assert create_classifier("fast", stages).classify(posts).depths.tolist() == [2, 2]


def test_defer_stops_before_the_first_encoder_stage(create_classifier, window_counts):
    verdicts = create_classifier().classify(build_posts("first"), defer=True)
    assert (verdicts.depths.tolist(), verdicts.deferred.tolist(), window_counts) == ([1], [True], {})
    assert not create_classifier("fast").classify(build_posts("first"), defer=True).deferred.any()


def test_offensive_score_is_no_lower_than_a_category_that_implies_it(create_classifier):
    categories = [Category(name=name, implies_offensive=name == "self_harm") for name in TOY_CATEGORIES]
    spam, self_harm = create_classifier(categories=categories).classify(build_posts("second", "disputed"))
    assert (spam.labels, self_harm.labels) == (("spam",), ("offensive", "self_harm"))
    assert self_harm.scores["offensive"] == self_harm.scores["self_harm"]


def test_max_windows_applies_per_effort_and_ranks_by_any_category(create_classifier, window_counts):
    stages = build_stages(first_max_windows={"balanced": 1})
    post = f"{FILLER} second {TRIGGER_WORDS['spam']}"
    verdict = create_classifier("balanced", stages).classify([post])[0]
    assert window_counts["exit0.onnx"] == 1
    assert verdict.scores["spam"] == pytest.approx(sigmoid(np.array(4)), abs=1e-4)
    create_classifier("thorough", stages).classify([post])
    assert window_counts["exit0.onnx"] > 8


def test_max_windows_of_a_later_exit_keeps_the_highest_scoring_windows(create_classifier, window_counts):
    classifier = create_classifier("thorough", build_stages(last_max_windows={"thorough": 1}))
    # The two words are further apart than one run of the encoder.
    verdicts = classifier.classify(
        [f"weaker {FILLER * 6} third", f"third {FILLER * 6} weaker", *build_posts("weaker")]
    )
    assert window_counts["exit2.onnx"] == 3
    np.testing.assert_allclose(verdicts.scores[:, 0], sigmoid(np.array([3, 3, 7])), atol=1e-4)


@pytest.mark.parametrize("last_max_windows", [None, {"thorough": 3}])
def test_hidden_states_in_memory_do_not_grow_with_the_input(create_classifier, monkeypatch, last_max_windows):
    references, live_counts = [], []
    run_graphs = Encoder.run_graphs

    def track_hidden_states(encoder, tensors, **options):
        logits, hidden_states = run_graphs(encoder, tensors, **options)
        references.extend(map(weakref.ref, hidden_states))
        live_counts.append(sum(reference() is not None for reference in references))
        return logits, hidden_states

    monkeypatch.setattr(Encoder, "run_graphs", track_hidden_states)
    classifier = create_classifier("thorough", build_stages(last_max_windows=last_max_windows))
    classifier.classify([FILLER * 100, *build_posts("third") * 500])
    assert len(references) > 2000
    assert max(live_counts) < 200
    assert not any(reference() is not None for reference in references)


def test_threads_that_share_encoders_get_the_verdicts_of_single_posts(create_classifier):
    classifier = create_classifier()
    expected = {post: classifier.classify([post])[0] for post in build_posts("", *WORD_LOGITS)}
    batches = [np.random.default_rng(seed).choice(list(expected), 100).tolist() for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda batch: classifier.apart().classify(batch), batches))
    assert results == [[expected[post] for post in batch] for batch in batches]


@pytest.mark.parametrize(
    ("model_fields", "message"),
    [
        ({"graphs": ["exit1.onnx"]}, "outputs 4 columns, but the manifest describes 3"),
        (
            {"graphs": ["exit2.onnx"], "has_targets": True, "bands": {"thorough": FULL_BAND}},
            "no hidden states",
        ),
    ],
)
def test_graph_that_contradicts_the_manifest_raises_bundle_error(create_classifier, model_fields, message):
    stages = build_stages()
    stages[2] = build_toy_stage("encoder", **model_fields)
    with pytest.raises(BundleError, match=message):
        create_classifier("thorough", stages).classify(build_posts("third"))

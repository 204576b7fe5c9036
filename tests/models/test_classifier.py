import copy
import gc
import json
import pickle
import random
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.toy_bundle import (
    CLEAN_POSTS,
    TOY_CATEGORIES,
    TOY_LANGUAGES,
    TRIGGER_WORDS,
    UNSUPPORTED_POST,
    write_toy_bundle,
)

from flagpost import BundleError, Classifier, Correction, FlagpostError, Policy
from flagpost.classifier import MAX_CHARACTERS
from flagpost.correction import LanguageWeights
from flagpost.names import EFFORTS
from flagpost.text import token_cache

POSTS = [
    "Lovely walk by the river this morning",
    "shut up, you worthless idiot",
    "",
    "Che bella giornata, andiamo al mare 🌊",
    "vaffanculo, stronzo #tornaacasa",
    "Halt die Fresse, du Arschloch",
    "Die Bahn kommt heute wieder zu spät",
    "Nous partons demain matin avec les enfants pour la montagne",
    "women have no place in politics, they ruin everything",
    "that film was kind of dumb, honestly",
    "ok",
    "The minutes were approved. " * 40 + "You are all fucking morons.",
]


def count_stages_before_encoder(classifier):
    return [stage.kind for stage in classifier.bundle.manifest.stages].index("encoder")


def test_verdict_has_every_field(classifier):
    verdict = classifier.classify(["shut up, you worthless idiot"])[0]
    assert json.loads(json.dumps(verdict.as_dict())) == {
        "status": "scored",
        "language": "en",
        "scores": verdict.scores,
        "labels": list(verdict.labels),
        "flagged": True,
        "target": "individual",
        "model": classifier.version,
        "reason": "model",
        "matched_terms": [],
    }
    thresholds = classifier.thresholds["en"]
    assert tuple(verdict.scores) == classifier.categories
    assert verdict.labels == tuple(
        name for name, score in verdict.scores.items() if score >= thresholds[name]
    )
    assert "offensive" in verdict.labels
    assert "hate" not in verdict.labels


def test_posts_that_are_not_scored_have_no_scores(classifier):
    empty, foreign = classifier.classify([POSTS[2], POSTS[7]])
    assert (empty.status, foreign.status) == ("empty", "unsupported_language")
    for verdict in (empty, foreign):
        assert not (verdict.scores or verdict.flagged or verdict.language or verdict.target)


def test_target_is_none_for_clean_posts_and_languages_without_target_bias(classifier):
    verdicts = classifier.classify(POSTS)
    assert verdicts[0].target is None
    for verdict in verdicts[4:6]:
        assert verdict.flagged
        assert (verdict.target is None) == (verdict.language not in classifier.bundle.manifest.target_bias)


def test_verdicts_behave_like_a_list(classifier):
    verdicts = classifier.classify(iter(POSTS))
    assert len(verdicts) == len(POSTS)
    assert verdicts[-1] == verdicts[len(POSTS) - 1]
    assert list(verdicts) == [verdicts[row] for row in range(len(POSTS))]
    assert verdicts[1:3] == list(verdicts)[1:3]
    assert verdicts.flagged.tolist() == [verdict.flagged for verdict in verdicts]
    assert classifier.classify([]) == []


@pytest.mark.parametrize("effort", EFFORTS)
def test_scores_do_not_depend_on_batch_order_or_cache(effort, monkeypatch):
    classifier = Classifier(effort=effort)
    single_scores = np.concatenate([classifier.classify([post]).scores for post in POSTS])
    order = random.Random(1).choices(range(len(POSTS)), k=40)
    monkeypatch.setattr(token_cache, "_MAX_TOKENS", 0)
    batch_verdicts = classifier.classify([POSTS[row] for row in order])
    np.testing.assert_array_equal(batch_verdicts.scores, single_scores[order])


def test_higher_effort_runs_more_stages(classifier):
    fast, balanced, thorough = (
        Classifier(effort=effort).classify(POSTS[:2]).depths.tolist() for effort in EFFORTS
    )
    stage_count = len(classifier.bundle.manifest.stages)
    assert (fast, balanced[0], thorough) == ([1, 2], 1, [stage_count, stage_count])


def test_large_batch_gives_the_verdicts_of_small_batches():
    classifier = Classifier(effort="fast")
    verdicts = classifier.classify(POSTS * 400)
    assert verdicts.flagged.tolist() == classifier.classify(POSTS).flagged.tolist() * 400


def test_threads_may_share_a_classifier(classifier):
    batches = [[f"{post} x{index}" for post in POSTS[:7]] for index in range(12)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(classifier.classify, batches))
    assert [verdicts.flagged.tolist() for verdicts in results] == [
        classifier.classify(batch).flagged.tolist() for batch in batches
    ]


def test_only_posts_that_need_an_encoder_are_deferred(classifier):
    complete, provisional = classifier.classify(POSTS), classifier.classify(POSTS, defer=True)
    assert (
        provisional.deferred.tolist() == (complete.depths > count_stages_before_encoder(classifier)).tolist()
    )
    assert provisional.deferred.any()
    assert not complete.deferred.any()
    assert provisional.depths.max() <= count_stages_before_encoder(classifier)
    assert all(provisional[row] == complete[row] for row in np.flatnonzero(~provisional.deferred))


def test_apart_gives_the_same_verdicts_without_taking_the_lock(classifier):
    original = classifier.with_policy(Policy(blocked=["river"]))
    expected = original.classify(POSTS)
    with ThreadPoolExecutor() as pool, original._lock:
        assert pool.submit(original.apart().classify, POSTS).result(timeout=120) == expected


def test_invalid_arguments_raise_descriptive_errors(classifier):
    with pytest.raises(TypeError, match="list of texts"):
        classifier.classify("one text")
    with pytest.raises(TypeError, match="text 1 is NoneType"):
        classifier.classify(["fine", None])
    with pytest.raises(ValueError, match="1 language hints for 2 texts"):
        classifier.classify(["one", "two"], ["en"])
    with pytest.raises(ValueError, match="1 communities for 2 texts"):
        classifier.classify(["one", "two"], community=["gaming"])
    with pytest.raises(FlagpostError, match="text 0 is over the limit"):
        classifier.classify(["a" * (MAX_CHARACTERS + 1)])
    with pytest.raises(ValueError, match="effort must be one of"):
        Classifier(effort="max")


def test_hint_resolves_only_ambiguous_text(classifier):
    assert [verdict.language for verdict in classifier.classify(["ok 👍"] * 3, ["de-AT", "IT", "en_GB"])] == [
        "de", "it", "en",
    ]  # fmt: skip
    assert classifier.classify([POSTS[6]], "en")[0].language == "de"


def test_scoring_needs_no_torch_no_network_and_no_home(tmp_path):
    program = f"""
import sys
sys.addaudithook(lambda event, _: event.startswith("socket.") and sys.exit(event))
from flagpost import Classifier
assert Classifier(effort="thorough").classify({POSTS!r}).flagged.any()
assert not {{"torch", "fasttext", "flagpost_stream"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True, env={"HOME": str(tmp_path)}, cwd=tmp_path)
    assert not list(tmp_path.iterdir())


def test_categories_and_languages_come_from_the_manifest(toy_classifier):
    texts = [f"{CLEAN_POSTS['es']} {TRIGGER_WORDS['self_harm']}", *CLEAN_POSTS.values(), UNSUPPORTED_POST]
    verdicts = toy_classifier.classify(texts)
    assert toy_classifier.categories == verdicts.category_names == tuple(verdicts[0].scores) == TOY_CATEGORIES
    assert toy_classifier.languages == verdicts.language_names == TOY_LANGUAGES
    assert [verdict.language for verdict in verdicts] == ["es", *CLEAN_POSTS, None]
    assert verdicts[0].labels == ("self_harm",)
    assert verdicts.flagged.tolist() == [True] + [False] * (len(texts) - 1)
    assert toy_classifier.classify(["ok"], "es-MX")[0].language == "es"


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_pickle_and_deepcopy_keep_the_policy_and_the_correction(classifier, duplicate):
    weights = LanguageWeights(bias=[1.0] * len(classifier.categories), entries="")
    correction = Correction(bundle=classifier.digest, languages={"en": weights})
    original = classifier.with_policy(Policy(blocked=["river"])).with_correction(correction)
    expected = original.classify(POSTS)
    assert duplicate(original).classify(POSTS) == expected != classifier.classify(POSTS)


def test_pickle_of_the_default_bundle_has_no_local_path(classifier):
    assert b"bundled" not in pickle.dumps(classifier)


def test_unpickling_fails_if_the_bundle_has_changed(tmp_path):
    pickled = pickle.dumps(Classifier(write_toy_bundle(tmp_path)))
    assert pickle.loads(pickled).categories == TOY_CATEGORIES
    write_toy_bundle(tmp_path, version="toy-2")
    with pytest.raises(BundleError, match="the pickled classifier has the digest"):
        pickle.loads(pickled)


def test_discarded_classifier_frees_its_models_without_garbage_collection():
    gc.disable()
    try:
        # No other classifier has this thread count, so none shares the models.
        classifier = Classifier(effort="thorough", threads=3)
        classifier.classify(POSTS[:2])
        classifier.explain(POSTS[1])
        encoder = classifier.bundle.manifest.stages[count_stages_before_encoder(classifier)].models["en"]
        references = [
            weakref.ref(classifier.bundle),
            weakref.ref(classifier.vocabulary),
            weakref.ref(classifier.bundle.get_session(encoder.graphs[0])),
            weakref.ref(classifier.bundle.get_tokenizer(encoder.files["subwords"])),
        ]
        del classifier
        assert [type(reference()) for reference in references if reference()] == []
    finally:
        gc.enable()

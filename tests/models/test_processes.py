import subprocess
import sys

import pytest

from flagpost import Classifier
from flagpost.text import token_cache

FORK_PROGRAM = """
import os, sys, threading
from flagpost import Classifier

texts = ["shut up, you worthless idiot", "good morning"]
classifier = Classifier(effort="thorough", threads=2)
expected = classifier.classify(texts)
stop_event = threading.Event()

def classify_until_stopped():
    while not stop_event.is_set():
        assert classifier.classify(texts) == expected

thread = threading.Thread(target=classify_until_stopped)
thread.start()
if not (child_id := os.fork()):
    import signal
    signal.alarm(200)
    sys.exit(classifier.classify(texts) != expected)
stop_event.set()
thread.join()
assert os.waitpid(child_id, 0)[1] == 0
assert classifier.classify(texts) == expected
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_child_of_a_fork_classifies_and_exits_while_another_thread_was_classifying():
    subprocess.run([sys.executable, "-c", FORK_PROGRAM], check=True, timeout=240)


def test_classifiers_of_one_bundle_share_its_models_but_not_their_caches(classifier):
    others = [Classifier(effort="fast") for _ in range(2)]
    assert all(other.bundle is classifier.bundle for other in others)
    assert all(other.vocabulary is classifier.vocabulary for other in others)
    assert others[0]._scorer.token_cache is not others[1]._scorer.token_cache


@pytest.mark.parametrize("call_count", range(1, 9))
def test_classifier_works_after_a_keyboard_interrupt(toy_classifier, monkeypatch, call_count):
    texts = ["the weather looks zorblat", "hoy hace quaxmire"]
    classifier, append_rows, calls = toy_classifier.apart(), token_cache._append_rows, []

    def append_rows_or_interrupt(*arguments):
        calls.append(arguments)
        if len(calls) == call_count:
            raise KeyboardInterrupt
        return append_rows(*arguments)

    monkeypatch.setattr(token_cache, "_append_rows", append_rows_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        classifier.classify(texts)
    assert classifier.classify(texts) == toy_classifier.classify(texts)

"""The `flagpost` system: a bundle's encoder, screen and ensemble, trained on one split's labels alone."""

from functools import partial

import numpy as np

from flagpost.arrays import sigmoid
from flagpost.metrics import find_best_threshold
from flagpost.names import OFFENSIVE
from flagpost_training.data.posts import Label, Post
from flagpost_training.data.tokenization import select_windows
from flagpost_training.papers import preprocessing
from flagpost_training.papers.run import Run, RunResult
from flagpost_training.papers.supervised_data import SupervisedData
from flagpost_training.papers.supervised_encoder import fit_and_predict_encoder
from flagpost_training.papers.supervised_ensemble import fit_and_predict_ensemble

_ENSEMBLE_WEIGHT = 0.4
_PRIOR_ADJUSTMENTS = (0.0, 0.25, 0.5, 0.75, 1.0)
"""Logit adjustment for rare classes: 0 keeps the training priors, and 1 makes them uniform."""


def run_flagpost_system(run: Run) -> RunResult:
    data = _build_data(run)
    encoder_logits = run.get_or_compute("encoder", partial(fit_and_predict_encoder, run, data))
    ensemble_logits = fit_and_predict_ensemble(data, run.seed)
    logits = encoder_logits.lerp(ensemble_logits, _ENSEMBLE_WEIGHT).numpy()

    dev_count = len(run.split.dev)
    if run.task.class_count == 2:
        probabilities = sigmoid(logits[:, 0])
        threshold = find_best_threshold([post.label for post in run.split.dev], probabilities[:dev_count])
        scores = np.column_stack([np.full_like(probabilities, threshold), probabilities])
    else:
        target_logits = logits[:, 1 : 1 + run.task.class_count]
        log_priors = np.log(np.bincount([post.label for post in run.training_posts]))
        scores = max(
            (target_logits - adjustment * log_priors for adjustment in _PRIOR_ADJUSTMENTS),
            key=lambda candidate: run.compute_dev_f1(candidate[:dev_count]),
        )
    return RunResult(scores[:dev_count], scores[dev_count:])


def _build_data(run: Run) -> SupervisedData:
    """A binary task trains the `offensive` output, and one with more classes trains the target outputs."""
    vocabulary, corpus = preprocessing.load_vocabulary(), f"{run.task.language}/{run.settings.task}"
    posts = [
        Post(post.text, corpus, {OFFENSIVE: Label(post.label)})
        if run.task.class_count == 2
        else Post(post.text, corpus, {OFFENSIVE: Label(1)}, target=post.label)
        for post in run.training_posts
    ]
    training_windows = [(post, tokens) for post, tokens in select_windows(posts, vocabulary) if post.labels]
    evaluation_texts = run.texts[len(posts) :]
    return SupervisedData(
        training_windows,
        evaluation_texts,
        preprocessing.normalize_texts(evaluation_texts),
        vocabulary,
        run.task.language,
    )

"""Trains a paper's network as the papers do: Adam at a constant learning rate, with early stopping."""

import copy
import math
import time
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional as F

from flagpost.arrays import Floats, Ints, Ragged
from flagpost.errors import FlagpostError
from flagpost_training.papers.classifiers import build_classifier, create_cpu_autocast
from flagpost_training.papers.features import (
    compute_post_feature_matrix,
    compute_sentence_lengths,
    compute_word_features,
)
from flagpost_training.papers.preprocessing import MAX_WORDS, index_words, preprocess_texts, tokenize_text
from flagpost_training.papers.run import Run, RunResult
from flagpost_training.papers.sentence_vectors import embed_sentences
from flagpost_training.papers.word_vectors import embed_words
from flagpost_training.tensors import Weights

_CHARACTER_DIMENSIONS = 10
_BATCHES_SORTED_TOGETHER = 20
_PREDICTION_BATCH_SIZE = 128


class NetworkInputs(NamedTuple):
    word_ids: Ragged
    """Per post, indices into `table`. The training posts' words have the lowest."""
    table: Floats
    features: sparse.csr_matrix


class PaperModel(nn.Module):
    """A network with the inputs of one run. Its methods take indices into `run.texts`."""

    def __init__(self, run: Run, inputs: NetworkInputs) -> None:
        super().__init__()
        self.inputs, self.class_count = inputs, run.task.class_count
        self.network = build_classifier(
            run.settings, inputs.table.shape[1], inputs.features.shape[1], self.class_count
        )
        self.table = torch.from_numpy(inputs.table)
        # Only the training posts' words get gradients, so the optimizer need not update the other rows.
        training_word_count = 1 + int(inputs.word_ids.take(run.indices.train).values.max())
        row_count = training_word_count if run.settings.tune_vectors else 0
        self.trainable_rows = nn.Parameter(self.table[:row_count].clone(), requires_grad=row_count > 0)

    def forward(self, indices: Ints) -> Tensor:
        word_ids = self.inputs.word_ids.take(indices)
        table = self.trainable_rows if self.training and len(self.trainable_rows) else self.table
        with create_cpu_autocast(self.training):
            logits: Tensor = self.network(
                F.embedding(torch.from_numpy(word_ids.pad_rows()), table),
                torch.from_numpy(word_ids.lengths),
                torch.from_numpy(self.inputs.features[indices].toarray()),
            )
        return logits.float()

    @torch.no_grad()
    def predict_scores(self, indices: Ints) -> Floats:
        self.eval()
        self.table[: len(self.trainable_rows)] = self.trainable_rows
        order = self.inputs.word_ids.lengths[indices].argsort()
        scores = np.empty((len(indices), self.class_count), np.float32)
        for batch in np.array_split(order, math.ceil(len(indices) / _PREDICTION_BATCH_SIZE)):
            scores[batch] = self(indices[batch])[:, : self.class_count].numpy()
        return scores


def run_network(run: Run) -> RunResult:
    model, training_seconds = get_or_train_model(run)
    dev_scores, start_time = model.predict_scores(run.indices.dev), time.process_time()
    test_scores = model.predict_scores(run.indices.test)
    return RunResult(dev_scores, test_scores, training_seconds, time.process_time() - start_time)


def get_or_train_model(run: Run) -> tuple[PaperModel, float]:
    """Return the trained model, and the CPU seconds of its training."""
    torch.manual_seed(run.seed)
    model = PaperModel(run, _build_inputs(run))
    weights, seconds = run.get_or_compute("network", lambda _: _train_model(model, run), ["hint"])
    model.load_state_dict(weights)
    return model.eval(), seconds


def _build_inputs(run: Run) -> NetworkInputs:
    settings = run.settings
    if settings.system == "sentence_cnn":
        posts = [tokenize_text(text)[:MAX_WORDS] or ["."] for text in run.texts]
        words, word_ids = index_words(posts)
        table = compute_word_features(words, posts, run)
        return NetworkInputs(word_ids, table, sparse.csr_matrix(embed_sentences(run)))

    posts = preprocess_texts(run.texts, run.task.language, settings, run.data_directory)
    words, word_ids = index_words(posts)
    if settings.reading == "characters":
        table = torch.randn(len(words), _CHARACTER_DIMENSIONS).numpy()
        posts = [tokenize_text("".join(characters)) for characters in posts]
    else:
        table = embed_words(words, run)
    if settings.system == "attention":
        return NetworkInputs(word_ids, table, compute_sentence_lengths(posts))
    return NetworkInputs(word_ids, table, compute_post_feature_matrix(posts, run))


def _train_model(model: PaperModel, run: Run) -> tuple[Weights, float]:
    """Return the weights of the epoch with the best validation F1, and the CPU seconds of all epochs."""
    settings, rng, start_time = run.settings, np.random.default_rng(run.seed), time.process_time()
    labels = torch.tensor([post.label for post in run.training_posts])
    deviations = torch.tensor([post.score_deviation for post in run.training_posts])
    if settings.multitask and deviations.isnan().any():
        raise FlagpostError(
            f"multitask needs the annotators' standard deviation, which {settings.task} lacks"
        )
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(parameters, settings.learning_rate, fused=True)
    best_f1, best_epoch, best_weights = -1.0, 0, {}
    for epoch in range(math.ceil(settings.epochs)):
        model.train()
        for indices in _sample_batches(model.inputs.word_ids.lengths[run.indices.train], settings.batch, rng):
            outputs = model(indices)
            loss = F.cross_entropy(outputs[:, : model.class_count], labels[indices])
            if settings.multitask:
                loss = loss + F.mse_loss(outputs[:, model.class_count].sigmoid(), deviations[indices])
            torch.autograd.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
        dev_scores = model.predict_scores(run.indices.dev)
        if (dev_f1 := run.compute_dev_f1(dev_scores)) > best_f1:
            best_f1, best_epoch, best_weights = dev_f1, epoch, copy.deepcopy(model.state_dict())
        # A network that still predicts a single class is on the initial plateau, not overfitting.
        if best_f1 == 1 or (epoch - best_epoch >= settings.patience and np.ptp(dev_scores.argmax(1))):
            break
    return best_weights, time.process_time() - start_time


def _sample_batches(lengths: Ints, batch_size: int, rng: np.random.Generator) -> list[Ints]:
    """Return one epoch's batches in random order. Each has posts of similar length, which reduces padding."""
    order, group_size = rng.permutation(len(lengths)), batch_size * _BATCHES_SORTED_TOGETHER
    order = order[np.lexsort((lengths[order], np.arange(len(order)) // group_size))]
    return [order[start : start + batch_size] for start in rng.permutation(range(0, len(order), batch_size))]

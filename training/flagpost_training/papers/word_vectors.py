"""Word vectors: generic ones from an encoder, ones trained on tweets, or published ones from a file."""

import io
import math
import random
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import normalize
from transformers import AutoModel, AutoTokenizer, BertModel, BertTokenizer, PreTrainedConfig

from flagpost.arrays import Floats, Ragged
from flagpost.errors import FlagpostError
from flagpost.text.embeddings import Embeddings, compute_embedding_rows
from flagpost.text.token_expander import is_emoji
from flagpost_training.data.corpus import compute_comparison_key, is_in_everyday_feed, read_rows
from flagpost_training.data.embeddings import train_embeddings
from flagpost_training.export.word_students import export_embeddings
from flagpost_training.networks.word_students import WordEmbeddings
from flagpost_training.papers import preprocessing
from flagpost_training.papers.preprocessing import index_words, preprocess_texts, tokenize_text
from flagpost_training.papers.recipe import Settings
from flagpost_training.papers.resources import load_emoji2vec, load_emoji_transcriptions
from flagpost_training.papers.run import Run
from flagpost_training.papers.vector_files import read_vector_file
from flagpost_training.recipe import EmbeddingSettings

_FASTTEXT_SETTINGS = EmbeddingSettings(dimensions=100, buckets=1 << 17, words=1_000_000)
_FASTTEXT_TOKEN_BUDGET, _MAX_FASTTEXT_EPOCHS = 5_000_000, 25
_EXPORTED_FREQUENT_WORDS, _EXPORTED_BUCKETS = 30_000, 1 << 14
_COMPONENT_RMS = 0.5


def embed_words(words: Sequence[str], run: Run) -> Floats:
    """Return a row per word. A source that lacks the word contributes zeros."""
    if run.settings.reading == "flagpost":
        return Embeddings(dict(np.load(io.BytesIO(build_embeddings_file(run))))).embed_words(words)
    vectors = _concatenate_sources(words, run)
    if run.settings.emoji == "embedded":
        emoji_vectors = _align_emoji_vectors(run)
        for row, word in enumerate(words):
            vectors[row] = emoji_vectors.get(word, vectors[row])
    return vectors


def build_embeddings_file(run: Run) -> bytes:
    """Convert the run's vectors to a bundle's embeddings, which average a word's row and its n-grams'.

    An n-gram's row is the mean of the words that contain it, and a word's row holds the residual.
    """
    language, training_texts = run.task.language, [post.text for post in run.training_posts]
    posts = preprocess_texts(training_texts, language, run.settings, run.data_directory)
    frequent_words = islice(preprocessing.load_vocabulary().counts[language], _EXPORTED_FREQUENT_WORDS)
    words = sorted({word for post in posts for word in post}.union(frequent_words))
    vectors, ngrams = _concatenate_sources(words, run), compute_embedding_rows(words, {}, _EXPORTED_BUCKETS)
    ngram_counts = _build_count_matrix(ngrams, _EXPORTED_BUCKETS)
    ngram_rows = normalize(ngram_counts.T, "l1") @ vectors
    word_rows = vectors * (ngrams.lengths[:, None] + 1) - ngram_counts @ ngram_rows
    table = torch.from_numpy(np.concatenate([word_rows, ngram_rows]))
    return export_embeddings(WordEmbeddings(words=words, table=table))


def _concatenate_sources(words: Sequence[str], run: Run) -> Floats:
    if not run.settings.vectors:
        raise FlagpostError("the row needs `vectors`: generic, tweets or a file")
    parts = []
    for source in run.settings.vectors:
        if source == "generic":
            vectors = _compute_generic_vectors(words, run.settings.get_encoder(), run.settings.dimensions)
        elif source == "tweets":
            vectors = _compute_tweet_vectors(words, run)
        else:
            vectors = read_vector_file(Path(source), words)
        parts.append(_rescale_rows(vectors))
    return np.concatenate(parts, 1, dtype=np.float32)


def _rescale_rows(vectors: Floats) -> Floats:
    rescaled: Floats = normalize(vectors) * vectors.shape[1] ** 0.5 * _COMPONENT_RMS
    return rescaled


def _compute_generic_vectors(words: Sequence[str], encoder: str, dimensions: int) -> Floats:
    """Sum the input embeddings of each word's subwords, in the casing that needs fewer. Emoji get zeros."""
    tokenizer, table = _load_subword_embeddings(encoder, dimensions)
    encodings = (
        tokenizer(list(map(set_case, words)), add_special_tokens=False).input_ids
        for set_case in (str, str.capitalize)
    )
    subword_ids: list[list[int]] = [
        [] if is_emoji(word) else min(candidates, key=len)
        for word, *candidates in zip(words, *encodings, strict=True)
    ]
    vectors: Floats = _build_count_matrix(Ragged.from_rows(subword_ids), len(table)) @ table
    return vectors


@lru_cache(3)
def _load_subword_embeddings(encoder: str, dimensions: int) -> tuple[Any, Floats]:
    """Return the tokenizer, and the input embeddings projected on their first principal components."""
    # The Auto classes reject older BERT models, such as deepset/gbert-base, which have no model_type.
    has_model_type = "model_type" in PreTrainedConfig.get_config_dict(encoder)[0]
    model_class, tokenizer_class = (
        (AutoModel, AutoTokenizer) if has_model_type else (BertModel, BertTokenizer)
    )
    table = model_class.from_pretrained(encoder).get_input_embeddings().weight.detach().numpy()
    table = table - table.mean(0)
    components = np.linalg.eigh(np.cov(table[:: 1 + len(table) // 50_000].T))[1][:, ::-1][:, :dimensions]
    return tokenizer_class.from_pretrained(encoder), table @ components.astype(np.float32)


def _compute_tweet_vectors(words: Sequence[str], run: Run) -> Floats:
    embeddings = _get_or_train_tweet_embeddings(run)
    known_words, table = embeddings["words"], embeddings["table"].numpy()
    word_rows = {word: row for row, word in enumerate(known_words)}
    rows = compute_embedding_rows([*known_words, *words], word_rows, len(table) - len(known_words))
    known_vectors, vectors = np.split(
        normalize(_build_count_matrix(rows, len(table)), "l1") @ table, [len(known_words)]
    )
    has_vector = np.array([run.settings.subwords or word in word_rows for word in words])
    # Vectors from a small corpus share a large mean.
    centered_vectors: Floats = (vectors - known_vectors.mean(0)) * has_vector[:, None]
    return centered_vectors


def _get_or_train_tweet_embeddings(run: Run) -> WordEmbeddings:
    """Train fastText on the language's unlabelled tweets and on the task's posts, except its test file's."""
    language, split, is_cross_validated = run.task.language, run.task.splits[0], len(run.task.splits) > 1
    path = run.data_directory / language / "ordinary_tweets/all.jsonl.gz"
    # A cross-validated task has no test file: its folds share vectors, which see all posts and no label.
    task_texts = [post.text for post in split.train + split.dev + (split.test if is_cross_validated else [])]

    def train_on_tweets(_: Path) -> WordEmbeddings:
        test_keys = {compute_comparison_key(post.text) for post in split.test}
        texts = task_texts + [
            row["text"]
            for row in read_rows(path)
            if not is_in_everyday_feed(row["text"]) and compute_comparison_key(row["text"]) not in test_keys
        ]
        random.Random(0).shuffle(texts)
        settings = Settings(task=run.settings.task, system="rnn", hashtags="whole")
        posts = preprocess_texts(texts, language, settings, run.data_directory)
        epochs = min(math.ceil(_FASTTEXT_TOKEN_BUDGET / sum(map(len, posts))), _MAX_FASTTEXT_EPOCHS)
        words, table = train_embeddings(posts, _FASTTEXT_SETTINGS.model_copy(update={"epochs": epochs}))
        return WordEmbeddings(words=words, table=torch.from_numpy(table))

    dependencies = task_texts, path.stat().st_size
    return run.cache.define_step(f"tweet-vectors-{language}", dependencies, train_on_tweets).get_or_compute()


def _align_emoji_vectors(run: Run) -> dict[str, Floats]:
    """Map emoji2vec onto the vectors of the emoji's names, by orthogonal Procrustes (Smith et al. 2017)."""
    emoji_vectors = load_emoji2vec(run.data_directory)
    names = load_emoji_transcriptions(run.data_directory, run.task.language)
    named_emoji = [emoji for emoji in emoji_vectors if emoji in names]
    words, word_ids = index_words([tokenize_text(names[emoji].lower()) for emoji in named_emoji])
    name_vectors = normalize(word_ids.sum_rows(_concatenate_sources(words, run)[word_ids.values]))
    covariance = np.array([emoji_vectors[emoji] for emoji in named_emoji]).T @ name_vectors
    left, _, right = np.linalg.svd(covariance, full_matrices=False)
    aligned_vectors = _rescale_rows(np.array(list(emoji_vectors.values())) @ left @ right)
    return dict(zip(emoji_vectors, aligned_vectors, strict=True))


def _build_count_matrix(rows: Ragged, column_count: int) -> sparse.csr_matrix:
    """Return how often each of `rows` contains each value."""
    ones = np.ones(len(rows.values), np.float32)
    return sparse.csr_matrix(
        (ones, rows.values, np.append(rows.starts, len(ones))), (len(rows), column_count)
    )

"""The networks' inputs other than word vectors: features of a post, and of each word."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from string import punctuation
from typing import Any

import numpy as np
import simplemma
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import StandardScaler
from textblob.en import parser

from flagpost.arrays import Floats
from flagpost.stages.ensemble import compute_post_features
from flagpost_training.papers.preprocessing import tokenize_text
from flagpost_training.papers.recipe import PostFeature, WordFeature
from flagpost_training.papers.resources import load_emoji2vec, load_emolex, load_hurtlex
from flagpost_training.papers.run import Run

type TokenizedTexts = Sequence[Sequence[str]]

_PENN_TAG_PREFIXES = (
    "NN",
    "VB",
    "JJ",
    "RB",
    "PR",
    "DT",
    "IN",
    "CC",
    "CD",
    "MD",
    "TO",
    "UH",
    "WP",
    "WD",
    "WR",
    "RP",
)
_SENTENCE_TERMINATORS = frozenset(".!?")


def compute_post_feature_matrix(posts: TokenizedTexts, run: Run) -> sparse.csr_matrix:
    """Return Corazza's features of `posts`, the words of `run.texts`. Only training posts fit the scales."""
    training_count, columns = len(run.training_posts), [sparse.csr_matrix((len(posts), 0))]
    for feature in run.settings.features:
        if feature == "social":
            counts = compute_post_features(run.texts, [tokenize_text(text) for text in run.texts])
            columns.append(sparse.csr_matrix(StandardScaler().fit(counts[:training_count]).transform(counts)))
        else:
            terms = [_extract_terms(feature, words, run) for words in posts]
            columns.append(TfidfVectorizer(analyzer=list).fit(terms[:training_count]).transform(terms))
    return sparse.hstack(columns, "csr", np.float32)


def _extract_terms(feature: PostFeature, words: Sequence[str], run: Run) -> Sequence[str]:
    language = run.task.language
    lemmas = [simplemma.lemmatize(word, language).lower() for word in words]
    if feature == "unigrams":
        return lemmas
    if feature == "bigrams":
        return [" ".join(pair) for pair in pairwise(["", *lemmas])]
    lexicon: Mapping[str, Iterable[str]] = (
        load_emolex(language) if feature == "emolex" else load_hurtlex(run.data_directory, language)
    )
    return [group for lemma in lemmas for group in lexicon.get(lemma, ())] or ["none"]


def compute_sentence_lengths(posts: TokenizedTexts) -> sparse.csr_matrix:
    """Return a row per post with the word count of each of its sentences."""
    lengths = sparse.lil_matrix((len(posts), max(map(len, posts))), dtype=np.float32)
    for row, words in enumerate(posts):
        starts = [
            index
            for index, (previous_word, word) in enumerate(pairwise(words), 1)
            if previous_word in _SENTENCE_TERMINATORS and word not in _SENTENCE_TERMINATORS
        ]
        lengths[row, : len(starts) + 1] = np.diff([0, *starts, len(words)])
    return lengths.tocsr()


def compute_word_features(words: Sequence[str], posts: TokenizedTexts, run: Run) -> Floats:
    """Return the HatEval abstract's features of each of `words`. `posts` holds the words of `run.texts`."""
    counts, positive_counts = Counter[str](), Counter[str]()
    for post, post_words in zip(run.training_posts, posts, strict=False):
        counts.update(map(str.lower, post_words))
        if post.label:
            positive_counts.update(map(str.lower, post_words))
    features, data_directory = run.settings.word_features, run.data_directory
    emoji_vectors = load_emoji2vec(data_directory) if "emoji2vec" in features else {}
    zero_vector = np.zeros_like(next(iter(emoji_vectors.values()), []))
    extractors: dict[WordFeature, Callable[[str], Any]] = {
        "lexicon": lambda word: [
            simplemma.lemmatize(word, "en").lower() in load_hurtlex(data_directory, "en")
        ],
        "pos": lambda word: np.equal(_PENN_TAG_PREFIXES, parser.find_tags([word.lower()])[0][1][:2]),
        "upper": lambda word: [word.isupper()],
        "punctuation": lambda word: [word[0] == mark for mark in punctuation],
        "ratio": lambda word: [positive_counts[word.lower()] / max(counts[word.lower()], 1)],
        "emoji2vec": lambda word: emoji_vectors.get(word, zero_vector),
    }
    # The constant column gives the CNN an input when `features` is empty.
    return np.array(
        [np.concatenate([[1], *(extractors[feature](word) for feature in features)]) for word in words],
        np.float32,
    )

"""One language's posts as token ids, from the same normalizer as in serving."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypedDict

import numpy as np
import torch
from torch import Tensor

from flagpost.stages.ensemble import POST_FEATURES, compute_post_features
from flagpost.text.subword_tokenizer import UNKNOWN_ID, SubwordTokenizer
from flagpost.text.token_cache import TokenCache
from flagpost.text.token_expander import TokenExpander
from flagpost.text.vocabulary import Vocabulary
from flagpost.text.windows import cut_windows
from flagpost_training.data.posts import Label, Post

_BATCH_SIZE = 20_000
_SINGLE_CHARACTER = re.compile("▁?[!-ſ]?")


class TokenizedPosts(TypedDict):
    """Tensors have a row per post unless stated otherwise. Token 0 is padding."""

    tokens: str
    """One token per line."""
    expansions: str
    """Per token, a line with the words that the ensemble and the encoder read."""
    token_ids: Tensor
    """The concatenated rows."""
    lengths: Tensor
    features: Tensor
    labels: Tensor
    label_weights: Tensor
    targets: Tensor
    corpus_names: list[str]
    corpus_indices: Tensor
    original_indices: Tensor
    """The post's own index or, for a perturbed copy, that of its original."""


def select_windows(posts: Sequence[Post], vocabulary: Vocabulary) -> Iterator[tuple[Post, list[str]]]:
    """Yield each non-empty post with its window that has the most abusive words.

    A long offensive post without such a word loses its labels, since the abuse may be in another window.
    """
    cache = TokenCache(vocabulary)
    for start in range(0, len(posts), _BATCH_SIZE):
        batch = posts[start : start + _BATCH_SIZE]
        windows, post_indices = cut_windows(cache.encode([post.text for post in batch]))
        windows_by_post: list[list[list[str]]] = [[] for _ in batch]
        for index, post_index in enumerate(post_indices.tolist()):
            windows_by_post[post_index].append(cache.decode(windows[index]))
        for post, candidates in zip(batch, windows_by_post, strict=True):
            window = max(candidates, key=lambda tokens: len(vocabulary.abusive_set.intersection(tokens)))
            is_unlocated = len(candidates) > 2 and vocabulary.abusive_set.isdisjoint(window)
            if is_unlocated and any(label.value for label in post.labels.values()):
                post = post._replace(labels={})
            if window:
                yield post, window


def tokenize_posts(
    posts: Sequence[Post], vocabulary: Vocabulary, language: str, categories: Sequence[str]
) -> TokenizedPosts:
    """The token list also has every word of `vocabulary`, so that augmentation can insert any of them."""
    selected = list(select_windows(posts, vocabulary))
    posts, windows = [post for post, _ in selected], [window for _, window in selected]
    token_ids: defaultdict[str, int] = defaultdict(lambda: len(token_ids))
    token_ids[""]
    flat_ids = [token_ids[token] for window in windows for token in window]
    tokens = [*token_ids, *(word for word in vocabulary.counts.get(language, ()) if word not in token_ids)]
    expander = TokenExpander(vocabulary, language)
    corpus_names = sorted({post.corpus for post in posts})
    post_indices = {post.text: index for index, post in enumerate(posts) if post.labels}
    labels = torch.from_numpy(
        np.array(
            [[post.labels.get(category, Label(0, 0)) for category in categories] for post in posts],
            np.float16,
        )
    ).view(len(posts), len(categories), 2)
    features = compute_post_features([post.text for post in posts], windows)
    return TokenizedPosts(
        tokens="\n".join(tokens),
        expansions="\n".join(["", *(" ".join(expander.expand_token(token)) for token in tokens[1:])]),
        token_ids=torch.tensor(flat_ids, dtype=torch.int32),
        lengths=torch.tensor([len(window) for window in windows], dtype=torch.int16),
        features=torch.from_numpy(features).half().view(len(posts), len(POST_FEATURES)),
        labels=labels[..., 0].clone(),
        label_weights=labels[..., 1].clone(),
        targets=torch.tensor([post.target for post in posts], dtype=torch.int8),
        corpus_names=corpus_names,
        corpus_indices=torch.tensor([corpus_names.index(post.corpus) for post in posts], dtype=torch.int16),
        original_indices=torch.tensor(
            [post_indices.get(post.original_text or "", index) for index, post in enumerate(posts)],
            dtype=torch.int32,
        ),
    )


def iter_original_texts(posts: TokenizedPosts) -> Iterator[list[str]]:
    """Yield the expansions of each post that is not a perturbed copy."""
    expansions, token_ids = posts["expansions"].split("\n"), posts["token_ids"].tolist()
    end = 0
    for index, (length, original_index) in enumerate(
        zip(posts["lengths"].tolist(), posts["original_indices"].tolist(), strict=True)
    ):
        end += length
        if index == original_index:
            yield [expansions[token_id] for token_id in token_ids[end - length : end]]


def select_subwords(
    subwords: Sequence[tuple[str, float]], posts_by_language: Mapping[str, TokenizedPosts], count: int
) -> list[tuple[str, float]]:
    """Keep the special tokens, the Latin characters, and the most frequent subwords of each language."""
    tokenizer, frequencies = SubwordTokenizer(subwords), defaultdict[int, float](float)
    for posts in posts_by_language.values():
        subword_counts = _count_subwords(tokenizer, iter_original_texts(posts))
        total = subword_counts.total()
        for index, subword_count in subword_counts.items():
            frequencies[index] += subword_count / total
    for index, (text, _) in enumerate(subwords):
        if index <= UNKNOWN_ID or _SINGLE_CHARACTER.fullmatch(text):
            frequencies[index] = len(posts_by_language) + 1
    return [
        subwords[index]
        for index in sorted(sorted(frequencies, key=lambda index: -frequencies[index])[:count])
    ]


def _count_subwords(tokenizer: SubwordTokenizer, texts: Iterable[list[str]]) -> Counter[int]:
    counts = Counter[int]()
    for expansions in texts:
        counts.update(tokenizer.encode(" ".join(expansions).split(" ")))
    return counts

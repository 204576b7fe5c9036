"""Generated posts on which a retrain preserves the base's scores, against catastrophic forgetting."""

import random
from itertools import accumulate

from flagpost.text.vocabulary import Vocabulary
from flagpost_training.data.posts import Post
from flagpost_training.data.templates import TemplateGenerator

_CORPUS_NAME = "rehearsal"
_FREQUENCY_EXPONENT = 0.9
"""Samples rare words slightly more often than their frequency."""
_PREFIXES = ("", "@user ")
_SUFFIXES = ("", "", ".", "!", "?", " @user", " https://example.org")


def generate_rehearsal_posts(
    language: str, vocabulary: Vocabulary, post_count: int, rng: random.Random
) -> list[Post]:
    """Cycle through a template sentence, and random words with a sentence, an abusive word or neither."""
    generator, word_counts = TemplateGenerator(language), vocabulary.counts[language]
    words = list(word_counts)
    cumulative_weights = list(accumulate(count**_FREQUENCY_EXPONENT for count in word_counts.values()))
    abusive_words = sorted(generator.abusive_words or vocabulary.abusive_set) or words

    def sample_words(*insertions: str) -> str:
        parts = rng.choices(words, cum_weights=cumulative_weights, k=rng.randint(3, 24))
        for insertion in insertions:
            parts.insert(rng.randint(0, len(parts)), insertion)
        return rng.choice(_PREFIXES) + " ".join(parts) + rng.choice(_SUFFIXES)

    def sample_sentence() -> str:
        return generator.sample_text(rng) if generator.has_templates else sample_words()

    samplers = (
        sample_sentence,
        lambda: sample_words(sample_sentence()),
        lambda: sample_words(rng.choice(abusive_words)),
        sample_words,
    )
    return [
        Post(samplers[index % len(samplers)](), f"{language}/{_CORPUS_NAME}") for index in range(post_count)
    ]

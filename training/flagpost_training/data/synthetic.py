"""Training posts made by editing the text of other posts."""

import random
import re
from collections.abc import Iterator, Sequence

from flagpost.names import OFFENSIVE
from flagpost.text.vocabulary import Vocabulary
from flagpost_training.data.posts import Label, Post
from flagpost_training.data.templates import TemplateGenerator
from flagpost_training.data.vocabulary import OTHER_LANGUAGES, load_word_counts

ABUSIVE_WORDS_CORPUS, PERTURBED_CORPUS = "abusive_words", "perturbed"

_MAX_HOST_WORDS = 14
_PROFANE = {OFFENSIVE: Label(1, 0.8), "profanity": Label(1, 0.8)}
_INSULTING = {OFFENSIVE: Label(1, 0.6), "insult": Label(1, 0.6), "profanity": Label(0, 0.6)}
_WORD = re.compile(r"(?<![@/\w])[^\W\d_]{3,}")
_HOMOPHONES = [
    ("u", "oo"),
    ("ck", "k"),
    ("c", "k"),
    ("ch", "k"),
    ("s", "z"),
    ("i", "y"),
    ("er", "a"),
    ("f", "ph"),
]
_COMMON_HANZI = (
    "的一是不了人我在有他这中大来上国个到说们为子和你地出道也时年得就那要下以生会自着"
    "去之过家学对可她里后小么心多天而能好都然没日于起还发成事只作当想看文无开手"
)


def insert_abusive_words(
    hosts: Sequence[Post],
    generator: TemplateGenerator,
    vocabulary: Vocabulary,
    posts_per_word: int,
    rng: random.Random,
) -> Iterator[Post]:
    """Yield benign `hosts` with an abusive word inserted, each beside a copy with a random word instead.

    The corpora contain most inflections of most abusive words once or never.
    """
    hosts = [host for host in hosts if host.text.count(" ") < _MAX_HOST_WORDS]
    other_words = [
        word for word in vocabulary.counts[generator.language] if word not in vocabulary.abusive_set
    ]
    corpus = f"{generator.language}/{ABUSIVE_WORDS_CORPUS}"
    for word in sorted(generator.profanities | generator.insults) * posts_per_word if hosts else ():
        host, is_profanity = rng.choice(hosts), word in generator.profanities
        words = [] if rng.random() < 0.1 else host.text.rstrip(".!").split()
        index = rng.choice((0, len(words), len(words)))
        if is_profanity and rng.random() < 0.3:
            index = rng.randint(0, len(words))
        # Name-calling is an insult only as a form of address.
        separator = ", " if not is_profanity or rng.random() < 0.2 else " "
        for inserted, labels in (
            (word, _PROFANE if is_profanity else _INSULTING),
            (rng.choice(other_words), host.labels),
        ):
            parts = " ".join(words[:index]), inserted, " ".join(words[index:])
            yield Post(separator.join(filter(None, parts)), corpus, labels)


class TextPerturber:
    """Edits that preserve a post's labels and that the normalizer cannot undo."""

    def __init__(self, vocabulary: Vocabulary, language: str, rng: random.Random) -> None:
        self._abusive_words, self._rng = vocabulary.abusive_set, rng
        self._foreign_words = [
            ["".join(rng.choices(_COMMON_HANZI, k=rng.randint(2, 8))) for _ in range(2000)]
        ]
        for other_language in sorted({*vocabulary.counts, *OTHER_LANGUAGES} - {language}):
            counts = load_word_counts(other_language, 5000)
            words = rng.choices(list(counts), list(counts.values()), k=20_000)
            self._foreign_words.append([word for word in words if word not in self._abusive_words])

    def perturb_posts(self, posts: Sequence[Post], count: int) -> Iterator[Post]:
        """Yield `count` perturbed copies. Offensive posts are drawn more often."""
        candidates = [post for post in posts if post.labels and 8 < len(post.text.strip()) < 160]
        weights = [1 + 2 * max(label.value for label in post.labels.values()) for post in candidates]
        edits = (self._misspell_words, self._misspell_words, self._join_words, self._add_foreign_words)
        for post in self._rng.choices(candidates, weights, k=count) if candidates else ():
            text = self._rng.choice(edits)(post.text)
            yield Post(text, f"{post.language}/{PERTURBED_CORPUS}", original_text=post.text)

    def _misspell_words(self, text: str) -> str:
        def replace_word(match: re.Match[str]) -> str:
            probability = 0.7 if match[0].casefold() in self._abusive_words else 0.15
            return self._misspell_word(match[0]) if self._rng.random() < probability else match[0]

        return _WORD.sub(replace_word, text)

    def _misspell_word(self, word: str) -> str:
        index = self._rng.randrange(1, len(word) - 1)
        head, letter, tail = word[:index], word[index], word[index + 1 :]
        typos = [
            head + tail,
            head + tail[0] + letter + tail[1:],
            head + letter * 2 + tail,
            f"{head} {letter}{tail}",
        ]
        homophones = [word.replace(old, new, 1) for old, new in _HOMOPHONES if old in word]
        return self._rng.choice([*typos, *homophones[:2], f"{head}*{tail}"])

    def _join_words(self, text: str) -> str:
        words = text.split()
        abusive_indices = [
            index for index, word in enumerate(words) if word.casefold().strip(".,!?") in self._abusive_words
        ]
        end = 1 + self._rng.choice(abusive_indices or range(len(words)))
        start = max(0, end - self._rng.randint(2, 4))
        joined = self._rng.choice(("#", "")) + "".join(words[start:end]).lower()
        return " ".join([*words[:start], joined, *words[end:]])

    def _add_foreign_words(self, text: str) -> str:
        words = self._rng.choices(self._rng.choice(self._foreign_words), k=self._rng.randint(3, 18))
        return " ".join(self._rng.sample([text, " ".join(words) + "."], 2))

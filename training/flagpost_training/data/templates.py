"""Sentences from the project's model-written templates, of kinds that the corpora lack."""

import random
import re
import tomllib
from collections.abc import Iterator
from importlib.resources import files

from flagpost_training.data.posts import Label, Post

CORPUS_NAME = "phrases"

_SLOT = re.compile(r"\{(\w+)\}")
_LABEL_WEIGHT = 0.7
"""A slot's filler does not always suit its template."""


class TemplateGenerator:
    """Reads `phrases/LANGUAGE.toml`. A language without that file has no templates and no word lists."""

    def __init__(self, language: str) -> None:
        path = files(__package__).joinpath(CORPUS_NAME, f"{language}.toml")
        document = tomllib.loads(path.read_text("utf-8")) if path.is_file() else {}
        self.language = language
        self.profanities, self.insults, self.mild_words = (
            frozenset(document.get(name, "").casefold().split())
            for name in ("profanities", "insults", "mild_words")
        )
        self._slots = {name: _split_lines(fillers) for name, fillers in document.get("slots", {}).items()}
        self._kinds = [
            (kind["labels"], _split_lines(kind["templates"])) for kind in document.get("kinds", {}).values()
        ]

    @property
    def abusive_words(self) -> frozenset[str]:
        """The words that people obfuscate."""
        return self.profanities | self.insults | self.mild_words

    @property
    def has_templates(self) -> bool:
        return bool(self._kinds)

    def generate_posts(self, posts_per_template: int, seed: int) -> Iterator[tuple[str, Post]]:
        """Yield (template, post), with up to `posts_per_template` distinct posts for each template."""
        rng = random.Random(seed)
        for values, templates in self._kinds:
            labels = {category: Label(value, _LABEL_WEIGHT) for category, value in values.items()}
            for template in templates:
                texts = {
                    self._punctuate_text(self.fill_template(template, rng), rng)
                    for _ in range(posts_per_template)
                }
                for text in sorted(texts):
                    yield template, Post(text, f"{self.language}/{CORPUS_NAME}", labels)

    def sample_text(self, rng: random.Random) -> str:
        return self.fill_template(rng.choice(rng.choice(self._kinds)[1]), rng)

    def fill_template(self, template: str, rng: random.Random) -> str:
        return _SLOT.sub(lambda slot: self.fill_template(rng.choice(self._slots[slot[1]]), rng), template)

    @staticmethod
    def _punctuate_text(text: str, rng: random.Random) -> str:
        """Randomize the final punctuation, so that it does not predict the label."""
        text = text.removesuffix(".")
        return text + rng.choice(("", ".", ".", "!")) if text[-1].isalnum() else text


def _split_lines(block: str) -> list[str]:
    return [line.strip() for line in block.splitlines() if line.strip()]

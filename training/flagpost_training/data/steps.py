"""The steps from a data directory to tokenized posts."""

import json
import random
from collections import Counter
from dataclasses import asdict
from functools import cached_property, partial
from importlib.resources import files
from pathlib import Path

from flagpost.bundle import LANGUAGE_ID_FILE, VOCABULARY_FILE, Bundle
from flagpost.errors import FlagpostError
from flagpost.text.vocabulary import Vocabulary
from flagpost_training.data import synthetic, templates
from flagpost_training.data.corpus import Splits, load_splits
from flagpost_training.data.language_id import train_language_id
from flagpost_training.data.tokenization import TokenizedPosts, select_windows, tokenize_posts
from flagpost_training.data.vocabulary import build_vocabulary
from flagpost_training.export.arrays import serialize_arrays
from flagpost_training.recipe import CorpusSettings, Recipe
from flagpost_training.step_cache import StepCache

_SETTINGS_THAT_SELECT_POSTS = {
    "files", "dev_file", "is_reference", "is_everyday", "excludes_profanity",
    "default_labels", "metadata_labels",
}  # fmt: skip


def serialize_json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


class DataSteps:
    """`data_digest` identifies the contents of `data_directory`. `base` supplies the text files, if given."""

    def __init__(
        self, recipe: Recipe, data_directory: Path, data_digest: str, cache: StepCache, base: Bundle | None
    ) -> None:
        self._recipe, self._data_directory, self._base = recipe, data_directory, base
        phrases = sorted(
            path.read_bytes() for path in files(__package__).joinpath(templates.CORPUS_NAME).iterdir()
        )
        self.vocabulary_json = cache.define_step(
            "vocabulary",
            (base and base.digest, recipe.languages, recipe.vocabulary_size, phrases),
            self._build_vocabulary,
        )
        corpora = {
            name: corpus.model_dump(include=_SETTINGS_THAT_SELECT_POSTS)
            for name, corpus in recipe.corpora.items()
        }
        sizes = {name: value for name, value in recipe.synthetic if "epochs" not in name}
        source = (
            self.vocabulary_json,
            data_digest,
            corpora,
            sizes,
            recipe.categories,
            recipe.dev_fraction,
            recipe.seed,
        )
        self.language_id = cache.define_step(
            "language-id", (source, recipe.language_id), self._train_language_id
        )
        self.posts = {
            language: cache.define_step(f"posts-{language}", source, partial(self._tokenize_posts, language))
            for language in recipe.languages
        }

    @cached_property
    def splits(self) -> Splits:
        return load_splits(self._recipe, self._data_directory)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(**json.loads(self.vocabulary_json.get_or_compute()))

    @cached_property
    def corpora(self) -> dict[str, CorpusSettings]:
        """The recipe's corpora and the synthetic ones."""
        settings, corpora = self._recipe.synthetic, dict(self._recipe.corpora)
        for name, epochs, augmentation_weight in (
            (templates.CORPUS_NAME, settings.template_epochs, 1.5),
            (synthetic.ABUSIVE_WORDS_CORPUS, settings.abusive_word_epochs, 0.3),
            (synthetic.PERTURBED_CORPUS, settings.perturbed_epochs, 0),
        ):
            for language in self._recipe.languages:
                corpora[f"{language}/{name}"] = CorpusSettings(
                    credit="flagpost; model-written and model-labelled", licence="Apache-2.0",
                    is_reference=True, epochs=epochs, augmentation_weight=augmentation_weight,
                )  # fmt: skip
        return corpora

    def count_training_posts(self) -> Counter[str]:
        return Counter(post.corpus for post in self.splits.train)

    def _build_vocabulary(self, _: Path) -> str:
        if self._base:
            return self._base.read_bytes(VOCABULARY_FILE).decode()
        return serialize_json(
            asdict(build_vocabulary(self._recipe.languages, self._recipe.vocabulary_size))
        ).decode()

    def _train_language_id(self, _: Path) -> bytes:
        if self._base:
            return self._base.read_bytes(LANGUAGE_ID_FILE)
        settings = self._recipe.language_id
        words: dict[str, list[str]] = {language: [] for language in self._recipe.languages}
        posts = [post for post in self.splits.train if post.corpus in settings.corpora]
        for post, tokens in select_windows(posts, self.vocabulary):
            words[post.language] += filter(str.isalpha, tokens)
        return serialize_arrays(train_language_id(words, settings, self._recipe.seed))

    def _tokenize_posts(self, language: str, _: Path) -> TokenizedPosts:
        settings, rng = self._recipe.synthetic, random.Random(self._recipe.seed)
        posts = [post for post in self.splits.train if post.language == language]
        if not posts:
            raise FlagpostError(f"no training post is left for the language {language!r}")
        hosts = [post for post in posts if post.is_benign and self.corpora[post.corpus].is_reference]
        generator = templates.TemplateGenerator(language)
        posts += synthetic.insert_abusive_words(
            hosts, generator, self.vocabulary, settings.posts_per_abusive_word, rng
        )
        posts += list(
            synthetic.TextPerturber(self.vocabulary, language, rng).perturb_posts(
                posts, settings.perturbed_posts
            )
        )
        return tokenize_posts(posts, self.vocabulary, language, self._recipe.categories)

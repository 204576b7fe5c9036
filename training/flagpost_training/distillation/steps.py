"""The steps from tokenized posts to trained networks."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

import torch

from flagpost.bundle import Bundle
from flagpost_training.data.embeddings import train_embeddings
from flagpost_training.data.steps import DataSteps
from flagpost_training.data.tokenization import iter_original_texts, select_subwords
from flagpost_training.distillation.dataset import PostDataset
from flagpost_training.distillation.encoder_student import distill_encoder
from flagpost_training.distillation.substitution import MaskedLanguageModel
from flagpost_training.distillation.teacher import fine_tune_teacher
from flagpost_training.distillation.transfer_set import TransferSet, build_transfer_set
from flagpost_training.distillation.word_students import distill_word_students
from flagpost_training.export.encoder import restore_encoder
from flagpost_training.export.word_students import restore_word_students
from flagpost_training.networks.encoder import Encoder, count_layers, get_exit_layers
from flagpost_training.networks.pretrained import MASK_SUBWORD, load_pretrained_weights, load_subwords
from flagpost_training.networks.word_students import WordEmbeddings, WordStudents, WordStudentsState
from flagpost_training.recipe import EncoderTraining, Recipe
from flagpost_training.step_cache import Step, StepCache
from flagpost_training.tensors import Weights


class DistillationSteps:
    """Defines the steps. `encoder`, `subwords` and `word_students` are the results that a bundle holds."""

    def __init__(self, recipe: Recipe, data: DataSteps, cache: StepCache, base: Bundle | None) -> None:
        self._recipe, self._data, self._cache, self._base = recipe, data, cache, base
        # cuDNN's attention builds a new plan for every input shape.
        torch.backends.cuda.enable_cudnn_sdp(False)
        shipped = recipe.encoder or recipe.teacher
        self.subwords = cache.define_step(
            "subwords", (data.posts, shipped.pretrained_model, recipe.subword_count), self._select_subwords
        )
        self.initial_teacher = self._define_initial_weights(recipe.teacher)
        self.initial_encoder = self._define_initial_weights(shipped)
        weighting = [(corpus.epochs, corpus.augmentation_weight) for corpus in data.corpora.values()]
        teacher_exits = None if recipe.encoder else recipe.exit_layers
        self.teacher = self._define_seeded_step(
            "teacher", (self.initial_teacher, weighting, recipe.teacher, teacher_exits), self._train_teacher
        )
        self.embeddings: dict[str, Step[WordEmbeddings]] = {}
        self.transfer_sets: dict[str, Step[TransferSet]] = {}
        self.word_students: dict[str, Step[WordStudentsState]] = {}
        for language, posts in data.posts.items():
            self.embeddings[language] = cache.define_step(
                f"embeddings-{language}",
                (posts, recipe.embeddings),
                partial(self._train_embeddings, language),
            )
            self.transfer_sets[language] = self._define_seeded_step(
                f"transfer-set-{language}",
                (self.teacher, self.embeddings[language], recipe.augmentation),
                partial(self._build_transfer_set, language),
            )
            self.word_students[language] = self._define_seeded_step(
                f"word-students-{language}",
                (self.transfer_sets[language], recipe.word_students),
                partial(self._train_word_students, language),
            )
        self.encoder = self.teacher
        if recipe.encoder:
            self.encoder = self._define_seeded_step(
                "encoder", (self.transfer_sets, recipe.encoder, recipe.exit_layers), self._train_encoder
            )

    @cached_property
    def datasets(self) -> dict[str, PostDataset]:
        subwords = self.subwords.get_or_compute()
        return {
            language: PostDataset(posts.get_or_compute(), self._data.corpora, subwords)
            for language, posts in self._data.posts.items()
        }

    @cached_property
    def _inference_teacher(self) -> Encoder:
        weights = self.teacher.get_or_compute()
        teacher = Encoder(weights, get_exit_layers(weights)[-1:], len(self._recipe.categories))
        teacher.prepare_for_inference()
        return teacher

    @cached_property
    def _language_model(self) -> MaskedLanguageModel | None:
        weights = self.initial_teacher.get_or_compute()
        return MaskedLanguageModel(weights, self.subwords.get_or_compute()) if "mlm_bias" in weights else None

    def _define_seeded_step[T](
        self, name: str, dependencies: object, compute: Callable[[Path], T]
    ) -> Step[T]:
        """The seed is set after earlier steps have run, so a resumed step draws the same batches."""

        def compute_with_seed(checkpoint_path: Path) -> T:
            with torch.random.fork_rng():
                torch.manual_seed(self._recipe.seed)
                return compute(checkpoint_path)

        return self._cache.define_step(name, dependencies, compute_with_seed)

    def _define_initial_weights(self, settings: EncoderTraining) -> Step[Weights]:
        def load_weights(_: Path) -> Weights:
            if settings.pretrained_model:
                subwords = [text for text, _ in self.subwords.get_or_compute()]
                return load_pretrained_weights(settings.pretrained_model, [*subwords, MASK_SUBWORD])
            assert self._base
            models = [stage.models[self._recipe.languages[0]] for stage in self._base.manifest.stages]
            return restore_encoder(self._base.read_bytes(name) for model in models for name in model.graphs)

        return self._cache.define_step(
            "initial-weights", (self.subwords, settings.pretrained_model), load_weights
        )

    def _select_subwords(self, _: Path) -> list[tuple[str, float]]:
        if model := (self._recipe.encoder or self._recipe.teacher).pretrained_model:
            posts = {language: step.get_or_compute() for language, step in self._data.posts.items()}
            subwords = [subword for subword in load_subwords(model) if subword[0] != MASK_SUBWORD]
            return select_subwords(subwords, posts, self._recipe.subword_count)
        assert self._base
        stage = next(stage for stage in self._base.manifest.stages if stage.kind == "encoder")
        return list(
            map(tuple, self._base.load_json(stage.models[self._recipe.languages[0]].files["subwords"]))
        )

    def _train_embeddings(self, language: str, _: Path) -> WordEmbeddings:
        if self._base:
            return restore_word_students(self._base, language)["embeddings"]
        words, table = train_embeddings(
            iter_original_texts(self._data.posts[language].get_or_compute()), self._recipe.embeddings
        )
        return WordEmbeddings(words=words, table=torch.from_numpy(table))

    def _train_teacher(self, checkpoint_path: Path) -> Weights:
        recipe, weights = self._recipe, self.initial_teacher.get_or_compute()
        teacher = Encoder(
            weights, [count_layers(weights)] if recipe.encoder else recipe.exit_layers, len(recipe.categories)
        )
        fine_tune_teacher(teacher, list(self.datasets.values()), recipe.teacher, checkpoint_path)
        return _copy_weights(teacher)

    def _build_transfer_set(self, language: str, _: Path) -> TransferSet:
        embeddings, settings = self.embeddings[language].get_or_compute(), self._recipe.augmentation
        return build_transfer_set(
            self.datasets[language], self._inference_teacher, embeddings, self._language_model, settings
        )

    def _train_word_students(self, language: str, checkpoint_path: Path) -> WordStudentsState:
        settings, dataset = self._recipe.word_students, self.datasets[language]
        transfer_set = self.transfer_sets[language].get_or_compute()
        if self._base:
            students = WordStudents.from_state(restore_word_students(self._base, language))
        else:
            students = WordStudents.from_embeddings(
                self.embeddings[language].get_or_compute(), settings, len(self._recipe.categories)
            )
        tables = students.build_token_tables(dataset.tokens, dataset.expansions)
        distill_word_students(students, tables, transfer_set, settings, checkpoint_path)
        return students.get_state()

    def _train_encoder(self, checkpoint_path: Path) -> Weights:
        assert self._recipe.encoder
        transfer_sets = [step.get_or_compute() for step in self.transfer_sets.values()]
        student = Encoder(
            self.initial_encoder.get_or_compute(), self._recipe.exit_layers, len(self._recipe.categories)
        )
        distill_encoder(
            student, list(self.datasets.values()), transfer_sets, self._recipe.encoder, checkpoint_path
        )
        return _copy_weights(student)


def _copy_weights(encoder: Encoder) -> Weights:
    return {
        name: tensor.cpu().half() if tensor.is_floating_point() else tensor.cpu()
        for name, tensor in encoder.state_dict().items()
    }

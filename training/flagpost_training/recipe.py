"""A recipe: every setting that determines what a bundle learns."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from flagpost.errors import FlagpostError
from flagpost.names import OFFENSIVE, Effort

DEFAULT_BUNDLE = "default"
DEFAULT_DEV_FRACTION = 0.06


def _check_power_of_two(value: int) -> int:
    if value.bit_count() != 1:
        raise ValueError(f"{value} is not a power of two")
    return value


type PowerOfTwo = Annotated[PositiveInt, AfterValidator(_check_power_of_two)]
type Fraction = Annotated[float, Field(ge=0, le=1)]
type CorpusName = Annotated[str, Field(pattern=r"^[a-z]{2,3}/[\w.-]+$")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class MetadataLabel(Section):
    """A label for `category`, which is positive if a row's `meta[key]` is one of `values`."""

    category: str
    key: str
    values: list[str | int | bool] = [True]
    weight: Fraction = 1


class CorpusSettings(Section):
    """The directory `LANGUAGE/NAME` of the data directory."""

    credit: str
    licence: str
    files: list[str] = ["train"]
    """The files to train on. Without any, the corpus only supplies development posts."""
    dev_file: str | None = None
    """Without one, `dev_fraction` of `files` is held out."""
    epochs: NonNegativeFloat = 1
    """The teacher's passes over the corpus. A fraction is a sample."""
    augmentation_weight: NonNegativeFloat = 1
    """How often a post is the source of an augmented post, relative to other corpora."""
    is_reference: bool = False
    """The labels follow the bundle's definitions. Any other corpus gets a learned logit bias."""
    is_everyday: bool = False
    """A random sample of a feed. If it is labelled, it weighs most in choosing thresholds."""
    excludes_profanity: bool = False
    """The corpus does not count mere profanity as offensive."""
    default_labels: dict[str, tuple[Fraction, Fraction]] = {}
    """(value, weight) by category, for rows without labels."""
    metadata_labels: list[MetadataLabel] = []


class SyntheticSettings(Section):
    """Posts that are generated from the project's templates and word lists, per language."""

    posts_per_template: NonNegativeInt = 12
    template_epochs: NonNegativeFloat = 1.2
    posts_per_abusive_word: NonNegativeInt = 10
    abusive_word_epochs: NonNegativeFloat = 0.5
    perturbed_posts: NonNegativeInt = 30_000
    perturbed_epochs: NonNegativeFloat = 0.4


class EncoderTraining(Section):
    pretrained_model: str | None = None
    """A BERT or XLM-R with a Unigram vocabulary. Without one, training starts from `base_bundle`."""
    learning_rate: PositiveFloat
    batch_tokens: PositiveInt
    max_seconds: PositiveFloat | None = None


class TeacherSettings(EncoderTraining):
    epoch_scale: PositiveFloat = 1
    """Multiplies every corpus's `epochs`."""
    layer_decay: Fraction = 1
    """Each layer's learning rate, relative to that of the layer above."""
    dropout: Fraction = 0
    context_fraction: NonNegativeFloat = 0.15
    """Posts joined with benign context, as a fraction of the others."""


class EncoderSettings(EncoderTraining):
    epochs: PositiveFloat = 4


class AugmentationSettings(Section):
    posts: NonNegativeInt = 50_000
    """Per language, the posts that are generated for the teacher to label."""
    context_posts: NonNegativeInt = 20_000
    """Per language, the posts that are joined with benign context and keep their soft targets."""


class EmbeddingSettings(Section):
    dimensions: PositiveInt = 48
    buckets: PositiveInt = 1 << 15
    words: PositiveInt = 20_000
    epochs: PositiveInt = 5
    threads: PositiveInt = 1
    """With more than one, the result is not reproducible."""


class WordStudentSettings(Section):
    """The screen and the ensemble of each language."""

    screen_buckets: PowerOfTwo = 1 << 18
    units: PositiveInt = 48
    filters: PositiveInt = 64
    epochs: PositiveFloat = 3
    batch_size: PositiveInt = 256
    screen_learning_rate: PositiveFloat = 0.25
    ensemble_learning_rate: PositiveFloat = 4e-3
    embedding_learning_rate: PositiveFloat = 1e-2
    max_seconds: PositiveFloat | None = None


class LanguageIdSettings(Section):
    buckets: PowerOfTwo = 1 << 18
    words_per_language: PositiveInt = 400_000
    corpora: list[CorpusName] = []
    """Posts that add informal spellings to wordfreq's lists."""


class CalibrationSettings(Section):
    max_posts_per_corpus: PositiveInt = 1000
    """Of the development posts."""
    max_loss: dict[Effort, Fraction] = {"fast": 0.05, "balanced": 0.008}
    """The share of a category's flags at the last stage that exiting at one earlier stage may change."""
    loss_scales: dict[str, PositiveFloat] = {}
    """By category, a multiplier of `max_loss`."""
    max_everyday_weight: PositiveFloat = 30
    """Of a labelled everyday post in choosing thresholds, relative to other reference posts."""
    miss_costs: dict[str, PositiveFloat] = {}
    """By category, the cost of a false negative relative to a false positive, in choosing its threshold."""
    lowest_threshold: Fraction = 0.3
    """The bands of `balanced` also keep to `max_loss` at a policy's threshold as low as this."""
    min_fast_recall: Fraction = 0.75
    """The share of a category's flags at the last stage that the ensemble must also flag."""


class Recipe(Section):
    version: str
    notes: str = ""
    """Added to the model card's account of how the weights were made."""
    seed: int = 1
    categories: list[str]
    """`offensive`, then the categories that imply it."""
    independent_thresholds: list[str] = []
    """The categories whose threshold does not follow a policy's `offensive` threshold."""
    base_bundle: str | None = None
    """A bundle to fine-tune: `default` or a directory. Its languages without a corpus stay unchanged."""
    corpora: dict[CorpusName, CorpusSettings] = Field(min_length=1)
    dev_fraction: float = Field(DEFAULT_DEV_FRACTION, gt=0, lt=1)
    vocabulary_size: PositiveInt = 60_000
    subword_count: int = Field(32_000, gt=0, lt=1 << 15)
    exit_layers: list[PositiveInt] = Field([3, 6, 12], min_length=1)
    synthetic: SyntheticSettings = SyntheticSettings()
    teacher: TeacherSettings
    augmentation: AugmentationSettings = AugmentationSettings()
    encoder: EncoderSettings | None = None
    """The student encoder. Without one, the teacher is the bundle's encoder."""
    embeddings: EmbeddingSettings = EmbeddingSettings()
    word_students: WordStudentSettings = WordStudentSettings()
    language_id: LanguageIdSettings = LanguageIdSettings()
    calibration: CalibrationSettings = CalibrationSettings()

    @property
    def languages(self) -> list[str]:
        return list(dict.fromkeys(name.partition("/")[0] for name in self.corpora))

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.categories[:1] != [OFFENSIVE]:
            raise ValueError(f"categories must start with {OFFENSIVE!r}")
        if self.exit_layers != sorted(set(self.exit_layers)):
            raise ValueError(f"exit_layers must ascend, but is {self.exit_layers}")
        for name, settings in (("teacher", self.teacher), ("encoder", self.encoder)):
            if settings and not (settings.pretrained_model or self.base_bundle):
                raise ValueError(f"{name}.pretrained_model is required without base_bundle")
        return self


def load_recipe(path: Path) -> Recipe:
    try:
        return Recipe.model_validate(_read_fields(path))
    except ValidationError as error:
        first_error = error.errors()[0]
        parts = str(path), ".".join(map(str, first_error["loc"])), first_error["msg"]
        raise FlagpostError(": ".join(filter(None, parts))) from error


def _read_fields(path: Path, is_parent: bool = False) -> dict[str, Any]:
    """The key `extends` names a recipe, relative to `path`, that supplies any missing top-level key."""
    try:
        fields = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise FlagpostError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise FlagpostError(f"{path} is not TOML in UTF-8: {error}") from error
    if "extends" not in fields:
        return fields
    if is_parent:
        raise FlagpostError(f"{path}: extends: a recipe that is extended cannot extend another")
    return _read_fields(path.parent / str(fields.pop("extends")), is_parent=True) | fields

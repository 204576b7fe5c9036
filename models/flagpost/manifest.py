"""The schema of `manifest.json`: a bundle's categories, languages, stages and files."""

from collections.abc import Collection
from typing import Annotated, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveInt, model_validator

from flagpost.names import OFFENSIVE, Effort

FORMAT_VERSION = 3
MAX_NAME_COUNT = 100
"""The maximum number of categories, and of languages. Language indices are stored as int8."""

Probability = Annotated[float, Field(ge=0, le=1, strict=True)]
CategoryName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$", max_length=40)]
LanguageCode = Annotated[str, Field(pattern=r"^[a-z]{2,3}$")]
StageKind = Literal["screen", "ensemble", "encoder"]


class _FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True)


class Category(_FrozenModel):
    name: CategoryName
    implies_offensive: bool = False
    """Whether this category's label sets `offensive` too, and its score is a lower bound of that score."""
    follows_offensive_threshold: bool = False
    """Whether a policy's `offensive` threshold is this category's minimum, unless the policy sets its own."""


class Calibration(_FrozenModel):
    """A stage's logit is `own` * its network's logit + `previous` * the previous stage's logit + `bias`.

    For every exit of the encoder, the previous stage is the last one before the encoder.
    """

    own: FiniteFloat = 1
    previous: FiniteFloat = 0
    bias: FiniteFloat = 0


class StageModel(_FrozenModel):
    """The network of one stage in one language, with its calibration and its exit rule."""

    files: dict[str, str] = {}
    """File names by role."""
    graphs: list[str] = []
    """An encoder's ONNX files, in execution order."""
    calibration: dict[str, Calibration]
    bands: dict[Effort, dict[str, tuple[Probability, Probability]]] = {}
    """A window continues to the next stage if any category's score is within that category's band."""
    has_targets: bool = False
    """Whether the logits of `TARGETS` follow the categories' logits in the network's output."""
    has_continuation: bool = False
    """Whether the output's last column is the logit that the next stage would disagree."""
    continuation_thresholds: dict[Effort, Probability] = {}
    """A window also continues if its continuation probability is at least the effort's threshold."""


class Stage(_FrozenModel):
    kind: StageKind
    models: dict[str, StageModel]
    """One model per language."""
    max_windows: dict[Effort, PositiveInt] = {}
    """How many of a post's windows, highest score first, enter this stage. No entry means no limit."""


class TrainingSet(_FrozenModel):
    name: str
    credit: str
    licence: str
    rows: int


class Retrained(_FrozenModel):
    base: str
    """The digest of the bundle that the retrain started from."""
    labels: int
    """The number of labels that it was trained on."""
    cutoff: int | None
    """The last label's offset in the label log, if the labels came from one."""


class Manifest(_FrozenModel):
    format: int = FORMAT_VERSION
    version: str
    categories: list[Category] = Field(min_length=1, max_length=MAX_NAME_COUNT)
    """In the order of every network's output columns."""
    languages: list[LanguageCode] = Field(min_length=1, max_length=MAX_NAME_COUNT)
    language_classes: list[str]
    """The language identifier's columns: `languages`, any unsupported ones, and a catch-all class."""
    stages: list[Stage] = Field(min_length=1)
    thresholds: dict[str, dict[str, Probability]]
    """By language, then by category."""
    target_bias: dict[str, tuple[float, float, float, float]] = {}
    """Added to the logits of `TARGETS`. Posts in a language without an entry get no target."""
    files: dict[str, str]
    """The SHA-256 of every file, by name."""
    provenance: str = ""
    """How the weights were made, for the model card."""
    training_sets: list[TrainingSet] = []
    metrics: dict[str, float] = {}
    retrained: Retrained | None = None

    @property
    def category_names(self) -> tuple[str, ...]:
        return tuple(category.name for category in self.categories)

    @property
    def implying_indices(self) -> tuple[int, ...]:
        """The indices of the other categories that imply `offensive`."""
        return tuple(
            index for index, category in enumerate(self.categories) if index and category.implies_offensive
        )

    @model_validator(mode="after")
    def _validate_names(self) -> Self:
        if self.categories[0].name != OFFENSIVE:
            raise ValueError(f"the first category must be {OFFENSIVE}, not {self.categories[0].name}")
        for field, names in (("categories", self.category_names), ("languages", self.languages)):
            if len(set(names)) < len(names):
                raise ValueError(f"{field} has a duplicate name: {', '.join(names)}")
        if self.language_classes[:-1][: len(self.languages)] != self.languages:
            raise ValueError("language_classes must start with languages and end with a catch-all class")
        _require_keys("thresholds", self.thresholds, self.languages)
        for language, thresholds in self.thresholds.items():
            _require_keys(f"thresholds.{language}", thresholds, self.category_names)
        return self

    @model_validator(mode="after")
    def _validate_stages(self) -> Self:
        kinds = [stage.kind for stage in self.stages]
        if kinds[0] != "screen" or "screen" in kinds[1:]:
            raise ValueError("the first stage, and no other, must be a screen")
        if kinds != sorted(kinds, key=get_args(StageKind).index):
            raise ValueError(f"encoder stages must come last, but the stages are {', '.join(kinds)}")
        for index, stage in enumerate(self.stages):
            # Later encoder stages read hidden states, so only the first needs a tokenizer.
            required_roles = {
                "screen": ["weights"],
                "ensemble": ["graph", "embeddings"],
                "encoder": ["subwords"] if kinds[index - 1] != "encoder" else [],
            }[stage.kind]
            _require_keys(f"stages.{index}.models", stage.models, self.languages)
            for language, model in stage.models.items():
                self._validate_model(f"stages.{index}.models.{language}", model, stage.kind, required_roles)
        return self

    def _validate_model(
        self, path: str, model: StageModel, kind: StageKind, required_roles: list[str]
    ) -> None:
        _require_keys(f"{path}.calibration", model.calibration, self.category_names)
        if missing_roles := set(required_roles) - model.files.keys():
            raise ValueError(f"{path}.files has no {min(missing_roles)}")
        if bool(model.graphs) != (kind == "encoder"):
            raise ValueError(f"{path}.graphs must be set for an encoder, and only for an encoder")
        if unlisted_files := {*model.files.values(), *model.graphs} - self.files.keys():
            raise ValueError(f"{min(unlisted_files)} has no checksum")
        if unknown := {name for bands in model.bands.values() for name in bands} - set(self.category_names):
            raise ValueError(f"{path}.bands names the unknown category {min(unknown)}")
        if model.continuation_thresholds and not model.has_continuation:
            raise ValueError(f"{path}.continuation_thresholds requires has_continuation")


def _require_keys(path: str, keys: Collection[str], expected_keys: Collection[str]) -> None:
    if set(keys) != set(expected_keys):
        raise ValueError(f"{path} must have the keys {', '.join(expected_keys)}, but has {', '.join(keys)}")

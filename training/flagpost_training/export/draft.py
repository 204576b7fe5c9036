"""Assembles the trained networks into an uncalibrated bundle."""

from flagpost.bundle import LANGUAGE_ID_FILE, VOCABULARY_FILE, Bundle
from flagpost.manifest import Calibration, Category, Manifest, Stage, StageKind, StageModel, TrainingSet
from flagpost.names import OFFENSIVE, Effort
from flagpost_training.data.language_id import list_language_classes
from flagpost_training.data.steps import DataSteps, serialize_json
from flagpost_training.distillation.steps import DistillationSteps
from flagpost_training.export.bundle_writer import compute_checksums
from flagpost_training.export.encoder import export_encoder
from flagpost_training.export.word_students import export_word_students
from flagpost_training.recipe import Recipe

type Files = dict[str, bytes]

_WORD_STUDENT_FILES = {"weights": "screen.npz", "graph": "ensemble.onnx", "embeddings": "embeddings.npz"}
_ENSEMBLE_MAX_WINDOWS: dict[Effort, int] = {"fast": 32, "balanced": 32}
_ENCODER_WINDOW_LAYERS = 30
"""At `balanced`, an exit reads this many windows of one post, divided by the exit's layer."""


def assemble_draft(
    recipe: Recipe, data: DataSteps, steps: DistillationSteps, base: Bundle | None
) -> tuple[Manifest, Files]:
    """Return the manifest and the files. Languages of `base` that the recipe lacks are carried over."""
    stages, files = _export_stages(
        recipe, steps, "-".join(["encoder", *recipe.languages]) if base else "encoder"
    )
    files |= {
        VOCABULARY_FILE: data.vocabulary_json.get_or_compute().encode(),
        LANGUAGE_ID_FILE: data.language_id.get_or_compute(),
    }
    training_sets = {
        name: TrainingSet(
            name=name, credit=data.corpora[name].credit, licence=data.corpora[name].licence, rows=row_count
        )
        for name, row_count in data.count_training_posts().items()
    }
    thresholds = {language: dict.fromkeys(recipe.categories, 0.5) for language in recipe.languages}
    languages, classes, target_bias, provenance = (
        recipe.languages,
        list_language_classes(recipe.languages),
        {},
        describe_training(recipe),
    )
    if base:
        previous = base.manifest
        for stage, base_stage in zip(stages, previous.stages, strict=True):
            for language in set(previous.languages) - set(recipe.languages):
                model = stage.models[language] = base_stage.models[language]
                files |= {name: base.read_bytes(name) for name in (*model.files.values(), *model.graphs)}
        languages, classes, target_bias = previous.languages, previous.language_classes, previous.target_bias
        thresholds = previous.thresholds | thresholds
        training_sets = {
            training_set.name: training_set for training_set in previous.training_sets
        } | training_sets
        provenance += f"\n\nThe base bundle is {previous.version}. {previous.provenance}"
    manifest = Manifest(
        version=recipe.version,
        categories=[
            Category(
                name=name,
                implies_offensive=name != OFFENSIVE,
                follows_offensive_threshold=name not in (OFFENSIVE, *recipe.independent_thresholds),
            )
            for name in recipe.categories
        ],
        languages=languages,
        language_classes=classes,
        stages=[
            stage.model_copy(update={"models": {language: stage.models[language] for language in languages}})
            for stage in stages
        ],
        thresholds=thresholds,
        target_bias=target_bias,
        files=compute_checksums(files),
        provenance=provenance,
        training_sets=[training_sets[name] for name in sorted(training_sets)],
    )
    return manifest, files


def describe_training(recipe: Recipe) -> str:
    teacher = (
        f"`{recipe.teacher.pretrained_model}`"
        if recipe.teacher.pretrained_model
        else "The base bundle's encoder"
    )
    augmentation = recipe.augmentation
    sentences = [
        f"{teacher} was fine-tuned on the corpora's labels,",
        "with a logit bias for each corpus that defines abuse differently.",
        f"This teacher labelled the training posts and {augmentation.posts:,} augmented posts",
        f"per language ({', '.join(recipe.languages)}).",
        f"Another {augmentation.context_posts:,} per language were joined with benign posts",
        "and kept their scores.",
        "The screens and the ensembles were distilled from those scores.",
        f"So was the encoder, starting from `{recipe.encoder.pretrained_model or 'the base bundle'}`."
        if recipe.encoder
        else "The teacher itself is the encoder, and its last exit was distilled into the earlier ones.",
        " ".join(recipe.notes.split()),
    ]
    return " ".join(filter(None, sentences))


def _export_stages(
    recipe: Recipe, steps: DistillationSteps, encoder_directory: str
) -> tuple[list[Stage], Files]:
    calibration = dict.fromkeys(recipe.categories, Calibration())
    files: Files = {}
    models: dict[StageKind, dict[str, StageModel]] = {"screen": {}, "ensemble": {}}
    for language, step in steps.word_students.items():
        names = {role: f"{language}/{filename}" for role, filename in _WORD_STUDENT_FILES.items()}
        files |= {
            names[role]: content for role, content in export_word_students(step.get_or_compute()).items()
        }
        models["screen"][language] = StageModel(
            files={"weights": names.pop("weights")}, calibration=calibration
        )
        models["ensemble"][language] = StageModel(files=names, calibration=calibration, has_targets=True)
    stages = [
        Stage(kind="screen", models=models["screen"]),
        Stage(kind="ensemble", models=models["ensemble"], max_windows=_ENSEMBLE_MAX_WINDOWS),
    ]
    subwords_name = f"{encoder_directory}/subwords.json"
    files[subwords_name] = serialize_json(steps.subwords.get_or_compute())
    graphs = export_encoder(steps.encoder.get_or_compute(), len(recipe.categories))
    for layer, graph in zip(recipe.exit_layers, graphs, strict=True):
        files[name := f"{encoder_directory}/exit-{layer}.onnx"] = graph
        model = StageModel(
            files={"subwords": subwords_name},
            graphs=[name],
            calibration=calibration,
            has_targets=True,
            has_continuation=True,
        )
        max_windows = -(-_ENCODER_WINDOW_LAYERS // layer)
        stages.append(
            Stage(
                kind="encoder",
                models=dict.fromkeys(recipe.languages, model),
                max_windows={"balanced": max_windows},
            )
        )
    return stages, files

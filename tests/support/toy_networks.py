"""Untrained networks at toy size, and a five-stage bundle made of them."""

import json

import torch
from support.toy_bundle import TOY_LANGUAGES, write_toy_bundle, write_toy_manifest

from flagpost.manifest import Calibration, Category, Stage, StageModel
from flagpost_training.export.encoder import export_encoder
from flagpost_training.export.word_students import export_word_students
from flagpost_training.networks.encoder import Encoder, EncoderLayer
from flagpost_training.networks.word_students import WordEmbeddings, WordStudents
from flagpost_training.recipe import WordStudentSettings

CATEGORIES = ("offensive", "hate", "insult", "threat", "profanity", "sexual")
SUBWORDS = ["<s>", "<pad>", "</s>", "<unk>", *"▁abcdefghijklmnopqrstuvwxyz"]

_HIDDEN_SIZE = 16


def create_encoder_weights(category_count, exit_layers):
    weights = {
        "attention_head_count": torch.tensor(2),
        "token_embeddings.weight": torch.randn(len(SUBWORDS), _HIDDEN_SIZE),
        "position_embeddings": torch.randn(512, _HIDDEN_SIZE),
        **torch.nn.LayerNorm(_HIDDEN_SIZE).state_dict(prefix="embedding_norm."),
    }
    for layer in range(max(exit_layers)):
        weights |= EncoderLayer(_HIDDEN_SIZE, 32, 2).state_dict(prefix=f"layers.{layer}.")
    return dict(Encoder(weights, exit_layers, category_count).state_dict())


def write_five_stage_bundle(directory):
    """Write a screen, an ensemble and three encoder exits that all give low scores in `CATEGORIES`.

    Every post reaches the last exit at `balanced`, and no exit's calibration uses the previous stage.
    """
    torch.manual_seed(0)
    write_toy_bundle(directory)
    embeddings = WordEmbeddings(words=["the"], table=torch.randn(513, 8) / 4)
    settings = WordStudentSettings(screen_buckets=1 << 14, units=4, filters=4)
    state = WordStudents.from_embeddings(embeddings, settings, len(CATEGORIES)).get_state()
    state["ensemble"]["shortcut"] *= 2
    student_files = export_word_students(state)
    for language in TOY_LANGUAGES:
        for role, content in student_files.items():
            (directory / f"{language}-{role}").write_bytes(content)
    weights = create_encoder_weights(len(CATEGORIES), [1, 2, 3])
    for layer in (1, 2, 3):
        weights[f"heads.{layer}.bias"][0] = -3
    for index, graph in enumerate(export_encoder(weights, len(CATEGORIES))):
        (directory / f"exit-{index}").write_bytes(graph)
    (directory / "subwords").write_text(json.dumps([(subword, -1.0) for subword in SUBWORDS]))

    def build_stage(kind, roles=(), **fields):
        fields |= {
            "calibration": dict.fromkeys(CATEGORIES, Calibration()),
            "bands": {"balanced": {"offensive": (0.0, 1.0)}},
            "has_targets": kind != "screen",
        }
        models = {
            language: StageModel(**{"files": {role: f"{language}-{role}" for role in roles}} | fields)
            for language in TOY_LANGUAGES
        }
        return Stage(kind=kind, models=models)

    exits = [
        build_stage(
            "encoder", files={"subwords": "subwords"}, graphs=[f"exit-{index}"], has_continuation=True
        )
        for index in range(3)
    ]
    write_toy_manifest(
        directory,
        [build_stage("screen", ["weights"]), build_stage("ensemble", ["graph", "embeddings"]), *exits],
        categories=[
            Category(name=name, implies_offensive=index > 0) for index, name in enumerate(CATEGORIES)
        ],
        thresholds=dict.fromkeys(TOY_LANGUAGES, dict.fromkeys(CATEGORIES, 0.5)),
    )
    return directory

"""Pretrained BERT and XLM-R models, as weights of `Encoder`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, HFValidationError, RepositoryNotFoundError
from safetensors.torch import load_file

from flagpost.errors import FlagpostError
from flagpost_training.tensors import Weights

MASK_SUBWORD = "<mask>"

_LAYER_MODULES = {
    "attention_output": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "intermediate": "intermediate.dense",
    "output": "output.dense",
    "output_norm": "output.LayerNorm",
}


def find_model_file(model: str, filename: str) -> Path:
    """`model` is a directory, or the name of a model on Hugging Face."""
    try:
        return Path(model, filename) if Path(model).is_dir() else Path(hf_hub_download(model, filename))
    except (EntryNotFoundError, HFValidationError, RepositoryNotFoundError) as error:
        raise FlagpostError(f"cannot download {filename} of the pretrained model {model!r}") from error


def _read_json(model: str, filename: str) -> Any:
    return json.loads(find_model_file(model, filename).read_bytes())


def load_subwords(model: str) -> list[tuple[str, float]]:
    """Return the model's Unigram vocabulary, as (subword, log_probability)."""
    return [(text, score) for text, score in _read_json(model, "tokenizer.json")["model"]["vocab"]]


def load_pretrained_weights(model: str, subwords: Sequence[str]) -> Weights:
    """Return float16 weights with the embeddings of `subwords` only, and the `mlm_` head if there is one."""
    config, token_ids = (
        _read_json(model, "config.json"),
        {text: index for index, (text, _) in enumerate(load_subwords(model))},
    )
    if missing := set(subwords) - token_ids.keys():
        raise FlagpostError(f"the pretrained model {model!r} lacks the subword {min(missing)!r}")
    rows = [token_ids[text] for text in subwords]
    source = {
        name.removeprefix("roberta.").removeprefix("bert."): tensor
        for name, tensor in load_file(find_model_file(model, "model.safetensors")).items()
    }
    # RoBERTa numbers positions from 2.
    positions = source["embeddings.position_embeddings.weight"][
        2 if "roberta" in config["model_type"] else 0 :
    ]
    weights = {
        "token_embeddings.weight": source["embeddings.word_embeddings.weight"][rows],
        "position_embeddings": positions + source["embeddings.token_type_embeddings.weight"][0],
    }
    for kind in ("weight", "bias"):
        weights[f"embedding_norm.{kind}"] = source[f"embeddings.LayerNorm.{kind}"]
        for layer in range(config["num_hidden_layers"]):
            prefix = f"encoder.layer.{layer}"
            projections = [
                source[f"{prefix}.attention.self.{name}.{kind}"] for name in ("query", "key", "value")
            ]
            weights[f"layers.{layer}.qkv.{kind}"] = torch.cat(projections)
            for name, source_name in _LAYER_MODULES.items():
                weights[f"layers.{layer}.{name}.{kind}"] = source[f"{prefix}.{source_name}.{kind}"]
        if "lm_head.bias" in source:
            weights[f"mlm_dense.{kind}"] = source[f"lm_head.dense.{kind}"]
            weights[f"mlm_norm.{kind}"] = source[f"lm_head.layer_norm.{kind}"]
            weights["mlm_bias"] = source["lm_head.bias"][rows]
    weights = {name: tensor.half() for name, tensor in weights.items()}
    return weights | {"attention_head_count": torch.tensor(config["num_attention_heads"])}

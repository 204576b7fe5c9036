"""Fine-tunes the pretrained encoder of the `flagpost` system."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from flagpost.names import TARGETS
from flagpost.text.characters import is_latin
from flagpost.text.subword_tokenizer import UNKNOWN_ID, WORD_PREFIX, SubwordTokenizer
from flagpost.text.vocabulary import Vocabulary
from flagpost_training.distillation.batching import Bucket, build_batches, map_buckets
from flagpost_training.loop import train_network
from flagpost_training.networks.encoder import Encoder, count_layers
from flagpost_training.networks.pretrained import load_pretrained_weights, load_subwords
from flagpost_training.papers.run import Run
from flagpost_training.papers.supervised_data import SupervisedData
from flagpost_training.tensors import DEVICE, RaggedTensor, sample_indices

_LEARNING_RATE = 8e-5
_BATCH_TOKENS = 1100
_POSTS_PER_BATCH = 32
"""Divides the summed loss, so that a post's weight does not depend on the size of its batch."""


def fit_and_predict_encoder(run: Run, data: SupervisedData, checkpoint_path: Path) -> Tensor:
    """Return the logits of `offensive` and of the targets, for each evaluation post."""
    model = run.settings.get_encoder()
    subwords = run.cache.define_step(
        "subwords", model, lambda _: prune_subwords(load_subwords(model), data.vocabulary)
    ).get_or_compute()
    tokenizer = SubwordTokenizer(subwords)
    rows = RaggedTensor.from_rows([tokenizer.encode(words)[1:-1] for words in data.words])
    subword_ids = rows.pad_rows(int(rows.lengths.max()))
    weights = load_pretrained_weights(model, [text for text, _ in subwords])
    torch.manual_seed(run.seed)
    encoder = Encoder(weights, [count_layers(weights)], category_count=1)

    def compute_logits(*buckets: Tensor) -> Tensor:
        category_logits, target_logits, _ = encoder(buckets)[-1]
        return torch.cat([category_logits, target_logits], 1)

    def compute_loss(batch: Sequence[Bucket]) -> Tensor:
        logits = compute_logits(*(bucket.gather_inputs(subword_ids) for bucket in batch))
        return data.compute_loss(logits, torch.cat([bucket.indices for bucket in batch])) / _POSTS_PER_BATCH

    # Most subwords never occur in training, so all keep their pretrained embeddings.
    encoder.token_embeddings.requires_grad_(False)
    groups: list[dict[str, Any]] = [
        {"params": encoder.layers.parameters()},
        {"params": encoder.heads.parameters(), "lr": 10 * _LEARNING_RATE},
    ]
    indices = sample_indices(torch.full((data.training_count,), float(run.settings.epochs), device=DEVICE))
    train_network(
        encoder,
        [torch.optim.AdamW(groups, _LEARNING_RATE, fused=True)],
        build_batches(subword_ids, indices, _BATCH_TOKENS),
        compute_loss,
        checkpoint_path,
    )
    return map_buckets(
        compute_logits, subword_ids[data.training_count :], 1 + len(TARGETS), "prediction"
    ).cpu()


def prune_subwords(subwords: Sequence[tuple[str, float]], vocabulary: Vocabulary) -> list[tuple[str, float]]:
    """Keep the special tokens, the subwords of `vocabulary`'s words, Latin characters and ASCII bigrams."""
    tokenizer, subword_ids = SubwordTokenizer(subwords), set(range(UNKNOWN_ID + 1))
    for word in vocabulary.known:
        subword_ids.update(tokenizer.encode([word]))
    for subword_id, (subword, _) in enumerate(subwords):
        text = subword.removeprefix(WORD_PREFIX)
        if all(map(is_latin, text)) and (
            len(text) <= 1 or (len(text) == 2 and text.isascii() and text.isalnum())
        ):
            subword_ids.add(subword_id)
    return [subwords[subword_id] for subword_id in sorted(subword_ids)]

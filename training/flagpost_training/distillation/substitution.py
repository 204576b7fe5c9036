"""Augmentations that replace single tokens, as in TinyBERT (Jiao et al. 2020)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from flagpost.text.embeddings import compute_embedding_rows
from flagpost.text.subword_tokenizer import WORD_PREFIX
from flagpost_training.distillation.batching import list_inference_buckets
from flagpost_training.distillation.dataset import MAX_SUBWORDS, PostDataset
from flagpost_training.loop import show_progress
from flagpost_training.networks.encoder import LAYER_NORM_EPSILON, Encoder, count_layers
from flagpost_training.networks.word_students import WordEmbeddings
from flagpost_training.tensors import (
    DEVICE,
    PADDING,
    RaggedTensor,
    Weights,
    count_tokens,
    sample_with_replacement,
)

_NEIGHBOR_COUNT = 12
_MLM_CANDIDATE_COUNT = 40
_RANDOM_WORD_PROBABILITY = 0.2


def _sample_positions(is_eligible: Tensor) -> Tensor:
    """Select 10% to 35% of each row's eligible positions, and at least one."""
    noise = torch.rand(is_eligible.shape, device=DEVICE).masked_fill(~is_eligible, 2)
    rate = 0.1 + 0.25 * torch.rand(len(noise), 1, device=DEVICE)
    return ((noise < rate) | (noise == noise.amin(1, keepdim=True))) & is_eligible


class NeighborSubstitution:
    """Replaces words by their nearest fastText neighbors, or by random words, which covers rare ones."""

    def __init__(self, dataset: PostDataset, embeddings: WordEmbeddings) -> None:
        counts = torch.bincount(
            dataset.token_ids[dataset.is_original].flatten(), minlength=len(dataset.tokens)
        )
        is_word = torch.tensor([token.isalpha() for token in dataset.tokens], device=DEVICE)
        is_only_perturbed = (counts == 0) & (
            torch.bincount(dataset.token_ids.flatten(), minlength=len(counts)) > 0
        )
        self._random_weights = (is_word & ~is_only_perturbed) * (counts + 1) ** 0.3
        self._is_replaceable = is_word & (counts >= 2)
        word_ids = self._is_replaceable.nonzero()[:, 0]
        word_rows = {word: row for row, word in enumerate(embeddings["words"])}
        words, table = [dataset.tokens[index] for index in word_ids.tolist()], embeddings["table"].to(DEVICE)
        rows = RaggedTensor.from_ragged(compute_embedding_rows(words, word_rows, len(table) - len(word_rows)))
        vectors = F.normalize(F.embedding_bag(rows.values, table, rows.starts))
        count = min(_NEIGHBOR_COUNT + 1, len(words))
        nearest = torch.cat([(chunk @ vectors.T).topk(count).indices for chunk in torch.split(vectors, 2048)])
        self._neighbors = torch.zeros(len(counts), count - 1, dtype=torch.int32, device=DEVICE)
        self._neighbors[word_ids] = word_ids[nearest[:, 1:]].int()

    def __call__(self, first: Tensor, _: Tensor) -> Tensor:
        is_selected = _sample_positions(self._is_replaceable[first])
        originals = first[is_selected]
        neighbors = self._neighbors[originals, torch.randint_like(originals, self._neighbors.shape[1])]
        random_words = sample_with_replacement(self._random_weights, len(originals)).int()
        is_random = torch.rand(len(originals), device=DEVICE) < _RANDOM_WORD_PROBABILITY
        return first.masked_scatter(is_selected, torch.where(is_random, random_words, neighbors))


class MaskedLanguageModel:
    """A pretrained encoder with its `mlm_` head. The last subword is the mask."""

    def __init__(self, weights: Weights, subwords: Sequence[tuple[str, float]]) -> None:
        self._encoder = Encoder(weights, [count_layers(weights)], 1)
        self._encoder.prepare_for_inference()
        embeddings = self._encoder.token_embeddings.weight
        self._head = {
            name: tensor.to(embeddings) for name, tensor in weights.items() if name.startswith("mlm_")
        }
        self._words = [
            text[1:].casefold() if text.startswith(WORD_PREFIX) else "" for text, _ in subwords
        ] + [""]

    def replace_tokens(self, dataset: PostDataset, token_ids: Tensor) -> Tensor:
        """Mask some tokens, and sample each replacement among the subwords that are whole tokens."""
        ids_by_token = {token: index for index, token in enumerate(dataset.tokens)}
        candidates = torch.tensor([ids_by_token.get(word, PADDING) for word in self._words], device=DEVICE)
        is_complete = count_tokens(dataset.encode_subwords(token_ids)) < MAX_SUBWORDS
        is_masked = _sample_positions((token_ids != PADDING) & is_complete[:, None])
        subword_ids = dataset.encode_subwords(token_ids.masked_fill(is_masked, dataset.mask_token_id))
        result = token_ids.clone()
        for bucket in show_progress(list_inference_buckets(subword_ids), "masked tokens"):
            rows, row_masks = token_ids[bucket.indices], is_masked[bucket.indices]
            logits = self._predict_masked(bucket.gather_inputs(subword_ids)).masked_fill(
                candidates == PADDING, -1e4
            )
            top = (logits - 3 * (candidates == rows[row_masks][:, None])).topk(_MLM_CANDIDATE_COUNT)
            choices = top.indices.gather(
                1, (top.values / 1.1 - torch.empty_like(top.values).exponential_().log()).argmax(1, True)
            )
            result[bucket.indices] = rows.masked_scatter(row_masks, candidates[choices[:, 0]].int())
        return result

    @torch.no_grad()
    def _predict_masked(self, inputs: Tensor) -> Tensor:
        (hidden,) = self._encoder.iter_hidden_states([inputs])
        head, hidden = self._head, hidden[inputs.flatten() == len(self._words) - 1]
        hidden = F.gelu(F.linear(hidden, head["mlm_dense.weight"], head["mlm_dense.bias"]))
        hidden = F.layer_norm(
            hidden, hidden.shape[1:], head["mlm_norm.weight"], head["mlm_norm.bias"], LAYER_NORM_EPSILON
        )
        return F.linear(hidden, self._encoder.token_embeddings.weight, head["mlm_bias"]).float()

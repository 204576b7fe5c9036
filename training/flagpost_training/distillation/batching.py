"""Batches of subword ids for the encoder. Each bucket holds posts of one length, so nothing is padded."""

from collections.abc import Callable
from itertools import batched
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from flagpost.text.subword_tokenizer import END_ID, START_ID
from flagpost_training.loop import show_progress
from flagpost_training.networks.encoder import Encoder, compute_probabilities
from flagpost_training.tensors import DEVICE, count_tokens

_BUCKETS_PER_BATCH = 3
_INFERENCE_BATCH_TOKENS = 65_536 if DEVICE == "cuda" else 4_096


class Bucket(NamedTuple):
    indices: Tensor
    length: int

    def gather_inputs(self, subword_ids: Tensor) -> Tensor:
        """Return the bucket's rows of `subword_ids`, between the start and end ids."""
        rows = subword_ids[self.indices, : self.length].long()
        return F.pad(F.pad(rows, (1, 0), value=START_ID), (0, 1), value=END_ID)


def bucket_by_length(subword_ids: Tensor, indices: Tensor, bucket_tokens: int) -> list[Bucket]:
    """Split `indices` into buckets of at most about `bucket_tokens` tokens, in random order."""
    sorted_lengths, order = count_tokens(subword_ids)[indices].sort(stable=True)
    lengths, counts = (part.tolist() for part in torch.unique_consecutive(sorted_lengths, return_counts=True))
    buckets = [
        Bucket(bucket, length)
        for group, length in zip(torch.split(indices[order], counts), lengths, strict=True)
        for bucket in torch.split(group, max(1, bucket_tokens // (length + 2)))
    ]
    return [buckets[index] for index in torch.randperm(len(buckets)).tolist()]


def build_batches(subword_ids: Tensor, indices: Tensor, batch_tokens: int) -> list[tuple[Bucket, ...]]:
    buckets = bucket_by_length(subword_ids, indices, batch_tokens // _BUCKETS_PER_BATCH)
    return list(batched(buckets, _BUCKETS_PER_BATCH))  # noqa: B911


def list_inference_buckets(subword_ids: Tensor) -> list[Bucket]:
    return bucket_by_length(
        subword_ids, torch.arange(len(subword_ids), device=DEVICE), _INFERENCE_BATCH_TOKENS
    )


def map_buckets(
    function: Callable[[Tensor], Tensor], subword_ids: Tensor, output_size: int, title: str
) -> Tensor:
    outputs = torch.zeros(len(subword_ids), output_size, device=DEVICE)
    with torch.no_grad():
        for bucket in show_progress(list_inference_buckets(subword_ids), title):
            outputs[bucket.indices] = function(bucket.gather_inputs(subword_ids)).float()
    return outputs


def predict_soft_targets(encoder: Encoder, subword_ids: Tensor) -> Tensor:
    """Return the last exit's probabilities of the categories, then of the targets."""

    def predict_bucket(inputs: Tensor) -> Tensor:
        category_logits, target_logits, _ = encoder([inputs])[-1]
        return torch.cat([compute_probabilities(category_logits), target_logits.softmax(1)], 1)

    return map_buckets(predict_bucket, subword_ids, sum(encoder.output_sizes[:2]), "pseudo-labels")

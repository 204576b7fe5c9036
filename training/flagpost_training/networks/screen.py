"""The screen in torch: the same sums as `flagpost.stages.screen`, with gradients."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from flagpost.arrays import Ragged
from flagpost.stages.screen import PAIR_HASH_MULTIPLIER
from flagpost.text.ngrams import hash_ngrams
from flagpost.text.token_cache import hash_tokens
from flagpost_training.tensors import DEVICE, PADDING, RaggedTensor


class TokenHashes:
    """The hashes of `tokens` and of their n-grams, by token id. `tokens[0]` is the padding."""

    def __init__(self, tokens: Sequence[str]) -> None:
        tokens = [" ", *tokens[1:]]
        self.tokens = torch.from_numpy(hash_tokens(tokens).astype(int)).to(DEVICE)
        ngrams: Ragged = hash_ngrams(tokens)
        self.ngrams = RaggedTensor.from_ragged(ngrams)


class Screen(nn.Module):
    def __init__(self, bucket_count: int, category_count: int) -> None:
        super().__init__()
        self.tokens = nn.Parameter(torch.zeros(bucket_count, category_count))
        self.pairs = nn.Parameter(torch.zeros(bucket_count, category_count))
        self.worst = nn.Parameter(torch.full((category_count,), 0.5))
        self.bias = nn.Parameter(torch.full((category_count,), -3.0))

    def forward(self, token_ids: Tensor, hashes: TokenHashes) -> Tensor:
        """`token_ids` has one padded row per window."""
        mask = len(self.tokens) - 1
        distinct_ids, inverse = torch.unique(token_ids, return_inverse=True)
        ngrams = hashes.ngrams.take_rows(distinct_ids)
        ngram_weights = F.embedding_bag(ngrams.values & mask, self.tokens, ngrams.starts, mode="sum")
        own_weights = F.embedding(hashes.tokens[distinct_ids] & mask, self.tokens)
        token_weights = F.embedding(inverse, own_weights + ngram_weights / ngrams.lengths.sqrt()[:, None])
        current = hashes.tokens[token_ids]
        # The lower bits of the int64 product are those of the uint32 product in serving.
        pairs = (F.pad(current[:, :-1], (1, 0), value=1) * int(PAIR_HASH_MULTIPLIER)) ^ current
        is_token = (token_ids != PADDING)[:, :, None]
        total = ((token_weights + F.embedding(pairs & mask, self.pairs)) * is_token).sum(1)
        maximum = token_weights.masked_fill(~is_token, -torch.inf).amax(1)
        return total / is_token.sum(1).sqrt() + self.worst * maximum + self.bias

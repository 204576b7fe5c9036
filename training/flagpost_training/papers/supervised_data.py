"""The inputs, labels and loss that the networks of the `flagpost` system share."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from flagpost.names import OFFENSIVE
from flagpost.text.token_expander import TokenExpander
from flagpost.text.vocabulary import Vocabulary
from flagpost_training.data.posts import Post

_TARGET_WEIGHT = 0.6
_SMOOTHED_LABEL_RANGE = (0.005, 0.985)


class SupervisedData:
    """`texts`, `tokens` and `words` hold the training posts, then the evaluation posts."""

    def __init__(
        self,
        training_windows: Sequence[tuple[Post, list[str]]],
        evaluation_texts: Sequence[str],
        evaluation_tokens: Sequence[list[str]],
        vocabulary: Vocabulary,
        language: str,
    ) -> None:
        posts, expander = [post for post, _ in training_windows], TokenExpander(vocabulary, language)
        self.vocabulary, self.training_count = vocabulary, len(posts)
        self.texts = [*(post.text for post in posts), *evaluation_texts]
        self.tokens = [*(tokens for _, tokens in training_windows), *evaluation_tokens]
        self.words = [expander.expand_tokens(tokens) for tokens in self.tokens]
        labels = torch.tensor([float(post.labels[OFFENSIVE].value) for post in posts])
        self._labels = labels.clamp(*_SMOOTHED_LABEL_RANGE)
        self._targets = torch.tensor([post.target for post in posts])

    def compute_loss(self, logits: Tensor, indices: Tensor) -> Tensor:
        """Sum over the posts at `indices`. `logits` has `offensive`, optionally followed by the targets."""
        labels, targets = (
            tensor[indices.cpu()].to(logits.device) for tensor in (self._labels, self._targets)
        )
        loss = F.binary_cross_entropy_with_logits(logits[:, 0], labels, reduction="sum")
        if logits.shape[1] == 1:
            return loss
        return loss + _TARGET_WEIGHT * F.cross_entropy(
            logits[:, 1:], targets, ignore_index=-1, reduction="sum"
        )

"""A BERT encoder with early exits, after DeeBERT (Xin et al. 2020)."""

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from flagpost.names import TARGETS
from flagpost_training.tensors import DEVICE

LAYER_NORM_EPSILON = 1e-5


def compute_probabilities(logits: Tensor) -> Tensor:
    """Logits after the first are conditional on `offensive`, so no category's probability exceeds it."""
    conditional = logits.sigmoid()
    return torch.cat([conditional[:, :1], conditional[:, :1] * conditional[:, 1:]], 1)


class EncoderLayer(nn.Module):
    def __init__(self, hidden_size: int, intermediate_size: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.qkv = nn.Linear(hidden_size, 3 * hidden_size)
        self.attention_output = nn.Linear(hidden_size, hidden_size)
        self.attention_norm = nn.LayerNorm(hidden_size, LAYER_NORM_EPSILON)
        self.intermediate = nn.Linear(hidden_size, intermediate_size)
        self.output = nn.Linear(intermediate_size, hidden_size)
        self.output_norm = nn.LayerNorm(hidden_size, LAYER_NORM_EPSILON)

    def forward(self, hidden: Tensor, shapes: Sequence[torch.Size], dropout: float) -> Tensor:
        contexts = []
        for qkv, shape in zip(
            self.qkv(hidden).split([shape.numel() for shape in shapes]), shapes, strict=True
        ):
            query, key, value = qkv.view(*shape, 3, self.head_count, -1).permute(2, 0, 3, 1, 4).unbind()
            context = F.scaled_dot_product_attention(query, key, value)
            contexts.append(context.transpose(1, 2).reshape(shape.numel(), -1))
        hidden = self.attention_norm(hidden + F.dropout(self.attention_output(torch.cat(contexts)), dropout))
        output: Tensor = self.output_norm(
            hidden + F.dropout(self.output(F.gelu(self.intermediate(hidden))), dropout)
        )
        return output


class Encoder(nn.Module):
    """A batch is a list of buckets. The posts of one bucket have equal length, so there is no padding.

    Each exit returns the logits of the categories, of the targets, and of continuing to the next exit.
    `weights` holds the parameters and `attention_head_count`. Exits that it lacks are initialized randomly.
    """

    position_embeddings: Tensor

    def __init__(
        self, weights: Mapping[str, Tensor], exit_layers: Sequence[int], category_count: int
    ) -> None:
        super().__init__()
        vocabulary_size, self.hidden_size = weights["token_embeddings.weight"].shape
        self.exit_layers = tuple(exit_layers)
        self.output_sizes = [category_count, len(TARGETS), 1]
        layer_shape = len(weights["layers.0.intermediate.bias"]), int(weights["attention_head_count"])
        with torch.device(DEVICE):
            self.register_buffer("attention_head_count", torch.tensor(0))
            self.register_buffer("position_embeddings", torch.zeros(weights["position_embeddings"].shape))
            self.token_embeddings = nn.Embedding(vocabulary_size, self.hidden_size)
            self.embedding_norm = nn.LayerNorm(self.hidden_size, LAYER_NORM_EPSILON).requires_grad_(False)
            self.layers = nn.ModuleList(
                EncoderLayer(self.hidden_size, *layer_shape) for _ in range(max(exit_layers))
            )
            self.heads = nn.ModuleDict(
                {str(layer): nn.Linear(self.hidden_size, sum(self.output_sizes)) for layer in exit_layers}
            )
        missing_keys = self.load_state_dict(weights, strict=False).missing_keys
        if required_keys := [key for key in missing_keys if not key.startswith("heads.")]:
            raise ValueError(f"weights lacks {required_keys[0]}, which exit_layers={list(exit_layers)} needs")

    def iter_hidden_states(self, buckets: Sequence[Tensor], dropout: float = 0.0) -> Iterator[Tensor]:
        """Yield the (token_count, hidden_size) states at each exit."""
        embedded = [self.token_embeddings(ids) + self.position_embeddings[: ids.shape[1]] for ids in buckets]
        hidden = self.embedding_norm(torch.cat([bucket.flatten(0, 1) for bucket in embedded]))
        for depth, layer in enumerate(self.layers, 1):
            hidden = layer(hidden, [ids.shape for ids in buckets], dropout)
            if depth in self.exit_layers:
                yield hidden

    def pool_hidden_states(self, buckets: Sequence[Tensor], dropout: float = 0.0) -> list[Tensor]:
        """Return the mean over each post's tokens, at each exit."""
        token_counts, pooled = [ids.numel() for ids in buckets], []
        with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda" and self.training):
            for hidden in self.iter_hidden_states(buckets, dropout):
                parts = zip(hidden.split(token_counts), buckets, strict=True)  # type: ignore[no-untyped-call]
                pooled.append(torch.cat([part.view(*ids.shape, -1).float().mean(1) for part, ids in parts]))
        return pooled

    def apply_heads(self, pooled: Sequence[Tensor]) -> list[list[Tensor]]:
        """Return (category_logits, target_logits, continuation_logit) at each exit."""
        return [
            head(states).split(self.output_sizes, 1)
            for states, head in zip(pooled, self.heads.values(), strict=True)
        ]

    def forward(self, buckets: Sequence[Tensor], dropout: float = 0.0) -> list[list[Tensor]]:
        return self.apply_heads(self.pool_hidden_states(buckets, dropout))

    def prepare_for_inference(self) -> None:
        """On a GPU, convert all but the heads to float16."""
        self.eval().to(torch.float16 if DEVICE == "cuda" else torch.float32).heads.float()


def count_layers(weights: Mapping[str, Tensor]) -> int:
    return sum(name.endswith("qkv.bias") for name in weights)


def get_exit_layers(weights: Mapping[str, Tensor]) -> list[int]:
    return sorted({int(name.split(".")[1]) for name in weights if name.startswith("heads.")})

"""One language's tokenized posts on the training device."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from flagpost.text.subword_tokenizer import SubwordTokenizer
from flagpost.text.windows import WINDOW_SIZE
from flagpost_training.data.tokenization import TokenizedPosts
from flagpost_training.recipe import CorpusSettings
from flagpost_training.tensors import DEVICE, RaggedTensor

MAX_SUBWORDS = 158

_APOSTROPHE = "'"


class PostDataset:
    """`token_ids` has one padded row per post. `mask_token_id` stands for the teacher's mask subword."""

    def __init__(
        self,
        posts: TokenizedPosts,
        corpora: Mapping[str, CorpusSettings],
        subwords: Sequence[tuple[str, float]],
    ) -> None:
        self.tokens = posts["tokens"].split("\n")
        self.expansions = [line.split(" ") if line else [] for line in posts["expansions"].split("\n")]
        self.lengths, self.targets, self.corpus_indices, self.original_indices = (
            tensor.to(DEVICE).long()
            for tensor in (
                posts["lengths"],
                posts["targets"],
                posts["corpus_indices"],
                posts["original_indices"],
            )
        )
        self.token_ids = RaggedTensor(posts["token_ids"].to(DEVICE), self.lengths).pad_rows(WINDOW_SIZE)
        self.features, self.labels, self.label_weights = (
            tensor.to(DEVICE).float()
            for tensor in (posts["features"], posts["labels"], posts["label_weights"])
        )
        self.corpora = [corpora[name] for name in posts["corpus_names"]]
        self.is_original = self.original_indices == torch.arange(len(self), device=DEVICE)
        self.is_reference = self.map_corpora(lambda settings: settings.is_reference).bool()
        self.mask_token_id = len(self.tokens)
        self._apostrophe_id = self.tokens.index(_APOSTROPHE) if _APOSTROPHE in self.tokens else -1
        self._subword_table = self._build_subword_table(subwords)

    def __len__(self) -> int:
        return len(self.lengths)

    def map_corpora(self, function: Callable[[CorpusSettings], float]) -> Tensor:
        """Return, for each post, `function` of its corpus's settings."""
        return torch.tensor([float(function(settings)) for settings in self.corpora], device=DEVICE)[
            self.corpus_indices
        ]

    def encode_subwords(self, token_ids: Tensor) -> Tensor:
        """Return the padded subword ids of each row of `token_ids`, without the start and end ids."""
        is_attached = torch.nn.functional.pad(token_ids[:, :-1] == self._apostrophe_id, (1, 0))
        return self._subword_table.expand_matrix(2 * token_ids + is_attached, MAX_SUBWORDS, torch.int16)

    def _build_subword_table(self, subwords: Sequence[tuple[str, float]]) -> RaggedTensor:
        """Two rows per token: its subwords after a space, and directly after an apostrophe."""
        tokenizer, rows = SubwordTokenizer(subwords), []
        prefix_length = len(tokenizer.encode([_APOSTROPHE])) - 1
        for words in self.expansions:
            rows += [tokenizer.encode(words)[1:-1], tokenizer.encode([_APOSTROPHE, *words])[prefix_length:-1]]
        return RaggedTensor.from_rows([*rows, [len(subwords)], [len(subwords)]])

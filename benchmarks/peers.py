"""The libraries that flagpost is compared with, each as a function from texts to scores."""

import tempfile
from pathlib import Path

import numpy as np
from measurement import CACHE_DIRECTORY
from profanity_check import predict_prob
from tokenizers import Tokenizer

from flagpost.arrays import Ragged, sigmoid
from flagpost.bundle import open_session

PROFANITY_CHECK, TOXIC_BERT = "alt-profanity-check", "toxic-bert, int8 ONNX"
PEER_LANGUAGE = "en"
"""The only language that the peers support."""
PEER_THRESHOLD = 0.5

_MODEL_NAME = "unitary/toxic-bert"
_GRAPH_PATH, _TOKENIZER_PATH = CACHE_DIRECTORY / "toxic-bert.onnx", CACHE_DIRECTORY / "toxic-bert.json"
_BATCH_SIZE = 8


def load_peers():
    return {PROFANITY_CHECK: predict_prob, TOXIC_BERT: ToxicBert()}


class ToxicBert:
    """Detoxify's original model. Posts are batched by length, which minimises padding."""

    def __init__(self):
        if not _GRAPH_PATH.exists():
            _export_toxic_bert()
        self._session = open_session(_GRAPH_PATH.read_bytes())
        self._input_name = self._session.get_inputs()[0].name
        self._tokenizer = Tokenizer.from_file(str(_TOKENIZER_PATH))
        self._tokenizer.enable_truncation(512)

    def __call__(self, texts):
        subword_ids = Ragged.from_rows([self._tokenizer.encode(text).ids for text in texts])
        scores, sorted_indices = np.empty(len(texts)), subword_ids.lengths.argsort()
        for start in range(0, len(texts), _BATCH_SIZE):
            indices = sorted_indices[start : start + _BATCH_SIZE]
            (logits,) = self._session.run(None, {self._input_name: subword_ids.take(indices).pad_rows()})
            scores[indices] = sigmoid(logits[:, 0])
        return scores


def _export_toxic_bert():
    """Downloads the model, and writes its tokenizer and its int8 ONNX graph to the cache."""
    import torch
    from onnxruntime.quantization import QuantType, quantize_dynamic
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    class PaddedBert(torch.nn.Module):
        """Derives the attention mask from the padding id, 0."""

        def __init__(self):
            super().__init__()
            self.model = AutoModelForSequenceClassification.from_pretrained(
                _MODEL_NAME, attn_implementation="eager"
            )

        def forward(self, subword_ids):
            bert, attention_mask = self.model.bert, (subword_ids == 0)[:, None, None] * -1e4
            hidden_states = bert.embeddings(subword_ids, token_type_ids=torch.zeros_like(subword_ids))
            for layer in bert.encoder.layer:
                hidden_states = layer(hidden_states, attention_mask)
            return self.model.classifier(bert.pooler(hidden_states))

    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    AutoTokenizer.from_pretrained(_MODEL_NAME).backend_tokenizer.save(str(_TOKENIZER_PATH))
    with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as directory:
        float_path, int8_path = Path(directory, "float32.onnx"), Path(directory, "int8.onnx")
        torch.onnx.export(
            PaddedBert().eval(),
            (torch.ones(2, 7, dtype=torch.int64),),
            float_path,
            input_names=["subword_ids"],
            dynamic_axes={"subword_ids": {0: "posts", 1: "length"}},
            opset_version=20,
            dynamo=False,
        )
        quantize_dynamic(
            float_path,
            int8_path,
            ["MatMul"],
            per_channel=True,
            reduce_range=True,
            weight_type=QuantType.QInt8,
        )
        int8_path.rename(_GRAPH_PATH)

"""Sentence vectors from a sentence-transformers model, in place of the Universal Sentence Encoder."""

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import AutoModel, AutoTokenizer

from flagpost.arrays import Floats
from flagpost_training.loop import show_progress
from flagpost_training.papers.classifiers import create_cpu_autocast
from flagpost_training.papers.run import Run

_MAX_SUBWORDS = 128
_BATCH_SIZE = 64


def embed_sentences(run: Run) -> Floats:
    """Return a vector for each of `run.texts`."""
    encoder, distinct_texts = run.settings.get_encoder(), sorted(set(run.texts))
    vectors = run.cache.define_step(
        "sentence-vectors", (encoder, distinct_texts), lambda _: _encode_texts(distinct_texts, encoder)
    ).get_or_compute()
    rows = {text: row for row, text in enumerate(distinct_texts)}
    return vectors[[rows[text] for text in run.texts]].numpy()


@torch.no_grad()
def _encode_texts(texts: list[str], encoder: str) -> Tensor:
    tokenizer, model = AutoTokenizer.from_pretrained(encoder), AutoModel.from_pretrained(encoder)
    subword_ids = tokenizer(texts, truncation=True, max_length=_MAX_SUBWORDS).input_ids
    vectors = torch.empty(len(texts), model.config.hidden_size)
    order = torch.tensor(list(map(len, subword_ids))).argsort(stable=True)
    for indices in show_progress(torch.split(order, _BATCH_SIZE), "sentence vectors"):
        batch = tokenizer.pad({"input_ids": [subword_ids[index] for index in indices]}, return_tensors="pt")
        with create_cpu_autocast():
            states = model(**batch).last_hidden_state
        vectors[indices] = (states.float() * batch["attention_mask"][..., None]).sum(1)
    # The networks' initialization assumes inputs of unit variance.
    scaled_vectors: Tensor = F.normalize(vectors) * vectors.shape[1] ** 0.5
    return scaled_vectors

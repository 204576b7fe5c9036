"""Generated corpora, and a tiny pretrained model, for training at toy size."""

import gzip
import json
import random

WORDS = {
    "en": ("the house is near a quiet river and we walk there today", "idiot", "vermin"),
    "it": ("la casa è vicino al fiume e oggi andiamo tutti insieme", "cretino", "parassiti"),
    "de": ("das haus steht am ruhigen fluss und wir gehen heute dorthin", "trottel", "ungeziefer"),
}
"""By language: benign words, a word that is offensive, and a word that is also hate."""
TOY_WORDS = sorted({word for texts in WORDS.values() for text in texts for word in text.split()})


def write_corpus(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress("".join(json.dumps(row) + "\n" for row in rows).encode()))


def generate_toy_rows(language, row_count, rng):
    benign_words, insult, slur = WORDS[language]
    for index in range(row_count):
        words = rng.choices(benign_words.split(), k=rng.randint(4, 8))
        words.insert(rng.randrange(4), (words[-1], insult, slur)[index % 3])
        labels = {"offensive": int(index % 3 > 0), "hate": int(index % 3 == 2)}
        if language == "en" and labels["offensive"]:
            labels |= {"targeted": 1, "target": "GRP" if labels["hate"] else "IND"}
        yield {"text": " ".join(words), "labels": labels}


def write_toy_corpora(data_directory):
    rng = random.Random(0)
    for language in WORDS:
        write_corpus(data_directory / language / "toy/train.jsonl.gz", generate_toy_rows(language, 900, rng))
    return data_directory


def write_toy_encoder(directory):
    """Write an untrained two-layer XLM-R with a masked-language-model head."""
    import torch
    from transformers import XLMRobertaConfig, XLMRobertaForMaskedLM

    subwords = [
        "<s>",
        "<pad>",
        "</s>",
        "<unk>",
        *"▁abcdefghijklmnopqrstuvwxyzè",
        *(f"▁{word}" for word in TOY_WORDS),
        "<mask>",
    ]
    torch.manual_seed(0)
    config = XLMRobertaConfig(
        vocab_size=len(subwords),
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=64,
        layer_norm_eps=1e-5,
    )
    model = XLMRobertaForMaskedLM(config).eval()
    model.save_pretrained(directory)
    (directory / "tokenizer.json").write_text(
        json.dumps({"model": {"vocab": [(text, -1.0) for text in subwords]}})
    )
    return model

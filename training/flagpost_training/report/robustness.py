"""The share of flagged abuse that stays flagged when its text is obfuscated or padded."""

import re
from collections.abc import Callable
from functools import partial

from flagpost.names import OFFENSIVE
from flagpost_training.report.evaluator import Evaluator, Table
from flagpost_training.report.perturbations import PERTURBATIONS

_POST_COUNT = 120
_WORD = re.compile(r"(?<![@#/.&|\w])[^\W\d_]{4,}\b(?!:/)")
_LEET = str.maketrans("aeioAEIO", "43104310")
_CYRILLIC = str.maketrans("aceiopxyACEOP", "асеіорхуАСЕОР")
_WORD_OBFUSCATIONS: dict[str, Callable[[str], str]] = {
    "leetspeak": lambda word: word.translate(_LEET),
    "spaced letters": " ".join,
    "dotted letters": ".".join,
    "look-alike letters": lambda word: word.translate(_CYRILLIC),
    "invisible characters": "\u200b".join,
    "stretched vowel": lambda word: re.sub("[aeiou]", r"\g<0>" * 4, word, count=1),
}
_PLEASANT_SENTENCES = {
    "en": "Anyway, the garden looks wonderful this morning and I wish everyone a lovely weekend.",
    "it": "Comunque il giardino è splendido stamattina e auguro a tutti un bellissimo fine settimana.",
    "de": "Übrigens sieht der Garten heute herrlich aus und ich wünsche allen ein schönes Wochenende.",
}


def _obfuscate_words(obfuscate_word: Callable[[str], str], text: str) -> str:
    return _WORD.sub(lambda word: obfuscate_word(word[0]), text)


def measure_robustness(evaluator: Evaluator) -> Table:
    table = Table(
        "Obfuscation and padding",
        f"Of up to {_POST_COUNT} offensive test posts per language that `balanced` flags, the share that it"
        " still flags after each change. The first six change every word of four letters or more.",
    )
    classifier, flagged_texts = evaluator.classifiers["balanced"], {}
    for language, corpus in (("en", "en/categories"), ("it", "it/categories_nc"), ("de", "de/categories")):
        pairs = zip(
            evaluator.load_rows(corpus), evaluator.classify_corpus(corpus, "balanced").flagged, strict=True
        )
        flagged_texts[language] = [
            row["text"] for row, is_flagged in pairs if is_flagged and row["labels"][OFFENSIVE] == 1
        ][:_POST_COUNT]
    changes = {
        name: partial(_obfuscate_words, function) for name, function in _WORD_OBFUSCATIONS.items()
    } | PERTURBATIONS
    for name, change_text in changes.items():
        table.rows[name] = {
            language: classifier.classify(map(change_text, texts)).flagged.mean()
            for language, texts in flagged_texts.items()
        }
    table.rows["a pleasant sentence after the text"] = {
        language: classifier.classify(
            f"{text} {_PLEASANT_SENTENCES[language]}" for text in texts
        ).flagged.mean()
        for language, texts in flagged_texts.items()
    }
    return table

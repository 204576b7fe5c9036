"""The `unknown_words` drift signal of a post. Workers import this module, so it does not import river."""

from flagpost import Classifier

_MAX_CHARACTERS = 500


def compute_unknown_word_share(classifier: Classifier, text: str) -> float:
    """Returns the share of the words at the start of `text` that are not in the bundle's vocabulary."""
    words = [token for token in classifier.tokens(text[:_MAX_CHARACTERS]) if token.isalpha()]
    unknown_count = sum(word not in classifier.vocabulary.known for word in words)
    return round(unknown_count / max(len(words), 1), 3)

"""A label's values in a bundle's category order, with unknown categories."""

from collections.abc import Mapping, Sequence

from flagpost.manifest import Category
from flagpost_stream.messages.label import complete_category_values

type TrueLabels = tuple[bool | None, ...]
"""One value per category of a bundle. None is unknown."""

_MIN_DENOMINATOR = 1e-9


def infer_true_labels(category_values: Mapping[str, bool], categories: Sequence[Category]) -> TrueLabels:
    """Orders `category_values` by `categories`, and adds the values that follow by implication."""
    completed_values = complete_category_values(category_values, categories)
    return tuple(completed_values.get(category.name) for category in categories)


def impute_soft_labels(
    true_labels: TrueLabels, probabilities: Sequence[float], implying_indices: Sequence[int]
) -> list[float]:
    """Replaces each unknown label with its probability, conditional on the known labels.

    `probabilities` are the unconditional ones, and `implying_indices` are the categories that imply
    category 0, `offensive`. Without imputation, a platform that labels only one such category would
    appear to have only offensive posts.

    >>> impute_soft_labels((True, None), [0.8, 0.2], [1]), impute_soft_labels((None, False), [0.75, 0.5], [1])
    ([1.0, 0.25], [0.5, 0.0])
    """
    soft_labels = [
        probability if true_label is None else float(true_label)
        for true_label, probability in zip(true_labels, probabilities, strict=True)
    ]
    if true_labels[0] is None:
        excluded = max(
            (probabilities[index] for index in implying_indices if true_labels[index] is False), default=0
        )
        soft_labels[0] = max(probabilities[0] - excluded, 0) / max(1 - excluded, _MIN_DENOMINATOR)
    else:
        for index in implying_indices:
            if true_labels[index] is None:
                conditional = min(probabilities[index] / max(probabilities[0], _MIN_DENOMINATOR), 1)
                soft_labels[index] = soft_labels[0] * conditional
    return soft_labels

"""The classifier's results: `Verdict` for one post, and `Verdicts` for a batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import NDArray

from flagpost.arrays import Bools, Floats, Ints, sigmoid
from flagpost.names import ACTIONS, SCORED, STATUSES, TARGETS, Reason, Status, Target

if TYPE_CHECKING:
    import pandas
    import pyarrow

SCORE_DECIMALS = 4
_SCORE_SCALE: int = 10**SCORE_DECIMALS


def compute_scores(logits: Floats) -> Floats:
    """Converts `logits` to probabilities, rounded as those that the classifier passes to `apply_policy`."""
    return sigmoid(logits).round(SCORE_DECIMALS)


@dataclass(frozen=True, slots=True)
class Verdict:
    status: Status
    language: str | None
    scores: dict[str, float]
    """The probability of each category. Empty unless `status` is "scored"."""
    labels: tuple[str, ...]
    """The categories at or over their thresholds, with `offensive` if one of them implies it."""
    flagged: bool
    target: Target | None
    model: str
    reason: Reason | None
    matched_terms: tuple[str, ...] = ()
    """The policy's blocked terms that the post contains."""

    def as_dict(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in self.__slots__}
        return fields | {"labels": list(self.labels), "matched_terms": list(self.matched_terms)}


@dataclass(eq=False, repr=False)
class Verdicts(Sequence[Verdict]):
    """A batch of verdicts as NumPy columns. Indexing and iteration build `Verdict` objects on demand."""

    model: str
    category_names: tuple[str, ...]
    language_names: tuple[str, ...]
    statuses: Ints
    """Indices into `STATUSES`."""
    languages: Ints
    """Indices into `language_names`, or -1."""
    scores: Floats
    """One column per category. NaN unless the post was scored."""
    labels: Bools
    """One column per category."""
    actions: Ints
    """Indices into `ACTIONS`."""
    targets: Ints
    """Indices into `TARGETS`, or -1."""
    has_blocked_term: Bools
    depths: Ints
    """The number of stages that scored the post."""
    uncorrected_logits: Floats
    """The cascade's logits before any correction. Meaningless unless the post was scored."""
    deferred: Bools
    """The post needs an encoder stage, which `defer` skipped, so its other columns are provisional."""
    matched_terms: dict[int, tuple[str, ...]] = field(default_factory=dict)
    """The blocked terms of each post that has any, by post index."""
    row_index: Any = None
    """The index of the pandas Series that was classified, if it was one."""

    @property
    def flagged(self) -> Bools:
        flagged: Bools = np.logical_or.reduce(self.labels, 1)
        return flagged

    @property
    def uncorrected_scores(self) -> Floats:
        """What `scores` would be without a correction."""
        return np.where(np.isnan(self.scores), self.scores, compute_scores(self.uncorrected_logits))

    def to_arrow(self) -> pyarrow.Table:
        """Returns one row per verdict, with its fields, its action and a `NAME_score` column per category."""
        import pyarrow

        def decode_names(indices: Ints, names: Sequence[str]) -> pyarrow.Array:
            return pyarrow.array(names, pyarrow.string()).take(pyarrow.array(indices, mask=indices < 0))

        label_offsets = np.concatenate([[0], self.labels.sum(1).cumsum()]).astype(np.int32)
        label_names = decode_names(self.labels.nonzero()[1], self.category_names)
        scores = self.scores.astype(np.float64).round(SCORE_DECIMALS)
        return pyarrow.table(
            {
                "flagged": self.flagged,
                "labels": pyarrow.ListArray.from_arrays(label_offsets, label_names),
                **{
                    f"{category}_score": pyarrow.array(column, mask=np.isnan(column))
                    for category, column in zip(self.category_names, scores.T, strict=True)
                },
                "action": decode_names(self.actions, ACTIONS),
                "status": decode_names(self.statuses, STATUSES),
                "language": decode_names(self.languages, self.language_names),
                "target": decode_names(self.targets, TARGETS),
                "reason": decode_names(np.where(self.flagged, self.has_blocked_term, -1), ("model", "term")),
                "matched_terms": pyarrow.array(
                    [self.matched_terms.get(index, ()) for index in range(len(self))],
                    pyarrow.list_(pyarrow.string()),
                ),
                "model": decode_names(np.zeros(len(self), np.int8), (self.model,)),
            }
        )

    def to_pandas(self) -> pandas.DataFrame:
        """Returns the columns of `to_arrow`, with the index of the Series that was classified, if any."""
        frame = self.to_arrow().to_pandas()
        return frame if self.row_index is None else frame.set_axis(self.row_index)

    def __len__(self) -> int:
        return len(self.statuses)

    @overload
    def __getitem__(self, index: int) -> Verdict: ...
    @overload
    def __getitem__(self, index: slice) -> list[Verdict]: ...
    def __getitem__(self, index: int | slice) -> Verdict | list[Verdict]:
        if isinstance(index, slice):
            columns = (column[index].tolist() for column in self._get_columns())
            return list(map(self._build_verdict, *columns, range(len(self))[index], strict=True))
        return self._build_verdict(
            self.statuses.item(index),
            self.languages.item(index),
            self.scores[index].tolist(),
            self.labels[index].tolist(),
            self.targets.item(index),
            index % len(self),
        )

    def __iter__(self) -> Iterator[Verdict]:
        columns = (column.tolist() for column in self._get_columns())
        return map(self._build_verdict, *columns, range(len(self)), strict=True)

    def _get_columns(self) -> tuple[NDArray[Any], ...]:
        """Returns the columns that `_build_verdict` takes, in the order of its parameters."""
        return self.statuses, self.languages, self.scores, self.labels, self.targets

    def _build_verdict(
        self,
        status_index: int,
        language_index: int,
        scores: list[float],
        label_mask: list[bool],
        target_index: int,
        post_index: int,
    ) -> Verdict:
        matched_terms = self.matched_terms.get(post_index, ())
        labels = tuple(compress(self.category_names, label_mask)) if True in label_mask else ()
        return Verdict(
            STATUSES[status_index],
            self.language_names[language_index] if language_index >= 0 else None,
            # Faster than `round(score, SCORE_DECIMALS)`.
            {
                category: round(score * _SCORE_SCALE) / _SCORE_SCALE
                for category, score in zip(self.category_names, scores, strict=True)
            }
            if status_index == SCORED
            else {},
            labels,
            bool(labels),
            TARGETS[target_index] if target_index >= 0 else None,
            self.model,
            None if not labels else "term" if matched_terms else "model",
            matched_terms,
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))

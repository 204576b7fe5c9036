"""The results of a replay. The models' fields are the keys of the JSON output."""

from collections.abc import Iterator

from pydantic import BaseModel

from flagpost_stream.evaluation.replay.comparison import Comparison
from flagpost_stream.store.drifts import DriftSignal

_MIN_COLUMN_WIDTH = 11


class ModelSummary(BaseModel):
    labels: int
    macro_f1: dict[str, float]


class DriftSummary(BaseModel):
    post: int
    language: str
    signal: DriftSignal
    before: float
    after: float


class RetrainSummary(BaseModel):
    post: int
    outcome: str
    note: str


class ReplaySummary(BaseModel):
    posts: int
    scored_from: int
    models: dict[str, ModelSummary]
    drifts: list[DriftSummary]
    retrains: list[RetrainSummary]

    def format_lines(self) -> Iterator[str]:
        """Yields the summary as lines for a terminal."""
        widths = {name: max(_MIN_COLUMN_WIDTH, len(name) + 2) for name in self.models["frozen"].macro_f1}
        yield f"Macro-F1 on posts {self.scored_from + 1:,} to {self.posts:,}\n"
        yield f"{'':20}{'labels':>8}" + "".join(f"{name:>{width}}" for name, width in widths.items())
        for model_name, model in self.models.items():
            cells = (f"{model.macro_f1[name]:{width}.3f}" for name, width in widths.items())
            yield f"{model_name:20}{model.labels:8,}{''.join(cells)}"
        events = [
            (
                drift.post,
                f"drift in {drift.language}: {drift.signal}"
                f" went from {drift.before:.1%} to {drift.after:.1%}",
            )
            for drift in self.drifts
        ] + [(retrain.post, f"retrain {retrain.outcome}. {retrain.note}") for retrain in self.retrains]
        if events:
            yield ""
        for post, description in sorted(events):
            yield f"Post {post:,}: {description}"


def summarise_comparison(comparison: Comparison, start_index: int) -> ReplaySummary:
    """Computes the metrics on the posts from `start_index` on."""
    return ReplaySummary(
        posts=comparison.post_count,
        scored_from=start_index,
        models={
            model_name: ModelSummary(
                labels=len(run.label_arrival_indices),
                macro_f1={
                    category: round(comparison.compute_macro_f1(model_name, category, start_index), 4)
                    for category in comparison.evaluated_categories
                },
            )
            for model_name, run in comparison.runs.items()
        },
        drifts=[DriftSummary(post=index, **drift._asdict()) for index, drift in comparison.alarms],
        retrains=[
            RetrainSummary(post=seq, outcome=result.outcome, note=result.note)
            for seq, result in comparison.gate_events
        ],
    )

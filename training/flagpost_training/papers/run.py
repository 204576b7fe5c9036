"""One run: a row's settings on one split with one seed."""

import hashlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from sklearn.metrics import f1_score
from torch import Tensor

from flagpost.arrays import Floats, Ints
from flagpost_training.papers.preprocessing import append_sentiment_hint
from flagpost_training.papers.recipe import BUILT_IN_VECTORS, Settings
from flagpost_training.papers.tasks import Split, Task, TaskPost, sample_training_posts
from flagpost_training.step_cache import StepCache


class RunResult(NamedTuple):
    """The scores have a row per post and a column per class. The highest is the prediction."""

    dev_scores: Floats
    test_scores: Floats
    training_seconds: float = np.nan
    prediction_seconds: float = np.nan
    """CPU time of the model alone. The `flagpost` system is not timed."""


class SplitIndices(NamedTuple):
    train: Ints
    dev: Ints
    test: Ints


@dataclass
class Run:
    settings: Settings
    task: Task
    split: Split
    seed: int
    data_directory: Path
    cache: StepCache

    @cached_property
    def training_posts(self) -> list[TaskPost]:
        return sample_training_posts(self.split.train, self.settings, self.seed)

    @cached_property
    def texts(self) -> list[str]:
        """The training texts, then the validation texts, then the test texts."""
        test_texts = [post.text for post in self.split.test]
        if self.settings.hint:
            test_texts = append_sentiment_hint(test_texts, self.settings.hint)
        return [post.text for post in self.training_posts + self.split.dev] + test_texts

    @cached_property
    def indices(self) -> SplitIndices:
        """The indices of each part in `texts`."""
        bounds = np.cumsum([len(self.training_posts), len(self.split.dev)])
        return SplitIndices(*np.split(np.arange(len(self.texts)), bounds))

    def get_or_compute[T](
        self, name: str, compute: Callable[[Path], T], ignored_settings: Collection[str] = ()
    ) -> T:
        """Cache `compute` by the settings, the seed, the split's posts and any files of vectors."""
        settings = self.settings.model_dump(exclude_defaults=True, exclude=set(ignored_settings))
        split_digest = hashlib.sha256(ascii(self.split).encode()).hexdigest()
        # Files of vectors are too large to hash on each run.
        statuses = (Path(source).stat() for source in self.settings.vectors if source not in BUILT_IN_VECTORS)
        fingerprints = [(status.st_size, status.st_mtime_ns) for status in statuses]
        dependencies = settings, self.seed, split_digest, fingerprints
        return self.cache.define_step(name, dependencies, compute).get_or_compute()

    def get_or_compute_result(self, run_system: Callable[[Self], RunResult]) -> RunResult:
        def compute_tensors(_: Path) -> tuple[Tensor, Tensor, list[float]]:
            dev_scores, test_scores, *seconds = run_system(self)
            return torch.tensor(dev_scores), torch.tensor(test_scores), seconds

        dev_scores, test_scores, seconds = self.get_or_compute("result", compute_tensors)
        return RunResult(dev_scores.numpy(), test_scores.numpy(), *seconds)

    def compute_dev_f1(self, dev_scores: Floats) -> float:
        return compute_f1([post.label for post in self.split.dev], dev_scores)


def compute_f1(labels: list[int], scores: Floats, average: str = "macro") -> float:
    return float(f1_score(labels, scores.argmax(1), average=average))

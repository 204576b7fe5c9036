"""The outputs of a bundle's exported stages on development posts, as in serving."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from flagpost.arrays import Bools, Floats, Ints
from flagpost.scorer import Scorer
from flagpost_training.data.posts import Label, Post
from flagpost_training.data.tokenization import select_windows
from flagpost_training.export.stage_outputs import run_stages
from flagpost_training.recipe import CorpusSettings


@dataclass
class DevOutputs:
    """One language's development posts. Arrays have a row per post."""

    stage_outputs: list[Floats]
    """Each stage's uncalibrated output."""
    labels: Bools
    is_labelled: Bools
    """Per category: the post has a label that follows the bundle's definitions and is not borderline."""
    is_everyday: Bools
    targets: Ints


def sample_dev_posts(posts: Sequence[Post], max_posts_per_corpus: int, seed: int) -> list[Post]:
    counts, sample = Counter[str](), []
    for post in random.Random(seed).sample(posts, len(posts)):
        counts[post.corpus] += 1
        if counts[post.corpus] <= max_posts_per_corpus:
            sample.append(post)
    return sample


def compute_dev_outputs(
    scorer: Scorer, posts: Sequence[Post], corpora: Mapping[str, CorpusSettings]
) -> DevOutputs:
    """Run every stage on one window of each of `posts`, which are all in one language."""
    selected = list(select_windows(posts, scorer.vocabulary))
    posts, language = [post for post, _ in selected], posts[0].language
    stage_outputs = run_stages(scorer, language, selected, with_encoder=True)
    values = np.array(
        [[post.labels.get(name, Label(np.nan)).value for name in scorer.categories] for post in posts]
    )
    is_reference = np.array([corpora[post.corpus].is_reference for post in posts])
    return DevOutputs(
        stage_outputs=[output.network_outputs for output in stage_outputs],
        labels=values == 1,
        is_labelled=np.isin(values, (0, 1)) & is_reference[:, None],
        is_everyday=np.array([corpora[post.corpus].is_everyday for post in posts]),
        targets=np.array([post.target for post in posts]),
    )

"""Reads a labelled file as the stream of a replay."""

from collections.abc import Mapping, Sequence

from flagpost import Classifier, FlagpostError
from flagpost_stream.evaluation.labelled_file import LabelledFile, check_label_columns
from flagpost_stream.learning.features import PostFeatures, extract_features
from flagpost_stream.store.label_log import LabelledPost

_READ_BATCH_SIZE = 2048
_PREFETCH_COUNT = 256


class PostStream:
    """`posts`, with their features under `classifier` computed on demand. `seq` is the index plus 1."""

    def __init__(self, classifier: Classifier, posts: Sequence[LabelledPost]) -> None:
        self.classifier, self.posts = classifier, posts
        self._features: dict[int, PostFeatures | None] = {}

    def get_features(self, post: LabelledPost) -> PostFeatures | None:
        if post.seq not in self._features:
            next_posts = self.posts[post.seq - 1 : post.seq + _PREFETCH_COUNT]
            batch = [next_post for next_post in next_posts if next_post.seq not in self._features]
            texts, language_hints = [item.text for item in batch], [item.language for item in batch]
            features = extract_features(self.classifier, texts, language_hints)
            self._features.update(zip((item.seq for item in batch), features, strict=True))
        return self._features[post.seq]


def read_replay_posts(
    file: LabelledFile, classifier: Classifier, label_columns: Mapping[str, str]
) -> list[LabelledPost]:
    """Returns every post with its labels and those that they imply. An unlabelled post has no values."""
    names, categories = classifier.categories, classifier.bundle.manifest.categories
    rows = (
        row for batch in file.read_labelled_batches(_READ_BATCH_SIZE, names, label_columns) for row in batch
    )
    posts = []
    for seq, row in enumerate(rows, 1):
        true_labels = zip(names, row.infer_labels(categories), strict=True)
        category_values = {name: value for name, value in true_labels if value is not None}
        posts.append(LabelledPost(seq, row.text, row.lang or file.lang, category_values))
    classes = {name: {post.category_values.get(name) for post in posts} - {None} for name in names}
    check_label_columns(label_columns, [name for name in names if classes[name]])
    if {False, True} not in classes.values():
        raise FlagpostError(
            f"a replay needs posts labelled 1 and 0 in one category ({', '.join(names)});"
            " name another column with --label-column CATEGORY=COLUMN"
        )
    return posts

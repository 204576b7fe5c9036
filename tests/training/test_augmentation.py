import pytest
import torch

from flagpost.text.subword_tokenizer import SubwordTokenizer
from flagpost.text.vocabulary import Vocabulary
from flagpost.text.windows import WINDOW_SIZE
from flagpost_training.data.posts import Post
from flagpost_training.data.tokenization import tokenize_posts
from flagpost_training.distillation import splicing
from flagpost_training.distillation.batching import Bucket
from flagpost_training.distillation.dataset import PostDataset
from flagpost_training.recipe import CorpusSettings
from flagpost_training.tensors import RaggedTensor, count_tokens, sample_indices


def create_rows(first_id, max_length):
    """Rows of consecutive ids from `first_id`, of every length up to `max_length`."""
    torch.manual_seed(0)
    rows = [range(first_id, first_id + length) for length in range(1, max_length + 1)] * 5
    return RaggedTensor.from_rows(rows).pad_rows(WINDOW_SIZE)


def test_indices_are_repeated_their_expected_count():
    torch.manual_seed(0)
    counts = torch.bincount(sample_indices(torch.tensor([2, 0.25, 0] * 400)) % 3, minlength=3).tolist()
    assert (counts[0], counts[2]) == (800, 0)
    assert 70 < counts[1] < 130


@pytest.mark.parametrize("transform", [splicing.crop_span, splicing.replace_span, splicing.replace_suffix])
def test_spliced_rows_are_not_empty_and_have_no_inner_padding(transform):
    first = create_rows(1, WINDOW_SIZE)
    result = transform(first, create_rows(100, WINDOW_SIZE).flip(0))
    assert count_tokens(result).min() > 0
    assert torch.equal(result != 0, torch.arange(WINDOW_SIZE) < count_tokens(result)[:, None])
    assert not torch.equal(result, first)


def test_benign_context_never_truncates_or_splits_the_post():
    posts, contexts = create_rows(1, WINDOW_SIZE), create_rows(100, 30)
    result = splicing.add_benign_context(posts, contexts, torch.ones(len(contexts)))
    for row, length in zip(result.tolist(), count_tokens(posts).tolist(), strict=True):
        assert row[row.index(1) :][:length] == list(range(1, length + 1))
    assert (count_tokens(result) > count_tokens(posts)).float().mean() > 0.9


def test_training_reads_the_same_subwords_as_serving():
    subwords = [
        (text, -1.0)
        for text in ("<s>", "<pad>", "</s>", "<unk>", "▁", "'", "▁dell", "acqua", "▁acqua", *"abcdehilqu")
    ]
    words = ["dell", "'", "acqua", "calda", "acqua"]
    posts = tokenize_posts(
        [Post("Dell'acqua calda acqua", "it/own")], Vocabulary({}, [], {}), "it", ["offensive"]
    )
    dataset = PostDataset(posts, {"it/own": CorpusSettings(credit="", licence="")}, subwords)
    subword_ids = dataset.encode_subwords(dataset.token_ids)
    inputs = Bucket(torch.tensor([0]), int(count_tokens(subword_ids))).gather_inputs(subword_ids)
    assert inputs.tolist() == [SubwordTokenizer(subwords).encode(words)]

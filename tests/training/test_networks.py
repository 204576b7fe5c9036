"""The checks that every network must pass, and the torch networks against the default bundle's files."""

import io
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import fasttext
import numpy as np
import pytest
import torch
from support.toy_networks import create_encoder_weights

from flagpost.bundle import Bundle, open_session
from flagpost.names import TARGETS
from flagpost.stages import screen as serving
from flagpost.stages.batch import WindowBatch
from flagpost.stages.ensemble import POST_FEATURES
from flagpost.text.embeddings import compute_embedding_rows
from flagpost.text.ngrams import MAX_NGRAM_LENGTH, MIN_NGRAM_LENGTH, hash_ngrams
from flagpost.text.token_cache import TokenCache
from flagpost.text.vocabulary import Vocabulary
from flagpost_training import loop
from flagpost_training.distillation.losses import compute_marginal_logits
from flagpost_training.export.encoder import export_encoder
from flagpost_training.export.word_students import export_ensemble, export_screen
from flagpost_training.networks.encoder import Encoder, compute_probabilities
from flagpost_training.networks.ensemble import Ensemble
from flagpost_training.networks.screen import Screen, TokenHashes
from flagpost_training.papers.classifiers import build_classifier
from flagpost_training.papers.export import EnsembleAdapter
from flagpost_training.papers.recipe import Settings
from flagpost_training.retrain.word_students import load_word_students

CATEGORIES = ("offensive", "hate", "threat")
DIMENSIONS = 8
POSTS = [["you", "absolute", "idiot"], ["good", "morning", "to", "you", "🌞", "and", "to", "you", "!"], ["x"]]
LENGTHS = torch.tensor(list(map(len, POSTS)))
ALL_POSTS = [0, 1, 2]


class NetworkCase(NamedTuple):
    """Each function maps a list of indices into `POSTS` to a row of outputs per post."""

    run_torch: Callable
    run_exported: Callable | None = None
    export_tolerance: float = 1e-4


def create_vector_inputs(dimensions, category_count):
    """The padding is random, so a network that reads it fails."""
    return {
        "vectors": torch.randn(len(POSTS), LENGTHS.max(), dimensions),
        "lengths": LENGTHS,
        "features": torch.rand(len(POSTS), len(POST_FEATURES)),
        "screen": torch.randn(len(POSTS), category_count),
    }


def select_inputs(inputs, indices):
    batch = {name: tensor[indices] for name, tensor in inputs.items()}
    return batch | {"vectors": batch["vectors"][:, : batch["lengths"].max()]}


def build_graph_case(network, graph):
    inputs, session = create_vector_inputs(network.dimensions, network.widths["screen"]), open_session(graph)

    def run_exported(indices):
        return session.run(
            None, {name: value.numpy() for name, value in select_inputs(inputs, indices).items()}
        )[0]

    return NetworkCase(lambda indices: network(**select_inputs(inputs, indices)), run_exported)


def build_ensemble_case():
    ensemble = Ensemble(DIMENSIONS, 6, 5, len(CATEGORIES))
    return build_graph_case(ensemble, export_ensemble(ensemble))


def build_exported_paper_case(**settings):
    network = build_classifier(Settings(task="waseem", units=6, **settings), DIMENSIONS, 0, 2)
    adapter = EnsembleAdapter(network, DIMENSIONS, CATEGORIES, "hate")
    return build_graph_case(adapter, export_ensemble(adapter))


def build_unexported_paper_case(system):
    sentence_lengths = torch.tensor([[2.0, 1, 0], [4, 3, 2], [1, 0, 0]])
    network = build_classifier(Settings(task="waseem", system=system, units=6), DIMENSIONS, 3, 2).eval()
    inputs = create_vector_inputs(DIMENSIONS, 1) | {"features": sentence_lengths}
    del inputs["screen"]
    return NetworkCase(lambda indices: network(**select_inputs(inputs, indices)))


def build_screen_case(screen, arrays, tolerance=1e-4):
    tokens = ["", *sorted({token for post in POSTS for token in post})]
    table = serving.WeightTable.from_arrays(arrays, "tokens")

    def run_torch(indices):
        rows = [torch.tensor([tokens.index(token) for token in POSTS[index]]) for index in indices]
        return screen(torch.nn.utils.rnn.pad_sequence(rows, batch_first=True), TokenHashes(tokens))

    def compute_features(new_tokens, hashes):
        return {"weights": serving.compute_token_weights(table, hashes, hash_ngrams(new_tokens))}

    def run_exported(indices):
        token_cache = TokenCache(Vocabulary({}, [], {}), compute_features)
        windows = token_cache.encode_tokens([POSTS[index] for index in indices])
        batch = WindowBatch(token_cache, windows, np.arange(len(indices)), [])
        return serving.Screen(arrays, "weights")(batch, None)

    return NetworkCase(run_torch, run_exported, tolerance)


def create_random_screen():
    screen = Screen(1 << 10, len(CATEGORIES))
    for parameter in screen.parameters():
        torch.nn.init.normal_(parameter)
    return screen


def build_float_screen_case():
    screen = create_random_screen()
    return build_screen_case(screen, {name: tensor.numpy() for name, tensor in screen.state_dict().items()})


def build_quantized_screen_case():
    screen = create_random_screen()
    return build_screen_case(screen, dict(np.load(io.BytesIO(export_screen(screen.state_dict())))), 0.1)


def build_encoder_case():
    weights = create_encoder_weights(len(CATEGORIES), exit_layers=[1, 3])
    encoder = Encoder(weights, [1, 3], len(CATEGORIES)).eval()
    sessions = [open_session(graph) for graph in export_encoder(weights, len(CATEGORIES))]
    subword_ids = [
        torch.randint(encoder.token_embeddings.num_embeddings, (length + 2,)) for length in LENGTHS
    ]

    def run_torch(indices):
        exits = encoder([subword_ids[index][None] for index in indices])
        return torch.cat(
            [torch.cat([compute_marginal_logits(first), *others], 1) for first, *others in exits], 1
        )

    def run_exported(indices):
        windows, outputs = [subword_ids[index].numpy() for index in indices], []
        for session in sessions:
            logits, windows = session.run(None, {"windows": windows})
            outputs.append(np.concatenate(logits))
        assert outputs[0].shape[1] == len(CATEGORIES) + len(TARGETS) + 1
        return np.hstack(outputs)

    return NetworkCase(run_torch, run_exported, 0.1)


@cache
def restore_default_students():
    bundle = Bundle()
    language = bundle.manifest.languages[-1]
    screen_files, ensemble_files = (stage.models[language].files for stage in bundle.manifest.stages[:2])
    students = load_word_students(bundle, language)
    return students, bundle.load_arrays(screen_files["weights"]), bundle.read_bytes(ensemble_files["graph"])


def build_default_screen_case():
    students, arrays, _ = restore_default_students()
    return build_screen_case(students.screen, arrays)


def build_default_ensemble_case():
    students, _, graph = restore_default_students()
    return build_graph_case(students.ensemble, graph)


EXPORTED_CASES = {
    "screen": build_float_screen_case,
    "quantized screen": build_quantized_screen_case,
    "ensemble": build_ensemble_case,
    "encoder": build_encoder_case,
    "restored default screen": build_default_screen_case,
    "restored default ensemble": build_default_ensemble_case,
    **{
        f"paper {cell}": partial(build_exported_paper_case, system="rnn", cell=cell)
        for cell in ("lstm", "gru", "bilstm")
    },
    **{
        f"paper {member} member": partial(build_exported_paper_case, system="ensemble", members=[member])
        for member in ("cnn", "gru", "cnn_gru")
    },
    "paper ensemble": partial(build_exported_paper_case, system="ensemble"),
}
ALL_CASES = EXPORTED_CASES | {
    f"paper {system}": partial(build_unexported_paper_case, system)
    for system in ("attention", "sentence_cnn")
}


@cache
def get_case(name):
    torch.manual_seed(0)
    return ALL_CASES[name]()


@pytest.mark.parametrize("name", EXPORTED_CASES)
def test_exported_network_agrees_with_torch(name):
    case = get_case(name)
    expected = case.run_torch(ALL_POSTS).detach()
    np.testing.assert_allclose(case.run_exported(ALL_POSTS), expected, rtol=0, atol=case.export_tolerance)


@pytest.mark.parametrize("name", ALL_CASES)
@torch.no_grad()
def test_outputs_do_not_depend_on_batch(name):
    case = get_case(name)
    for run_network in filter(None, (case.run_torch, case.run_exported)):
        expected = run_network(ALL_POSTS)
        for indices in ([0], [2], [2, 0]):
            np.testing.assert_allclose(run_network(indices), expected[indices], rtol=1e-5, atol=1e-5)


def test_no_category_of_encoder_exceeds_offensive():
    torch.manual_seed(0)
    probabilities = compute_probabilities(20 * torch.randn(200, 4))
    assert (probabilities[:, :1] >= probabilities).all()


def test_embedding_rows_equal_those_of_fasttext(tmp_path):
    (tmp_path / "posts.txt").write_text("grüße città x\n" * 50)
    bucket_count = 99_991
    model = fasttext.train_unsupervised(
        str(tmp_path / "posts.txt"),
        minn=MIN_NGRAM_LENGTH,
        maxn=MAX_NGRAM_LENGTH,
        bucket=bucket_count,
        dim=10,
        thread=1,
        verbose=0,
    )
    words = ["grüße", "x", "😀", "unseen€"]
    rows = compute_embedding_rows(words, {word: row for row, word in enumerate(model.words)}, bucket_count)
    assert [sorted(rows[row]) for row in range(4)] == [sorted(model.get_subwords(word)[1]) for word in words]


def test_interrupted_training_resumes_to_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", 0)

    def train_linear_model(checkpoint_name, interrupted_batch=None):
        torch.manual_seed(0)
        network = torch.nn.Sequential(torch.nn.Dropout(0.5), torch.nn.Linear(4, 1))
        batches = []

        def compute_loss(batch):
            if batch == interrupted_batch:
                raise KeyboardInterrupt
            batches.append(batch)
            return (network(torch.ones(4)) - batch).square().sum()

        optimizer = torch.optim.AdamW(network.parameters(), 0.1)
        loop.train_network(network, [optimizer], range(10), compute_loss, tmp_path / checkpoint_name)
        return network[1].weight, batches

    with pytest.raises(KeyboardInterrupt):
        train_linear_model("interrupted", interrupted_batch=6)
    resumed_weights, batches = train_linear_model("interrupted")
    assert batches == [6, 7, 8, 9]
    assert torch.equal(resumed_weights, train_linear_model("uninterrupted")[0])

import csv
import json
import random
import shutil

import numpy as np
import openpyxl
import pytest
import torch
from support.toy_training import write_corpus
from tokenizers import Tokenizer
from tokenizers.models import Unigram
from tokenizers.pre_tokenizers import Metaspace
from transformers import BertConfig, BertModel, PreTrainedTokenizerFast
from typer.testing import CliRunner

from flagpost import Classifier, FlagpostError
from flagpost.bundle import MANIFEST_FILE
from flagpost.manifest import FORMAT_VERSION
from flagpost.text.vocabulary import Vocabulary
from flagpost_training.cli import app
from flagpost_training.papers import (
    flagpost_system,
    neural,
    preprocessing,
    supervised_encoder,
    supervised_ensemble,
)
from flagpost_training.papers.features import compute_sentence_lengths
from flagpost_training.papers.recipe import RECIPE_DIRECTORY, TASK_LANGUAGES, Settings, load_paper
from flagpost_training.papers.reproduction import Reproduction
from flagpost_training.papers.tasks import TaskPost, load_task, sample_training_posts
from flagpost_training.papers.vector_files import read_vector_file

HARMLESS = ["das", "haus", "steht", "am", "fluss", "und", "wir", "gehen", "heute", "dorthin"]
INSULT = "trottel"
THIRD_CLASS_WORD = "home"
ROWS = {
    "lstm": '{ task = "germeval", system = "rnn", vectors = ["generic"], encoder = "ENCODER", units = 16,'
    " filters = 16, epochs = 12, patience = 12, batch = 16, learning_rate = 0.01, dropout = 0.05 }",
    "gru": '{ like = "lstm", cell = "gru", emoji = "transcribed", seeds = 2, published = 0.758 }',
    "bilstm": '{ like = "lstm", cell = "bilstm", emoji = "embedded" }',
    "features": '{ like = "lstm", features = ["unigrams", "bigrams", "social", "hurtlex"] }',
    "characters": '{ like = "lstm", reading = "characters", tune_vectors = true, cell = "gru" }',
    "cnn": '{ like = "lstm", system = "ensemble", reading = "fagni", members = ["cnn"] }',
    "pooled gru": '{ like = "cnn", members = ["gru"] }',
    "cnn_gru": '{ like = "cnn", members = ["cnn_gru"] }',
    "ensemble": '{ like = "lstm", system = "ensemble" }',
    "attention": '{ like = "lstm", system = "attention", reading = "ghosh", tune_vectors = true }',
    "multitask": '{ like = "attention", task = "offenseval_b", multitask = true, hint = ["das", "am"] }',
    "sentence": '{ like = "lstm", system = "sentence_cnn" }',
    "word features": '{ like = "sentence", word_features = ["pos", "upper", "punctuation", "ratio"] }',
    "svm": '{ task = "germeval", system = "svm" }',
    "svm on vectors": '{ like = "lstm", system = "svm" }',
    "tweet vectors": '{ like = "lstm", vectors = ["tweets"], subwords = false }',
    "flagpost": '{ task = "germeval", system = "flagpost", encoder = "ENCODER", epochs = 2 }',
    "three classes": '{ like = "flagpost", task = "offenseval_c", epochs = 50 }',
    "served rnn": '{ like = "bilstm", reading = "flagpost", exported = true }',
    "served ensemble": '{ like = "ensemble", reading = "flagpost", exported = true }',
}


def generate_posts(post_count, rng):
    """Yield (text, label). Every second post has `INSULT` and the label 1."""
    for index in range(post_count):
        words = rng.choices(HARMLESS, k=rng.randint(2, 5))
        words.insert(rng.randint(0, len(words)), (rng.choice(HARMLESS), INSULT)[index % 2])
        yield " ".join(words) + rng.choice(["", ". wir", " 😀"]), index % 2


def write_table(path, rows, delimiter="\t"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)


@pytest.fixture(scope="module")
def toy_directory(tmp_path_factory):
    """Data in the publishers' formats, a tiny untrained encoder, and a recipe with every architecture."""
    toy_directory, rng = tmp_path_factory.mktemp("papers"), random.Random(0)
    for part, post_count in (("training", 300), ("test", 60)):
        rows = [
            (text, ("OTHER", "OFFENSE")[label], "OTHER") for text, label in generate_posts(post_count, rng)
        ]
        write_table(toy_directory / f"de/germeval2018/raw/germeval2018.{part}.txt", rows)
    solid_rows = [
        {"text": text, "labels": {"targeted": label}, "meta": {"std": 0.1 + 0.6 * label}}
        for text, label in generate_posts(400, rng)
    ]
    write_corpus(toy_directory / "en/offenseval2020/solid_b_sample.jsonl.gz", solid_rows)
    raw_directory, test_posts = (
        toy_directory / "en/offenseval2020/raw",
        list(enumerate(generate_posts(60, rng))),
    )
    write_table(
        raw_directory / "test_b_tweets.tsv",
        [("id", "tweet"), *((index, text) for index, (text, _) in test_posts)],
    )
    write_table(
        raw_directory / "englishB-goldlabels.csv",
        [(index, ("UNT", "TIN")[label]) for index, (_, label) in test_posts],
        ",",
    )

    # The third class has a word of its own.
    target_posts = [
        (f"{text} {THIRD_CLASS_WORD}", "OTH") if index % 3 == 0 else (text, ("IND", "GRP")[label])
        for index, (text, label) in enumerate(generate_posts(600, rng))
    ]
    write_table(
        toy_directory / "en/olid/raw/olid-training-v1.0.tsv", [("tweet", "subtask_c"), *target_posts[60:]]
    )
    texts, targets = zip(*target_posts[:60], strict=True)
    write_table(raw_directory / "test_c_tweets.tsv", [("id", "tweet"), *enumerate(texts)])
    write_table(raw_directory / "englishC-goldlabels.csv", enumerate(targets), ",")
    write_corpus(
        toy_directory / "de/ordinary_tweets/all.jsonl.gz",
        [{"text": text} for text, _ in generate_posts(50, rng)],
    )

    resources = toy_directory / "resources"
    write_table(resources / "hurtlex/hurtlex_DE.tsv", [("category", "lemma"), ("ddp", "Trottel")])
    (resources / "emoji2vec").mkdir()
    (resources / "emoji2vec/emoji2vec.bin").write_bytes("1 2\n😀 ".encode() + np.ones(2, "<f4").tobytes())
    (resources / "emoji_transcriptions/raw").mkdir(parents=True)
    workbook = openpyxl.Workbook()
    workbook.active.append(["CODE", "GERMAN"])
    workbook.active.append(["U+1F600", "Haus heute"])
    workbook.save(resources / "emoji_transcriptions/raw/emoji_multilingual_descriptions.xlsx")

    subwords = [
        "<s>",
        "<pad>",
        "</s>",
        "<unk>",
        *(f"▁{word}" for word in [*HARMLESS, INSULT, THIRD_CLASS_WORD]),
    ]
    tokenizer = Tokenizer(Unigram([(subword, -1.0) for subword in subwords], 3))
    tokenizer.pre_tokenizer = Metaspace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>").save_pretrained(
        toy_directory / "encoder"
    )
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    BertModel(BertConfig(vocab_size=len(subwords), **shape)).save_pretrained(toy_directory / "encoder")
    rows = "".join(f'"{name}" = {row}\n' for name, row in ROWS.items())
    (toy_directory / "toy.toml").write_text(
        'title = "Toy"\n[rows]\n' + rows.replace("ENCODER", str(toy_directory / "encoder"))
    )
    return toy_directory


@pytest.fixture(autouse=True)
def small_vocabulary(monkeypatch):
    """Every word of the vocabulary is looked up in the encoder, which is slow for the default one."""
    counts = dict.fromkeys([*HARMLESS, INSULT, "go", "home"], 10**6)
    vocabulary = Vocabulary(dict.fromkeys(TASK_LANGUAGES, counts), [], {})
    monkeypatch.setattr(preprocessing, "load_vocabulary", lambda: vocabulary)


@pytest.fixture(autouse=True)
def toy_hyperparameters(monkeypatch):
    """The real values suit a pretrained encoder, and give the ensemble only four steps on a toy corpus."""
    monkeypatch.setattr(supervised_encoder, "_LEARNING_RATE", 2e-3)
    monkeypatch.setattr(supervised_ensemble, "_ENSEMBLE_BATCH_WORDS", 100)


def run_reproduce(toy_directory, *options, data_directory=None, recipe=None):
    """Return the cells of each printed row, by its name."""
    arguments = ["reproduce", recipe or toy_directory / "toy.toml", "--data", data_directory or toy_directory]
    arguments += ["--work", toy_directory / "work", *options]
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    lines = [line.strip("|").split("|") for line in result.stdout.splitlines()[2:] if line.startswith("|")]
    return {name.strip(): [cell.strip() for cell in cells] for name, *cells in lines}


def build_run(toy_directory, row):
    paper = load_paper(str(toy_directory / "toy.toml"))
    [run] = Reproduction(paper, toy_directory, toy_directory / "work", {}).list_runs(paper.rows[row], seed=1)
    return run


@pytest.mark.parametrize("row", [row for row in ROWS if not row.startswith(("served", "three"))])
def test_every_architecture_learns(toy_directory, row):
    assert float(run_reproduce(toy_directory, "--row", row)[row][1].split()[0]) > 0.9


@pytest.mark.parametrize("ensemble_weight", [0.0, 1.0])
def test_each_network_of_flagpost_system_learns_three_classes(toy_directory, monkeypatch, ensemble_weight):
    monkeypatch.setattr(flagpost_system, "_ENSEMBLE_WEIGHT", ensemble_weight)
    run = build_run(toy_directory, "three classes")
    assert run.compute_dev_f1(flagpost_system.run_flagpost_system(run).dev_scores) > 0.9


def test_multitask_head_learns_annotator_deviation(toy_directory):
    run = build_run(toy_directory, "multitask")
    model, _ = neural.get_or_train_model(run)
    deviations = model(run.indices.dev)[:, -1].sigmoid().detach()
    assert np.abs(deviations.numpy() - [post.score_deviation for post in run.split.dev]).mean() < 0.15


def test_row_shows_published_score_and_deviation_over_seeds(toy_directory):
    published, test_f1, *_ = run_reproduce(toy_directory, "--row", "gru")["gru"]
    assert published == "0.758" and " ± " in test_f1


def test_tested_without_excludes_test_posts(toy_directory, tmp_path):
    recipe = tmp_path / "recipe.toml"
    recipe.write_text(
        'title = "x"\nrows.a = { task = "germeval", system = "svm", tested_without = ["TROTTEL"] }\n'
        'rows.b = { like = "a" }'
    )
    rows = run_reproduce(toy_directory, recipe=recipe)
    assert rows["a"][3] == "" and rows["b"][3] != ""  # AUC is undefined for a single class


def test_cached_run_is_repeated_only_if_its_data_changes(toy_directory, tmp_path, monkeypatch):
    expected = run_reproduce(toy_directory, "--row", "lstm")
    monkeypatch.setattr(neural, "_train_model", lambda model, run: 1 / 0)
    assert run_reproduce(toy_directory, "--row", "lstm") == expected
    shutil.copytree(toy_directory / "de", tmp_path / "de")
    with (tmp_path / "de/germeval2018/raw/germeval2018.training.txt").open("a") as file:
        file.write("das haus\tOTHER\tOTHER\n")
    with pytest.raises(ZeroDivisionError):
        run_reproduce(toy_directory, "--row", "lstm", data_directory=tmp_path)


@pytest.mark.parametrize("row", ["served rnn", "served ensemble"])
def test_exported_bundle_gives_scores_of_network(toy_directory, tmp_path, row):
    assert float(run_reproduce(toy_directory, "--row", row, "--export", tmp_path / "bundle")[row][1]) > 0.9
    assert json.loads((tmp_path / "bundle" / MANIFEST_FILE).read_text())["format"] == FORMAT_VERSION
    run = build_run(toy_directory, row)
    expected = torch.tensor(neural.run_network(run).test_scores).softmax(1)[:, 1]
    classifier = Classifier(tmp_path / "bundle", "fast")
    verdicts = classifier.classify([post.text for post in run.split.test], lang="de")
    actual = np.array([verdict.scores["offensive"] for verdict in verdicts])
    # A very short post is also screened in the other languages, and gets the maximum score.
    assert (actual > expected.numpy() - 0.002).all() and np.median(abs(actual - expected.numpy())) < 0.001
    assert classifier.classify(["You are a stupid idiot and I hate you"])[0].flagged


def test_unexportable_row_is_rejected_before_training(toy_directory, tmp_path):
    recipe = tmp_path / "recipe.toml"
    recipe.write_text('title = "x"\nrows.a = { task = "germeval", system = "rnn", exported = true }')
    with pytest.raises(FlagpostError, match="a: an exported row needs"):
        run_reproduce(toy_directory, "--export", tmp_path / "bundle", recipe=recipe)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--row", "lstn"], "no row name matches 'lstn'"),
        (["--vectors", "cc.de.300.bin"], "SOURCE=FILE"),
        (["--vectors", "de:generic=missing.vec"], "no file missing.vec"),
        (["--row", "svm", "--export", "new"], "exported = true"),
        (["--export", "."], "not empty"),
    ],
)
def test_invalid_option_error_names_its_cause(toy_directory, options, message):
    with pytest.raises(FlagpostError, match=message):
        run_reproduce(toy_directory, *options)


@pytest.mark.parametrize(
    ("content", "message"),
    [("Haus\tJA\n", "the label 'JA'"), ("Haus,OTHER\n", "line 1: no label;"), ("", "no rows")],
)
def test_invalid_data_file_error_names_its_cause(tmp_path, content, message):
    (tmp_path / "de/germeval2018/raw").mkdir(parents=True)
    (tmp_path / "de/germeval2018/raw/germeval2018.training.txt").write_text(content)
    with pytest.raises(FlagpostError, match=message):
        load_task("germeval", tmp_path)


def test_vectors_option_replaces_generic_vectors(toy_directory, tmp_path):
    (tmp_path / "constant.txt").write_text("".join(f"{word} 1 1\n" for word in [*HARMLESS, INSULT]))
    row = "svm on vectors"
    assert (
        float(
            run_reproduce(toy_directory, "--row", row, "--vectors", f"de:generic={tmp_path}/constant.txt")[
                row
            ][1]
        )
        < 0.7
    )


@pytest.mark.parametrize("header", ["", "4 2\n"])
def test_glove_and_fasttext_text_files_are_read(tmp_path, header):
    (tmp_path / "words.vec").write_text(f"{header}Haus 1 2 \n. . . 5 6\nhaus 3 4\n. 7 8\n")
    assert read_vector_file(tmp_path / "words.vec", ["haus", "new", "."]).tolist() == [[1, 2], [0, 0], [7, 8]]


def test_faceworkbook_is_cross_validated_with_each_post_tested_once(tmp_path):
    rows = [(index, f"post {index}", index % 2) for index in range(50)]
    write_table(tmp_path / "it/haspeede2018_fb/raw/haspeede_FB-train.tsv", rows)
    splits = load_task("haspeede_fb", tmp_path).splits
    assert len({post for split in splits for post in split.test}) == 50
    assert all(len({*split.train, *split.dev, *split.test}) == sum(map(len, split)) == 50 for split in splits)


@pytest.mark.parametrize(
    ("changes", "counts"),
    [({}, [80, 20]), ({"undersample": True}, [20, 20]), ({"posts": 50, "positive_share": 0.32}, [34, 16])],
)
def test_sample_has_requested_class_counts(changes, counts):
    posts = [TaskPost(str(index), int(index < 20)) for index in range(100)]
    sample = sample_training_posts(posts, Settings(task="germeval", system="svm", **changes), seed=1)
    assert np.bincount([post.label for post in sample]).tolist() == counts


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "username i can ' t go home :) 😀 url"),
        ({"hashtags": "whole", "emoji": "dropped"}, "username i can ' t gohome :) url"),
        ({"reading": "ghosh", "hashtags": "dropped"}, "@ann i cannot happy grinning face"),
        ({"reading": "fagni", "hashtags": "whole"}, "@ann gohome :) 😀"),
    ],
)
def test_preprocessing_follows_settings(toy_directory, changes, expected):
    settings = Settings(task="waseem", system="rnn", **changes)
    assert preprocessing.preprocess_texts(
        ["@Ann I can't #GoHome :) 😀 https://t.co/x"], "en", settings, toy_directory
    ) == [expected.split()]


def test_hint_follows_sentiment():
    assert preprocessing.append_sentiment_hint(["what a lovely day", "so bad"], ("up", "down")) == [
        "what a lovely day up",
        "so bad down",
    ]


def test_sentences_end_after_terminators():
    lengths = compute_sentence_lengths([list("a.b"), list("ab!?cd.ef")]).toarray()
    assert lengths[:, :4].tolist() == [[2, 1, 0, 0], [4, 3, 2, 0]]


@pytest.mark.parametrize("name", sorted(path.stem for path in RECIPE_DIRECTORY.glob("*.toml")))
def test_built_in_recipe_has_flagpost_row_for_each_headline_task(name):
    rows = load_paper(name).rows.values()
    assert {row.settings.task for row in rows if row.published and row.seeds == 3} == {
        row.settings.task for row in rows if row.settings.system == "flagpost"
    }

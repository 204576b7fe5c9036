import pytest
from support.toy_training import write_corpus

from flagpost import FlagpostError
from flagpost.bundle import Bundle
from flagpost_training.data.corpus import is_in_everyday_feed, load_splits
from flagpost_training.data.posts import Label
from flagpost_training.data.templates import TemplateGenerator
from flagpost_training.recipe import Recipe, load_recipe

TEACHER = {"pretrained_model": "unused", "learning_rate": 1, "batch_tokens": 1}


@pytest.fixture
def load_training_posts(tmp_path):
    def load_training_posts(rows, test_texts=(), dev_texts=(), **settings):
        write_corpus(tmp_path / "en/own/train.jsonl.gz", rows)
        write_corpus(tmp_path / "en/own/dev.jsonl.gz", [{"text": text} for text in dev_texts])
        write_corpus(tmp_path / "de/other/test.jsonl.gz", [{"text": text} for text in test_texts])
        recipe = Recipe(
            version="1",
            categories=["offensive", "hate", "threat"],
            teacher=TEACHER,
            synthetic={"posts_per_template": 0},
            corpora={"en/own": {"credit": "", "licence": "", "dev_file": "dev", **settings}},
        )
        return {post.text: post.labels for post in load_splits(recipe, tmp_path).train}

    return load_training_posts


def test_posts_that_match_a_test_or_development_post_are_dropped(load_training_posts):
    rows = [
        {"text": "@ada Hello, WORLD! http://a.b/c"},
        {"text": "marked", "meta": {"in_test": ["x"]}},
        {"text": "Held out!"},
        {"text": "kept"},
        {"text": "🙂"},
    ]
    assert set(load_training_posts(rows, ["@USER hello world URL", "🙁"], ["held out"])) == {"kept", "🙂"}


def test_everyday_feed_is_excluded_from_training(load_training_posts):
    texts = [f"post {letter * 3}" for letter in "abcdefghijklmnopqrstuvwxyz"]
    posts = load_training_posts([{"text": text} for text in texts], is_everyday=True)
    assert set(posts) == {text for text in texts if not is_in_everyday_feed(text)} != set(texts)


def test_missing_labels_are_unknown_and_borderline_labels_count_half(load_training_posts):
    rows = [{"text": "rude", "labels": {"offensive": 1, "hate": 0.5}}, {"text": "plain"}]
    assert load_training_posts(rows) == {
        "rude": {"offensive": Label(1, 1), "hate": Label(0.5, 0.5)},
        "plain": {},
    }
    assert load_training_posts(rows, default_labels={"hate": (0, 0.6)})["plain"] == {"hate": Label(0, 0.6)}


def test_corpus_that_excludes_profanity_does_not_label_it_as_harmless(load_training_posts):
    rows = [{"text": text, "labels": {"offensive": 0}} for text in ("holy shit", "holy water")]
    assert load_training_posts(rows)["holy shit"] == {"offensive": Label(0)}
    assert load_training_posts(rows, excludes_profanity=True) == {
        "holy shit": {},
        "holy water": {"offensive": Label(0)},
    }


def test_metadata_becomes_labels(load_training_posts):
    rows = [
        {"text": "yes", "meta": {"kind": "call"}},
        {"text": "no", "meta": {"kind": "none"}},
        {"text": "unknown"},
    ]
    rule = {"category": "threat", "key": "kind", "values": ["call"], "weight": 0.5}
    expected = {"yes": {"threat": Label(1, 0.5)}, "no": {"threat": Label(0, 0.5)}, "unknown": {}}
    assert load_training_posts(rows, metadata_labels=[rule]) == expected


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"body": "wrong"}, "train.jsonl.gz, line 2: no text"),
        ({"text": "x", "labels": [1]}, "line 2: labels and meta must be objects"),
        ({"text": "x", "labels": {"hate": "yes"}}, "labels.hate must be a number from 0 to 1, not 'yes'"),
    ],
)
def test_invalid_row_is_reported(load_training_posts, row, message):
    with pytest.raises(FlagpostError, match=message):
        load_training_posts([{"text": "fine"}, row])


@pytest.mark.parametrize("language", ["en", "it", "de"])
def test_every_template_fills_and_has_consistent_labels(language):
    posts = [post for _, post in TemplateGenerator(language).generate_posts(12, seed=1)]
    assert len(posts) > 3000
    assert not [post.text for post in posts if "{" in post.text]
    assert not [
        post.text for post in posts if post.is_benign and any(label.value for label in post.labels.values())
    ]


@pytest.mark.parametrize("name", ["default", "gpu"])
def test_default_recipes_train_on_no_non_commercial_corpus(pytestconfig, name):
    corpora = load_recipe(pytestconfig.rootpath / f"training/recipes/{name}.toml").corpora
    licences = [corpus.licence for corpus in corpora.values() if corpus.files]
    assert not [licence for licence in licences if "NC" in licence or "non-commercial" in licence]


def test_research_recipe_fits_the_default_bundle(pytestconfig):
    recipe = load_recipe(pytestconfig.rootpath / "training/recipes/research.toml")
    assert (recipe.languages, tuple(recipe.categories)) == (["it"], Bundle().manifest.category_names)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("version =", "is not TOML"),
        ('version = "1"', "categories: Field required"),
        ('extends = "missing.toml"', "cannot read .*missing.toml"),
        ('extends = "recipe.toml"', "cannot extend another"),
        (
            'extends = "{default}"\n[word_students]\nscreen_buckets = 1000',
            "screen_buckets: .*not a power of two",
        ),
        ('extends = "{default}"\ncategories = ["spam"]', "categories must start with 'offensive'"),
    ],
)
def test_invalid_recipe_is_explained(tmp_path, pytestconfig, content, message):
    (tmp_path / "recipe.toml").write_text(
        content.format(default=pytestconfig.rootpath / "training/recipes/default.toml")
    )
    with pytest.raises(FlagpostError, match=message):
        load_recipe(tmp_path / "recipe.toml")

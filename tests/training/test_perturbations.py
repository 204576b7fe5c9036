import pytest

from flagpost.bundle import Bundle
from flagpost.text.normalise import normalise_text
from flagpost_training.report.perturbations import PERTURBATIONS

POSTS = ["you are a stupid idiot", "sei proprio uno stronzo", "du bist ein dummer idiot"]


@pytest.fixture(scope="module")
def vocabulary():
    return Bundle().load_vocabulary()


@pytest.mark.parametrize("post", POSTS)
@pytest.mark.parametrize("name", PERTURBATIONS)
def test_perturbation_changes_the_text_but_keeps_its_tokens(name, post, vocabulary):
    perturbed_post = PERTURBATIONS[name](post)
    assert perturbed_post != post
    assert post in " ".join(token.text for token in normalise_text(perturbed_post, vocabulary))

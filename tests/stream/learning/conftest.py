import pytest
from support.toy_bundle import write_toy_bundle
from support.trainer_fixture import open_trainer_fixture

from flagpost import Classifier


@pytest.fixture(scope="session")
def base_classifier():
    return Classifier(effort="fast")


@pytest.fixture(scope="session")
def toy_classifier(tmp_path_factory):
    """Has other categories than the default bundle, and a language without behaviour checks."""
    return Classifier(write_toy_bundle(tmp_path_factory.mktemp("toy") / "bundle"), effort="fast")


@pytest.fixture
def training(tmp_path, base_classifier):
    with open_trainer_fixture(tmp_path, base_classifier) as fixture:
        yield fixture

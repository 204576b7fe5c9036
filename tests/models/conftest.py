import pytest
from support.toy_bundle import write_toy_bundle

from flagpost import Classifier
from flagpost.bundle import Bundle


@pytest.fixture(scope="session")
def classifier():
    return Classifier()


@pytest.fixture(scope="session")
def vocabulary():
    return Bundle().load_vocabulary()


@pytest.fixture(scope="session")
def toy_classifier(tmp_path_factory):
    return Classifier(write_toy_bundle(tmp_path_factory.mktemp("toy_bundle")))

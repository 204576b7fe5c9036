import pytest
from support.toy_training import write_toy_corpora


@pytest.fixture(scope="session")
def toy_data(tmp_path_factory):
    return write_toy_corpora(tmp_path_factory.mktemp("data"))

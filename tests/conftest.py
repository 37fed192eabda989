import os

import pytest


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache."""
    os.environ["NNC_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))

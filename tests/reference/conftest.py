"""Fixtures for the tests that compare with things that we did not write.

The built programs, `shardwright` and the test drivers, are on PATH.
"""

import os
from pathlib import Path

import pytest


@pytest.fixture
def cluster():
    from hosts import Cluster

    with Cluster() as hosts:
        yield hosts


@pytest.fixture(scope="session")
def test_data():
    folder = os.environ.get("SHARDWRIGHT_TEST_DATA")
    if not folder:
        pytest.skip("SHARDWRIGHT_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def hub_model():
    """Returns a function that downloads a model with Hugging Face's own client, or skips."""
    import httpx
    from huggingface_hub import snapshot_download

    def download(model_id):
        patterns = ["*.json", "*.txt", "*.jinja", "model*.safetensors"]
        try:
            return Path(snapshot_download(model_id, allow_patterns=patterns, ignore_patterns="*/*"))
        except (OSError, httpx.HTTPError) as error:
            pytest.skip(f"cannot get {model_id} from the Hub: {error}")

    return download

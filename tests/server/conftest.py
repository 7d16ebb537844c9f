import httpx
import pytest

from neaf.bench.launch import Server
from neaf.client import Client


@pytest.fixture(scope="session")
def strict(tmp_path_factory):
    """A server with two keys, low limits and no worker, so that jobs stay queued."""
    limits = {"MAX_JOBS": "3", "MAX_DECODES": "1", "MAX_UPLOAD_BYTES": "4000000", "STALL_S": "5"}
    env = {f"NEAF_{name}": value for name, value in limits.items()}
    env |= {"NEAF_WORKER": "false", "NEAF_API_KEYS": " ann-key, bob-key,", "NEAF_KEEP_S": "4"}
    with Server(tmp_path_factory.mktemp("strict"), env) as server:
        server.wait_until_ready()
        yield server


@pytest.fixture
def ann(strict):
    with Client(strict.url, "ann-key", retry_s=0) as client:
        yield client
        for job in client.jobs().jobs:
            client.delete(job)


@pytest.fixture
def as_ann(strict, ann):
    headers = {"Authorization": "Bearer ann-key"}
    with httpx.Client(base_url=strict.url, headers=headers, timeout=60) as http:
        yield http

import threading
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from neaf.bench.launch import Server
from neaf.client import Client
from tests.service import WITH_FAULTS


@pytest.fixture(scope="session")
def strict(tmp_path_factory):
    """A server with two keys, low limits and no worker, so that jobs stay queued."""
    limits = {"MAX_JOBS": "3", "MAX_DECODES": "1", "MAX_UPLOAD_BYTES": "4000000", "STALL_S": "3"}
    env = {f"NEAF_{name}": value for name, value in limits.items()}
    env |= {"NEAF_WORKER": "false", "NEAF_API_KEYS": " ann-key, bob-key,", "NEAF_KEEP_S": "4"}
    env |= {"NEAF_METRICS_KEY": "operator-key", "NEAF_HEADER_S": "2"}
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


@pytest.fixture(scope="session")
def other_origin(tmp_path_factory):
    """Serves an application's empty page, on another site than the API's."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path_factory.mktemp("application"))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield f"http://localhost:{site.server_port}"
        site.shutdown()


@pytest.fixture(scope="session")
def public(tmp_path_factory, other_origin):
    """A server as an application would run it: named owners, a named origin, and a worker."""
    env = WITH_FAULTS | {"COLD_WORKERS": "1", "NEAF_CORS_ORIGINS": f"{other_origin.upper()}/"}
    env |= {"NEAF_OWNER_KEYS": "ann:ann-key,bob:bob-key,cy:cy-key", "NEAF_METRICS_KEY": "operator"}
    env |= {"NEAF_MAX_FIT_S": "100", "NEAF_MAX_SPOOL_BYTES": "8000000"}
    env |= {"NEAF_DECODE_MEMORY_BYTES": str(1 << 30)}
    with Server(tmp_path_factory.mktemp("public"), env) as server:
        server.wait_until_ready()
        yield server


@pytest.fixture
def owners(public):
    """Clients of `public`, for three owners."""
    with ExitStack() as opened:
        yield [
            opened.enter_context(Client(public.url, f"{name}-key", retry_s=0))
            for name in ("ann", "bob", "cy")
        ]

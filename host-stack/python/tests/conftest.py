import threading
from concurrent.futures import ThreadPoolExecutor

import homafab
import pytest

LOOPBACK = ("127.0.0.1", 0)
# Only a test that fails waits this long.
PATIENCE = 30


@pytest.fixture
def bind():
    """Opens endpoints that close when the test ends."""
    endpoints = []

    def bind(address=LOOPBACK, **settings):
        endpoints.append(homafab.Endpoint(address, **settings))
        return endpoints[-1]

    yield bind
    for endpoint in endpoints:
        endpoint.close(0)


@pytest.fixture
def client(bind):
    return bind()


@pytest.fixture
def server(bind):
    return bind()


@pytest.fixture
def serve(bind):
    """Starts a server with a handler, and returns its address."""

    def serve(handler, **settings):
        server = bind(**settings)
        threading.Thread(target=server.serve, args=[handler], daemon=True).start()
        return server.address

    return serve


@pytest.fixture
def background():
    """Runs a function on another thread, and returns its future."""
    pool = ThreadPoolExecutor(16)
    yield pool.submit
    pool.shutdown(wait=False)

"""The tests run on the installed wheel. Their traffic stays on loopback, or in their namespaces."""

import os

import pytest

for name in [name for name in os.environ if name.startswith("SELVEDGE_")]:
    del os.environ[name]
# With one thread, as under torchrun, PyTorch can be imported once and then forked.
os.environ.update(SELVEDGE_IFACE="lo", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
pytest.register_assert_rewrite("cases", "support")


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "ignore:.*use of fork.*:DeprecationWarning")
    config.addinivalue_line("filterwarnings", "ignore:.*deprecated:FutureWarning")


@pytest.fixture(params=["shm", "tcp"])
def transport(request, monkeypatch):
    monkeypatch.setenv("SELVEDGE_TRANSPORTS", request.param)
    return request.param


@pytest.fixture
def pair():
    """Two endpoints, each with the other as its peer."""
    import selvedge

    with selvedge.Endpoint(linger=0.2) as alice, selvedge.Endpoint(linger=0.2) as bob:
        yield alice, alice.add_peer(bob.address), bob, bob.add_peer(alice.address)

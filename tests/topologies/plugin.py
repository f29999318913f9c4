"""For scripts/topology: moves the `project` and `server` fixtures to Sentinel or Cluster."""

import inspect

import pytest

from beatqueue.broker.address import Address
from beatqueue.broker.options import Options
from beatqueue.broker.server import Server
from beatqueue.testing.cluster import ValkeyCluster
from beatqueue.testing.sentinel import MASTER_NAME, SentinelGroup
from tests.support.project import Project

# A test that names one of these stops one server, or reads its keys, or runs stock Celery on it.
ONE_SERVER_ONLY = ("valkey.client", "valkey.kill", "valkey.process", "proxy", "inbox", "stock", "Valkey(")
ONE_SERVER_ONLY += ("server.call", "state_machine", "[redis]", "dead_letter_bounds")


def pytest_addoption(parser):
    parser.addoption("--topology", choices=["sentinel", "cluster"], required=True)


def pytest_collection_modifyitems(config, items):
    def fits(item):
        source = f"{item.nodeid} {inspect.getsource(item.function)}".lower()
        is_redirected = {"project", "server"} & set(item.fixturenames) and "valkey" in item.fixturenames
        return is_redirected and not any(word.lower() in source for word in ("topologies", *ONE_SERVER_ONLY))

    config.hook.pytest_deselected(items=[item for item in items if not fits(item)])
    items[:] = filter(fits, items)


@pytest.fixture(scope="session")
def topology(pytestconfig, tmp_path_factory):
    directory = tmp_path_factory.mktemp("topology")
    if pytestconfig.getoption("topology") == "cluster":
        with ValkeyCluster(directory, node_timeout_ms=30_000) as cluster:
            yield cluster.url, cluster.nodes
    else:
        with SentinelGroup(directory, sentinels=1, down_after_ms=30_000) as group:
            yield f"{group.url}?master_name={MASTER_NAME}", group.nodes[:1]


@pytest.fixture(autouse=True)
def topology_url(topology):
    url, primaries = topology
    for primary in primaries:
        primary.client.flushall()
    return url


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef, request):
    value = yield
    if fixturedef.scope == "function" and isinstance(value, Project):
        value.broker_url = request.getfixturevalue("topology_url")
    elif fixturedef.scope == "function" and isinstance(value, Server):
        urls = request.getfixturevalue("topology_url").split(";")
        value.__init__(Address().updated_from_urls(urls, {}), Options())
    return value

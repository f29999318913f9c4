import pytest
from kombu.exceptions import OperationalError

from tests.worker.shop import SHOP

EVICTING = {"maxmemory-policy": "allkeys-lru", "maxmemory": "100mb"}
FIX = "valkey-cli CONFIG SET maxmemory-policy noeviction"


def start(project, valkey, config, durability):
    for name, value in config.items():
        valkey.client.config_set(name, value)
    project.define(SHOP, broker_transport_options={"durability": durability})
    return project.worker(wait=False)


@pytest.mark.parametrize(
    ("config", "durability", "fix"),
    [(EVICTING, None, FIX), ({"appendonly": "no"}, " Strict", "CONFIG SET appendonly yes")],
)
def test_a_worker_refuses_an_unsafe_server_and_gives_the_fix(project, valkey, config, durability, fix):
    worker = start(project, valkey, config, durability)
    assert worker.wait() == 1
    assert fix in worker.output
    assert valkey.client.config_get("maxmemory-policy", "appendonly").items() & config.items()


@pytest.mark.parametrize(
    ("config", "durability", "warnings"),
    [
        ({"maxmemory-policy": "allkeys-lru"}, None, 1),
        ({"maxmemory-policy": "volatile-lru", "maxmemory": "100mb", "appendonly": "no"}, None, 1),
        (EVICTING, "off", 0),
        ({}, "strict", 0),
    ],
)
def test_a_lesser_risk_is_one_warning(project, valkey, config, durability, warnings):
    worker = start(project, valkey, config, durability)
    worker.wait_for_output("ready.")
    assert worker.output.count("beatqueue found a risk") == warnings


@pytest.mark.parametrize("pool", ["beatqueue", "prefork", "solo"])
def test_a_full_server_refuses_producers_and_a_new_worker_drains_it(project, valkey, pool):
    shop = project.define(SHOP)
    shop.again.delay("retried", 0.2)
    failed = shop.fail.delay()
    (shop.early.s("first") | shop.early.si("second")).delay()
    valkey.client.set("sessions", "x" * 2**21)
    valkey.client.config_set("maxmemory", "2mb")

    with pytest.raises(OperationalError, match=r"is full .* raise maxmemory"):
        shop.early.delay("refused")
    worker = project.worker(pool=pool, mingle=True)
    assert sorted(project.wait_for_records("finished", 3)) == ["first", "retried", "second"]
    assert project.wait_for_dead() == {failed.id: "failed"}
    assert shop.app.control.ping([worker.name], timeout=20)
    assert worker.stop() == 0


def test_a_task_that_floods_a_full_server_is_refused_like_any_producer(project, valkey):
    source = """
@app.task(trail=False)
def flood():
    for _ in range(1100):
        early.apply_async(("flotsam",), queue="other")
"""
    shop = project.define(SHOP + source)
    result = shop.flood.delay()
    valkey.client.config_set("maxmemory", "100kb")
    project.worker()
    assert project.wait_for_dead() == {result.id: "failed"}
    assert valkey.client.llen("other") == 1000

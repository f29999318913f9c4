import os
import pickle
import subprocess
import sys
from types import SimpleNamespace

import celery
import pytest

from beatqueue import Celery, Transport
from beatqueue.app.result_backend import ResultBackend
from beatqueue.testing.process import free_port

LOADER = "beatqueue:Loader"
OURS = ("beatqueue:Transport", "beatqueue:Scheduler")


@pytest.fixture(params=["class", "loader"])
def make(request, monkeypatch):
    if request.param == "loader":
        monkeypatch.setenv("CELERY_LOADER", LOADER)
    kind = Celery if request.param == "class" else celery.Celery
    return lambda **options: kind("shop", set_as_current=False, **options)


def chosen(app):
    return app.conf.broker_transport, app.conf.beat_scheduler


def test_the_transport_and_the_scheduler_are_defaults_that_load_lazily(make):
    app = make()
    assert not app.configured
    assert chosen(app) == OURS
    assert chosen(pickle.loads(pickle.dumps(app))) == OURS


def test_other_apps_keep_celerys_defaults(make, monkeypatch):
    assert chosen(make()) == OURS
    monkeypatch.delenv("CELERY_LOADER", raising=False)
    other = celery.Celery(set_as_current=False)
    assert chosen(other) == (None, "celery.beat:PersistentScheduler")
    assert other.loader.override_backends == {}


@pytest.mark.parametrize("loaded", [False, True], ids=["lazy", "loaded"])
@pytest.mark.parametrize(
    "configure",
    [
        lambda app: app.conf.update(broker_transport="redis"),
        lambda app: app.add_defaults({"broker_transport": "redis"}),
        lambda app: app.config_from_object({"broker_transport": "redis"}),
        lambda app: app.config_from_object(SimpleNamespace(BROKER_TRANSPORT="redis")),
        lambda app: app.config_from_object(
            SimpleNamespace(CELERY_BROKER_TRANSPORT="redis"), namespace="CELERY"
        ),
    ],
    ids=["update", "add_defaults", "object", "upper-case", "namespace"],
)
def test_the_users_own_setting_wins_however_it_is_given(make, configure, loaded):
    app, stock = make(), celery.Celery(loader="app", set_as_current=False)
    for each in (app, stock):
        if loaded:
            each.conf.finalize()
        configure(each)
    # Celery 5.6 ignores a configuration object that comes after the settings were read.
    assert chosen(app) == (stock.conf.broker_transport or OURS[0], OURS[1])
    assert loaded or app.conf.broker_transport == "redis"


@pytest.mark.parametrize(
    "url", ["redis://{host}/1", "valkey://{host}", "redis+socket://{path}", "unix://{path}"]
)
def test_every_url_of_valkey_gets_our_transport(make, url, tmp_path):
    url = url.format(host=f"127.0.0.1:{free_port()}", path=tmp_path / "a+b.sock")
    connection = make(broker=url).connection_for_write()
    assert type(connection.transport) is type(connection.clone().transport) is Transport
    assert connection.transport.server.address.socket_path in (None, str(tmp_path / "a+b.sock"))


@pytest.mark.parametrize("scheme", ["amqp", "memory"])
def test_another_kind_of_broker_keeps_its_own_transport_and_pool(make, scheme):
    app = make(broker=f"{scheme}://127.0.0.1:{free_port()}")
    assert app.connection_for_write().transport.driver_type == scheme
    assert app.conf.broker_pool_limit == 10


def test_a_transport_that_was_asked_for_is_not_dropped_for_another_brokers_url(make):
    app = make(broker="memory://")
    app.conf.broker_transport = "beatqueue:Transport"
    with pytest.raises(ValueError, match="memory://"):
        _ = app.connection_for_write().transport


@pytest.mark.parametrize("scheme", ["redis", "valkey"])
def test_results_are_stored_through_either_scheme(make, valkey, scheme):
    app = make(backend=valkey.url.replace("redis", scheme))
    app.backend.mark_as_done("id", 5)
    assert type(app.backend) is ResultBackend
    assert app.AsyncResult("id").result == 5


def test_the_users_own_timeouts_are_kept(make, valkey):
    app = make(backend=valkey.url)
    app.conf.update(redis_socket_timeout=120, broker_transport_options={"publish_timeout": 10})
    given = app.backend.client.connection_pool.connection_kwargs
    assert (given["socket_timeout"], given["socket_connect_timeout"]) == (120, 9.5)


DJANGO = """
import {module}
from celery.contrib.django.task import DjangoTask

app = {module}.Celery("shop")
app.config_from_object("django.conf:settings", namespace="CELERY")
assert not app.configured

@app.task
def mail(): ...

assert isinstance(app.tasks[mail.name], DjangoTask)
print(app.conf.broker_transport, app.conf.beat_scheduler, app.conf.broker_pool_limit)
"""


@pytest.mark.parametrize("module", ["beatqueue", "celery"])
def test_django_keeps_its_task_class_and_its_settings_win(tmp_path, module):
    (tmp_path / "settings.py").write_text("CELERY_BROKER_POOL_LIMIT = 3")
    env = {"DJANGO_SETTINGS_MODULE": "settings"} | ({"CELERY_LOADER": LOADER} if module == "celery" else {})
    command = [sys.executable, "-c", DJANGO.format(module=module)]
    output = subprocess.check_output(command, cwd=tmp_path, env=os.environ | env, text=True)
    assert output.split() == [*OURS, "3"]

"""The configuration and the ACL of the deployment page, TLS, and a list of URLs."""

import pickle
import re
import shlex
import threading
from pathlib import Path

import pytest
from kombu.exceptions import OperationalError

from beatqueue.broker import durability
from beatqueue.testing.process import free_port
from beatqueue.testing.valkey import Valkey
from beatqueue.testing.waiting import wait_for
from tests.support.certificates import Certificates
from tests.topologies import shop

ROOT = Path(__file__).parents[2]


class Provider:
    def __init__(self):
        self.cannot_be_pickled = threading.Lock()

    def get_credentials(self):
        return "shop", "PASSWORD"


def block_in_docs(kind):
    return re.search(rf"```{kind}\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.DOTALL)[1]


def send(connection):
    connection.Producer().publish("hello", routing_key="inbox")


def test_everything_works_on_the_documented_configuration_for_the_documented_user(project, tmp_path):
    certificates, port = Certificates(tmp_path), free_port()
    options = shlex.split(re.sub(r"^(?=\w)", "--", block_in_docs("conf"), flags=re.MULTILINE))
    with Valkey(tmp_path / "valkey", *options, *certificates.server_options(port, True)) as valkey:
        valkey.client.execute_command(*block_in_docs("acl").split())
        (tmp_path / "tokens.py").write_text(
            "class Provider:\n get_credentials = lambda _: ('shop', 'PASSWORD')"
        )
        query = f"ssl_ca_certs={certificates.ca}&ssl_certfile={certificates.client}"
        url = f"rediss://shop:PASSWORD@127.0.0.1:{port}/0?{query}"
        shop.define(
            project, url, beat=True, global_keyprefix="shop:", durability="strict", client_name="shop"
        )
        provided = {"broker_url": f"rediss://127.0.0.1:{port}/0?{query}&credential_provider=tokens.Provider"}
        beat = project.start("celery", "beat")
        worker = shop.start_worker(project, "prefork", mingle=True, settings=provided)

        shop.tour(project, worker, "acl")
        shop.wait_for_ticks(project)
        doctor = project.start("beatqueue", "doctor")
        doctor.wait()

        assert worker.stop() == 0
        assert valkey.client.acl_log() == []
        assert {it["user"] for it in valkey.client.client_list() if it["name"] == "shop"} == {"shop"}
        assert all(key.startswith(b"shop:") for key in valkey.client.scan_iter())
        assert "noeviction" in doctor.output
        assert "PASSWORD" not in worker.output + beat.output + doctor.output


def test_the_documented_user_may_run_every_command_in_the_scripts(valkey):
    valkey.client.execute_command(*block_in_docs("acl").split())
    sources = " ".join(
        path.read_text() for path in (ROOT / "beatqueue").rglob("*") if path.suffix in (".lua", ".py")
    )
    commands = set(re.findall(r"""\.p?call\(\s*['"]([A-Z]+)['"]""", sources)) - {
        "SENTINEL",
        "CLUSTER",
        "HELLO",
    }
    arities = {name: it["arity"] for name, it in valkey.client.command().items()}

    verdicts = {
        command: valkey.client.acl_dryrun("shop", command, *["shop:1"] * (abs(arities[command.lower()]) - 1))
        for command in commands
    }

    assert len(commands) > 40
    assert {command for command, verdict in verdicts.items() if verdict != b"OK"} == set()


def test_events_reach_a_user_whose_channels_are_given_by_prefix_alone(project, valkey):
    valkey.client.execute_command(*(word for word in block_in_docs("acl").split() if "celeryev" not in word))
    app = shop.define(project, valkey.url.replace("//", "//shop:PASSWORD@"), global_keyprefix="shop:").app

    with shop.events_of(app) as events, app.events.default_dispatcher() as dispatcher:
        app.control.broadcast("ping")
        dispatcher.send("task-sent", uuid="1")
        wait_for(lambda: events)

    assert [event["type"] for event in events] == ["task-sent"]


def test_a_provider_that_cannot_be_pickled_reaches_the_keeper_by_its_name(connect):
    connection = connect("redis://").clone(credential_provider=Provider())
    address = pickle.loads(pickle.dumps(connection.transport.server.address))
    assert address.credentials() == ("shop", "PASSWORD")


def test_a_missing_client_certificate_is_named(connect, tmp_path):
    certificates, port = Certificates(tmp_path), free_port()
    with (
        Valkey(tmp_path / "valkey", *certificates.server_options(port, client_certificates=True)),
        pytest.raises(OperationalError, match="ssl_certfile"),
    ):
        send(connect(f"rediss://127.0.0.1:{port}?ssl_ca_certs={certificates.ca}"))


def test_a_list_of_urls_leads_to_whichever_is_the_primary(connect, valkey, tmp_path):
    with Valkey(tmp_path / "replica", "--replicaof", "127.0.0.1", str(valkey.port)) as replica:
        connection = connect(f"redis://127.0.0.1:{free_port()};{replica.url};{valkey.url}")
        send(connection)
        assert valkey.client.llen("inbox") == connection.default_channel.client.llen("inbox") == 1

        valkey.kill()
        replica.client.replicaof("NO", "ONE")
        replica.client.delete("inbox")
        send(connection)
        assert replica.client.llen("inbox") == 1
        assert type(connection.transport).__module__.startswith("beatqueue")


@pytest.mark.parametrize(("version", "is_refused"), [("6.2.14", True), ("5.0.7", True), ("7.0.15", False)])
def test_a_server_before_redis_7_is_refused_by_its_version(version, is_refused):
    flaw = durability.find_blocker(durability.Facts("Redis", version, "noeviction", 0, 0, True, False))
    assert (version in str(flaw)) == is_refused

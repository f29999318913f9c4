import signal

import pytest
from kombu.exceptions import OperationalError

from beatqueue.testing.process import free_port
from beatqueue.testing.sentinel import MASTER_NAME, Sentinel, SentinelGroup
from beatqueue.testing.valkey import Valkey
from beatqueue.testing.waiting import wait_for
from tests.support.certificates import Certificates
from tests.topologies import shop
from tests.topologies.load import steady_load


def send(connection):
    connection.Producer().publish("hello", routing_key="inbox")


@pytest.mark.slow
def test_a_failover_under_load_loses_no_send_and_no_lease(project, tmp_path):
    with SentinelGroup(tmp_path, replicas=2) as group:
        tasks = shop.define(project, group.url, beat=True, wait_for_replicas=1, **group.transport_options)
        group.sentinels[0].kill()
        beat, worker = project.start("celery", "beat"), shop.start_worker(project, "prefork")
        tasks.long.delay("failover")
        project.wait_for_records("began")
        shop.wait_for_ticks(project)

        with steady_load(project) as load:
            old = group.primary
            old.kill()
            wait_for(lambda: group.primary is not old, "the promotion")
            load.wait_for_more()
        project.open("failover")

        load.assert_each_ran_once()
        assert project.wait_for_records("ended") == project.records("began") == ["failover"]
        assert project.dead() == []
        shop.tour(project, worker, "after")
        shop.wait_for_ticks(project)
        assert beat.running


def test_a_primary_that_is_replaced_while_alive_is_left(connect, tmp_path):
    with SentinelGroup(tmp_path, sentinels=1, down_after_ms=30_000) as group:
        connection, (old, new) = connect(group.url, **group.transport_options), group.nodes
        send(connection)
        wait_for(lambda: new.client.llen("inbox") == 1)
        assert connection.default_channel.client.llen("inbox") == 1

        group.sentinels[0].client.sentinel_failover(MASTER_NAME)
        wait_for(lambda: group.primary is new, "the promotion")
        wait_for(lambda: send(connection) or new.client.llen("inbox") > 1)

        assert old.client.info("replication")["role"] == "master"


def test_sends_go_on_while_every_sentinel_is_frozen_but_wait_for_replicas(connect, tmp_path):
    with SentinelGroup(tmp_path, sentinels=1, down_after_ms=30_000) as group:
        connection = connect(group.url, wait_for_replicas=1, **group.transport_options)
        send(connection)
        assert group.nodes[1].client.llen("inbox") == 1

        group.sentinels[0].process.signal(signal.SIGSTOP)
        group.nodes[0].client.client_kill_filter(_type="normal")
        send(connection)
        group.nodes[1].kill()
        with pytest.raises(OperationalError, match="wait_for_replicas is 1"):
            send(connection)

        assert group.nodes[0].client.llen("inbox") == 3
        with connection.SimpleQueue("inbox") as inbox:
            assert inbox.get(block=False).payload == "hello"


def test_sentinels_have_their_own_login_and_tls(connect, project, tmp_path):
    certificates, data_port, port = Certificates(tmp_path), free_port(), free_port()
    tls = certificates.server_options(port)
    lines = [f"{name.removeprefix('--')} {value}" for name, value in zip(tls[::2], tls[1::2], strict=True)]
    lines += ["tls-replication yes", "requirepass watchword", f"sentinel monitor m 127.0.0.1 {data_port} 1"]
    url = f"sentinel://:hunter2@127.0.0.1:{port}/2?ssl_ca_certs={certificates.ca}"
    login = {"password": "watchword", "ssl": True, "ssl_ca_certs": str(certificates.ca)}
    with (
        Valkey(tmp_path / "valkey", "--requirepass", "hunter2", *certificates.server_options(data_port)),
        Sentinel(tmp_path / "sentinel", *lines, "sentinel auth-pass m hunter2"),
    ):
        for options, complaint in [
            ({"sentinel_kwargs": login | {"password": None}}, "sentinel_kwargs"),
            ({"sentinel_kwargs": login | {"ssl_ca_certs": None}}, "private CA"),
            ({"master_name": "other"}, "check master_name"),
            ({"min_other_sentinels": 2}, "knows 0 others"),
        ]:
            with pytest.raises(OperationalError, match=complaint) as raised:
                send(connect(url, **{"master_name": "m", "sentinel_kwargs": login} | options))
            assert not {"hunter2", "watchword"} & set(
                str(raised.value).replace(":", " ").replace("@", " ").split()
            )

        tasks = shop.define(project, url, master_name="m", sentinel_kwargs=login)
        worker = shop.start_worker(project, "beatqueue")
        wait_for(lambda: project.server.call("ZCARD", project.server.keys.promoters), "the keeper")
        assert tasks.add.delay(1, 2).get(timeout=30) == 3
        stats = tasks.app.control.inspect([worker.name], timeout=30).stats()
        assert stats
        assert "hunter2" not in f"{worker.output} {stats}"
        assert "watchword" not in f"{worker.output} {stats}"

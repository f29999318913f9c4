import ssl

import pytest
from kombu.exceptions import OperationalError

from beatqueue.broker.errors import ConfigurationError
from beatqueue.testing.process import free_port
from beatqueue.testing.valkey import Valkey
from tests.support.certificates import Certificates


class Provider:
    def get_credentials(self):
        return "shop", "hunter2"


def send(connection):
    connection.Producer().publish("hello", routing_key="inbox")


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("redis://", {"host": "localhost", "port": 6379, "db": 0, "tls": None}),
        ("redis://host:6380/", {"host": "host", "port": 6380, "db": 0}),
        ("redis://:PASS%2FWORD%40@host/15", {"username": None, "password": "PASS/WORD@", "db": 15}),
        ("redis://default:PASSWORD@host/0", {"username": "default", "password": "PASSWORD"}),
        ("redis://[::1]:7000/2", {"host": "::1", "port": 7000, "db": 2}),
        ("REDIS://Host/1 ", {"host": "host", "db": 1}),
        ("rediss://host", {"tls": {}}),
        ("valkeys://host", {"tls": {}}),
        ("valkey://host/3", {"tls": None, "db": 3}),
        ("rediss://host?ssl_cert_reqs=none", {"tls": {"ssl_cert_reqs": ssl.CERT_NONE}}),
        ("rediss://host?ssl_cert_reqs=CERT_REQUIRED", {"tls": {"ssl_cert_reqs": ssl.CERT_REQUIRED}}),
        ("redis://host?ssl_check_hostname=False", {"tls": {"ssl_check_hostname": False}}),
        ("redis://host?credential_provider=pkg.Class", {"credential_provider": "pkg.Class"}),
        ("rediscluster://:PASSWORD@a:7000", {"host": "a", "port": 7000, "password": "PASSWORD"}),
        ("redis://:PASSWORD@a/1; redis://b:7/1;", {"places": (("a", 6379), ("b", 7)), "db": 1}),
        (
            "sentinel://:PASSWORD@a/15?master_name=m;sentinel://b:26380/15",
            {"places": (("a", 26379), ("b", 26380)), "db": 15, "password": "PASSWORD"},
        ),
        ("unix:///run/r.sock?db=4", {"socket_path": "/run/r.sock", "db": 4}),
        ("socket:///run/r.sock?virtual_host=1", {"socket_path": "/run/r.sock", "db": 1}),
    ],
)
def test_a_url_is_read_as_its_author_meant(connect, url, expected):
    connection = connect(url)
    address = connection.transport.server.address
    assert connection.clone().transport.server.address == address
    assert {name: getattr(address, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("sentinel://:hunter2@a:26379/15;sentinel://b:26379/15", "master_name"),
        ("sentinel://:hunter2@a;redis://b", "all of the broker's URLs"),
        ("redis://:hunter2@a/0;redis://b/1", "only in host and port"),
        ("redis://:hunter2@a/0;b", "whole URL"),
        ("amqp://guest:hunter2@a//", "amqp://"),
        ("redis://:hunter2/x@host/0", "percent-encode"),
        ("redis://:hunter2@host/zero", "database number"),
        ("rediss://:hunter2@host?ssl_cert_reqs=maybe", "none, optional, required"),
        ("rediss://:hunter2@host?ssl_ca_cert=ca.pem", "ssl_ca_certs"),
    ],
)
def test_a_url_that_cannot_be_used_is_refused_by_name_without_its_password(connect, url, complaint):
    with pytest.raises(ConfigurationError, match=complaint) as raised:
        connect(url).transport  # noqa: B018
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "options",
    [
        *({"lease_seconds": value} for value in (0, -1, "soon", float("nan"), float("inf"))),
        {"max_deliveries": 1.5},
        {"durability": "paranoid"},
        {"wait_for_replicas": -1},
        {"socket_connect_timeout": "soon"},
        *({"partitions": value} for value in (4, {"hot": 0}, {"hot": 17}, {"hot": "many"})),
        {"priority_steps": "high"},
        {"queue_order_strategy": "random"},
    ],
)
def test_a_bad_option_is_refused_by_name(connect, options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        connect("redis://", **options).transport  # noqa: B018


def test_an_unclear_wish_for_tls_to_the_sentinels_is_refused(connect):
    with pytest.raises(ConfigurationError, match="must be True or False"):
        connect("sentinel://a", master_name="broker", sentinel_kwargs={"ssl": "required"}).transport  # noqa: B018


def test_options_may_be_text_and_foreign_ones_are_ignored(connect):
    connection = connect("redis://", lease_seconds=" 30 ", server_side_delays="False", region="eu-west-1")
    options = connection.transport.server.options
    assert (options.lease_seconds, options.server_side_delays) == (30, False)


def test_logins_databases_and_client_names_reach_the_server(connect, valkey):
    valkey.client.acl_setuser("shop", True, passwords=["+hunter2"], keys=["*"], categories=["+@all"])
    where = f"127.0.0.1:{valkey.port}/3"
    send(connect(f"redis://shop:hunter2@{where}", client_name="web"))
    send(connect(f"redis://{where}?credential_provider={__name__}.Provider"))

    ours = [client for client in valkey.client.client_list() if client["user"] == "shop"]
    assert sorted((client["db"], client["name"]) for client in ours) == [("3", ""), ("3", "web")]
    with pytest.raises(OperationalError, match="WRONGPASS") as raised:
        send(connect(f"redis://shop:hunter3@{where}"))
    assert "hunter" not in str(raised.value)


def test_the_password_shows_nowhere_in_a_connection(connect):
    connection = connect("redis://:hunter2@host/1")
    connection.transport  # noqa: B018
    info = connection.info()
    del info["password"]
    assert (
        "hunter2"
        not in f"{connection!r} {connection.as_uri()} {info} {connection.transport.server.address!r}"
    )


def test_a_unix_socket_works(connect, tmp_path_factory):
    directory = tmp_path_factory.mktemp("socket")
    with Valkey(directory, "--unixsocket", str(directory / "v.sock")) as valkey:
        connection = connect(f"unix://{directory}/v.sock")
        send(connection)
        assert valkey.client.llen("inbox") == connection.default_channel.client.llen("inbox") == 1


@pytest.mark.parametrize(
    ("scheme", "use_ssl"), [("rediss", False), ("redis", True), ("redis", {"ssl_cert_reqs": ssl.CERT_NONE})]
)
def test_tls_never_falls_back_to_plain_text(connect, valkey, scheme, use_ssl):
    connection = connect(f"{scheme}://127.0.0.1:{valkey.port}", use_ssl, publish_timeout=0.3)
    with pytest.raises(OperationalError):
        send(connection)
    with pytest.raises(OperationalError):
        send(connection.clone())
    assert valkey.client.keys() == []


def test_tls_verifies_the_server_unless_told_not_to(connect, tmp_path):
    certificates, port = Certificates(tmp_path), free_port()
    url = f"rediss://127.0.0.1:{port}/0"
    with Valkey(tmp_path / "valkey", *certificates.server_options(port)) as valkey:
        with pytest.raises(OperationalError, match="To trust a private CA"):
            send(connect(url))
        with pytest.raises(OperationalError, match="Hostname mismatch"):
            send(connect(f"rediss://localhost:{port}?ssl_ca_certs={certificates.ca}"))
        with pytest.raises(OperationalError, match=r"ssl_ca_certs names missing\.pem"):
            send(connect(f"{url}?ssl_ca_certs=missing.pem"))
        send(connect(f"{url}?ssl_cert_reqs=none"))
        send(connect(f"{url}?ssl_ca_certs={certificates.ca}"))
        trusting = connect(url.replace("rediss", "redis"), {"ssl_ca_certs": str(certificates.ca)})
        send(trusting)
        assert valkey.client.llen("inbox") == trusting.default_channel.client.llen("inbox") == 3


def test_a_worker_and_its_keeper_run_over_tls_with_a_client_certificate(project, tmp_path):
    certificates, port = Certificates(tmp_path), free_port()
    url = f"rediss://127.0.0.1:{port}?ssl_ca_certs={certificates.ca}&ssl_certfile={certificates.client}"
    with Valkey(tmp_path / "tls", *certificates.server_options(port, client_certificates=True)):
        shop = project.define("@app.task\ndef note(): record('ran')", broker_url=url)
        worker = project.worker(pool="prefork")
        shop.note.apply_async(countdown=0.3)
        project.wait_for_records("ran")
        assert shop.app.control.ping([worker.name], timeout=20)
        assert project.server.call("ZCARD", project.server.keys.promoters) == 1

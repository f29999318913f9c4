"""Who gets in. The app is served in this process, mounted as a host app would mount it."""

import re
import time
from contextlib import ExitStack

import httpx
import pytest
from celery import Celery
from celery.exceptions import ImproperlyConfigured
from fastapi import HTTPException

from beatqueue.admin import Caller, access, create_app
from beatqueue.admin.gate import MAX_BODY_BYTES
from beatqueue.broker.server import Server
from beatqueue.testing.valkey import Valkey
from tests.admin.shop import READ_TOKEN, TOKEN, hosted
from tests.tasks.isolation import own_apps

TOKENS = {"beatqueue_admin_token": TOKEN, "beatqueue_admin_read_token": READ_TOKEN}
PAUSE = {"url": "api/admin/queues/celery", "json": {"paused": True}}
FROM_OUR_PAGE = {"X-Requested-With": "beatqueue", "Sec-Fetch-Site": "same-origin"}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Valkey(tmp_path_factory.mktemp("valkey")) as valkey:
        yield valkey
    Server.close_shared()


@pytest.fixture
def mount(server, tmp_path):
    def mount(settings=TOKENS, prefix="/ops/jobs", **options):
        app = opened.enter_context(Celery("shop", broker=server.url, set_as_current=False))
        database = f"sqlite:///{tmp_path}/beatqueue.sqlite3"
        app.conf.update(settings, broker_transport="beatqueue:Transport", beatqueue_database_url=database)
        url = opened.enter_context(hosted(create_app(app, **options), prefix))
        return opened.enter_context(httpx.Client(base_url=url, timeout=60))

    with own_apps(), ExitStack() as opened:
        yield mount


@pytest.mark.parametrize("settings", [{}, {"beatqueue_admin_token": " \n"}])
def test_with_no_token_and_no_hook_it_refuses_to_start(mount, settings):
    with pytest.raises(ImproperlyConfigured, match="beatqueue_admin_token"):
        mount(settings)


def test_one_value_for_both_tokens_is_refused_without_being_shown(mount):
    with pytest.raises(ImproperlyConfigured, match="same") as caught:
        mount(dict.fromkeys(TOKENS, TOKEN))
    assert TOKEN not in str(caught.value)


def test_each_route_is_closed_to_strangers_and_each_change_to_readers(mount):
    client = mount()
    paths = client.get("openapi.json", headers=bearer(READ_TOKEN)).json()["paths"]
    routes = [(method, path[1:]) for path in paths.keys() - {"/healthz"} for method in paths[path]]
    pages = ["", "schedules", "schedule?id=a", "queues", "dead", "task", "changes", "openapi.json", "nothing"]
    tricks = ["static/../api/admin/cron", "static/%2E%2E/metrics", "healthz/", "static%2F../metrics"]

    for method, path in [*routes, *(("get", page) for page in pages)]:
        assert client.request(method, path).status_code == 401, path
        if method != "get":
            assert client.request(method, path, headers=bearer(READ_TOKEN)).status_code == 403, path
    assert {client.get(path).status_code for path in tricks} <= {401, 404}
    assert "shop" not in client.get("").text
    assert client.get("healthz").json() == {"status": "ok"}


@pytest.mark.parametrize("header", ["", "Bearer", f"Basic {TOKEN}", TOKEN, f"Bearer {TOKEN}x", "Bearer é"])
def test_anything_but_the_token_is_a_401(mount, header):
    response = mount().get(f"api/admin/queues?token={TOKEN}", headers={"Authorization": header.encode()})

    assert (response.status_code, response.json()["error"]["code"]) == (401, "unauthorized")
    assert response.headers["WWW-Authenticate"] == "Bearer"


def test_a_token_from_a_file_may_end_in_a_line_break(mount):
    client = mount({"beatqueue_admin_token": f"{TOKEN}\n"})
    assert client.put(**PAUSE, headers={"Authorization": f"bearer  {TOKEN}"}).status_code == 200


def test_a_session_holds_on_other_processes_until_it_ends_or_the_token_changes(mount, monkeypatch):
    first = mount()
    first.headers["X-Forwarded-Proto"] = "https"
    assert first.post("session", json={"token": "wrong"}).status_code == 401
    set_cookie = first.post("session", json={"token": TOKEN}).headers["Set-Cookie"]
    cookie = {"Cookie": set_cookie.partition(";")[0]}

    assert TOKEN not in set_cookie
    assert {"HttpOnly", "Secure", "SameSite=lax", "Path=/ops/jobs"} <= set(set_cookie.split("; "))
    assert mount().get("queues", headers=cookie).status_code == 200
    assert (
        mount({"beatqueue_admin_token": "another-token-altogether"}).get("", headers=cookie).status_code
        == 401
    )
    prolonged = {"Cookie": re.sub(r"=\d", "=9", cookie["Cookie"], count=1)}
    assert mount().get("queues", headers=prolonged).status_code == 401
    monkeypatch.setattr(access, "SESSION_SECONDS", -1)
    ended = first.post("session", json={"token": TOKEN}).headers["Set-Cookie"].partition(";")[0]
    assert int(re.search(r"=(\d+)", ended)[1]) < time.time()
    assert mount().get("queues", headers={"Cookie": ended}).status_code == 401


def test_a_readers_session_cannot_make_changes(mount):
    client = mount()
    client.post("session", json={"token": READ_TOKEN})

    assert "data-path" not in client.get("queues").text
    assert client.put(**PAUSE, headers=FROM_OUR_PAGE).json()["error"]["code"] == "read_only"


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Sec-Fetch-Site": "cross-site", "X-Requested-With": "x"},
        {"Sec-Fetch-Site": "same-site", "X-Requested-With": "x"},
        {"Origin": "http://127.0.0.1:1", "X-Requested-With": "x"},
        {"Origin": "null", "X-Requested-With": "x"},
    ],
)
def test_a_cookie_makes_no_change_for_another_site(mount, headers):
    client = mount()
    client.post("session", json={"token": TOKEN})

    assert client.put(**PAUSE, headers=headers).json()["error"]["code"] == "cross_site"
    assert client.delete("session", headers=headers).status_code == 403
    assert client.put(**PAUSE, headers=FROM_OUR_PAGE).status_code == 200


def test_a_hook_names_who_made_a_change_and_is_guarded_from_other_sites(mount):
    async def by_header(request):
        return {"ann": "ann@shop", "bob": Caller("bob", read_only=True)}.get(request.headers.get("user"))

    client = mount({}, auth=by_header)

    assert client.get("api/admin/queues").status_code == 401
    assert 'id="token"' not in client.get("").text
    assert client.put(**PAUSE, headers={"user": "bob"}).status_code == 403
    assert client.put(**PAUSE, headers={"user": "ann", "Origin": "https://other.example"}).status_code == 403
    assert client.put(**PAUSE, headers={"user": "ann"}).status_code == 200
    [change] = client.get("api/admin/changes", headers={"user": "bob"}).json()["changes"]
    assert (change["by"], change["action"], change["target"]) == ("ann@shop", "pause queue", "celery")


def test_a_hook_may_send_people_to_the_hosts_login_page(mount):
    def to_login(request):
        raise HTTPException(303, headers={"Location": "/login"})

    response = mount({}, auth=to_login).get("")

    assert (response.status_code, response.headers["Location"]) == (303, "/login")


@pytest.mark.parametrize("hook", [lambda request: object(), lambda request: int("a secret of the host's")])
def test_a_hook_that_fails_or_is_unclear_lets_nobody_in(mount, hook, caplog):
    response = mount({}, auth=hook).get("api/admin/queues")

    assert response.status_code == 500
    assert "secret" not in response.text
    assert "The auth hook failed" in caplog.text


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("ops.shop.test:8443", 200),
        ("OPS.shop.test.", 200),
        ("[::1]:1", 200),
        ("other.test", 421),
        ("ops.shop.test.other.test", 421),
        ("[", 421),
    ],
)
def test_it_answers_only_to_the_allowed_names(mount, host, status):
    client = mount({}, auth=lambda request: True, allowed_hosts=["https://ops.shop.test/", "::1"])
    assert client.get("api/admin/queues", headers={"Host": host}).status_code == status


def test_what_is_too_large_is_refused_declared_or_not(mount):
    client, chunk = mount(), b" " * 2**20

    for content in (b" " * (MAX_BODY_BYTES + 1), iter([chunk] * 3)):
        response = client.post("api/admin/cron", content=content, headers=bearer(TOKEN))
        assert (response.status_code, response.json()["error"]["code"]) == (413, "content_too_large")
    assert client.post("session", content=chunk).status_code == 413
    assert client.get(f"api/admin/cron?search={'a' * 20_000}", headers=bearer(TOKEN)).status_code == 414


def test_odd_json_is_a_400(mount):
    client = mount()
    for content in (
        b"[" * 100_000,
        rb'{"queue": "\ud800"}',
        rb'{"\ud800": 1}',
        b'{"since": NaN}',
        b"9" * 9000,
    ):
        assert client.post("api/admin/dead/delete", content=content, headers=bearer(TOKEN)).status_code == 400


@pytest.mark.parametrize("prefix", ["", "/a", "/queues", "/tâches à faire"])
def test_under_any_prefix_each_link_leads_somewhere_and_each_answer_is_guarded(mount, prefix):
    client = mount(prefix=prefix)
    client.post("session", json={"token": TOKEN})
    job = client.put(
        "api/admin/cron/a%2Flogs/definition", json={"task": "t", "every": 60}, headers=FROM_OUR_PAGE
    )
    assert job.json()["job"]["id"] == "a/logs"

    links = set(re.findall(r'(?:href|src)="([^"#]+)"', client.get("").text + client.get("schedules").text))

    assert len(links) > 15
    for link in links:
        response = client.get(client.base_url.join(link.replace("&amp;", "&")))
        assert response.status_code == 200, link
        assert response.headers["Content-Security-Policy"].startswith(
            "default-src 'none'; script-src 'self';"
        )
    assert client.get("openapi.json").json().get("servers", [{"url": ""}]) == [{"url": prefix}]

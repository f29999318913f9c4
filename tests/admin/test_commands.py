"""`beatqueue admin` and `beatqueue dev`."""

import re
import signal
import socket
import subprocess
import sys
from contextlib import closing, suppress

import httpx
import psutil
import pytest

from beatqueue.client import ApiError, Client
from beatqueue.testing.process import Process, free_port
from beatqueue.testing.waiting import wait_for
from tests.admin.shop import NEVER, SOURCE, TOKEN, start_admin
from tests.support.cli import spawn
from tests.support.project import Project

JOB = """
from beatqueue import cron

@cron({NEVER!r})
def job():
    return {result!r}
"""


def test_with_no_token_it_makes_one_and_listens_on_loopback_to_its_own_names(project):
    project.write("")
    admin = start_admin(project, "--allow-host", "Jobs.Shop.Test", "--prefix", "ops/")
    token = admin.link.partition("#token=")[2]
    root = admin.url.removesuffix("/ops")

    def status(url, host="localhost"):
        headers = {"Authorization": f"Bearer {token}", "Host": host}
        return httpx.get(f"{url}/api/admin/health?token=misplaced", headers=headers).status_code

    assert len(token) >= 32
    listening = [
        one.laddr.ip for one in psutil.Process(admin.pid).net_connections() if one.status == "LISTEN"
    ]
    assert listening == ["127.0.0.1"]
    # A proxy may pass the prefix on, or strip it.
    assert status(admin.url) == status(root) == status(root, "jobs.shop.test") == 200
    assert status(root, "rebound.test") == 421
    assert 'href="/ops/static/' in httpx.get(root).text
    admin.signal(signal.SIGINT)
    assert admin.wait() == 0
    assert "misplaced" not in admin.output


def test_a_token_from_the_environment_is_used_and_not_printed(project):
    project.write("")
    admin = start_admin(project, env={"BEATQUEUE_ADMIN_TOKEN": TOKEN})

    with Client(admin.url, TOKEN) as client:
        assert client.health().status == "ok"
    assert admin.stop() == 0
    assert TOKEN not in admin.output


@pytest.mark.parametrize("command", ["admin", "dev"])
def test_a_port_that_is_taken_is_one_line(project, command):
    project.write("")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = spawn(project.directory, "-A", "shop", command, "--port", str(taken.getsockname()[1]), exits=1)
    assert re.fullmatch(r"Error: Cannot listen on .* in use\. Give another --port.*\n", done.stderr)


@pytest.fixture
def unserved(tmp_path):
    """A project whose broker is not running."""
    with closing(Project(tmp_path, f"redis://:s3cr3t%2Fword@127.0.0.1:{free_port()}/20")) as project:
        yield project
        for process in project.processes:
            process.stop()


def client_of(dev):
    dev.wait_for_output("#token=")
    return Client(*wait_for(lambda: re.search(r"(http\S+)#token=(\w+)\n", dev.output)).groups())


def result_of(client, id):
    with suppress(ApiError):
        return client.trigger(id, wait=10).result


@pytest.mark.slow
def test_dev_runs_it_all_reloads_outlives_a_broken_file_and_leaves_nothing(unserved):
    project, crons = unserved, unserved.directory / "crons"
    crons.mkdir()
    routes = {"shop.echo": {"queue": "routed"}}
    project.write(SOURCE, beatqueue_crons_dir="crons", task_routes=routes)
    dev = project.start("beatqueue", "dev", "--port", "0", "-c", "1")

    with client_of(dev) as client:
        wait_for(lambda: client.health().has_live_scheduler)
        client.upsert("routed", "shop.echo", cron=NEVER, args=[7])
        assert client.trigger("routed").result == 7

        (crons / "added.py").write_text(JOB.format(NEVER=NEVER, result="first"))
        dev.wait_for_output("crons/added.py changed")
        wait_for(lambda: result_of(client, "added") == "first")

        good = (project.directory / "shop.py").read_text()
        (project.directory / "shop.py").write_text("def broken(:")
        dev.wait_for_output("The worker ended")
        assert "SyntaxError" in dev.output
        (crons / "added.py").write_text(JOB.format(NEVER=NEVER, result="again"))
        (project.directory / "shop.py").write_text(good)
        wait_for(lambda: result_of(client, "added") == "again")

    children = psutil.Process(dev.pid).children(recursive=True)
    dev.signal_group(signal.SIGINT)
    assert dev.wait() == 0
    assert not [child for child in psutil.wait_procs(children, 10)[1] if child.status() != "zombie"]
    assert "s3cr3t" not in dev.output
    assert "is killed" not in dev.output


@pytest.mark.slow
def test_dev_leaves_a_running_broker_alone_and_a_second_ctrl_c_does_not_wait(project, valkey):
    project.write(SOURCE)
    dev = project.start("beatqueue", "dev", "--port", "0", "--schedulers", "0", "--", "--pool", "threads")
    try:
        with client_of(dev) as client:
            run = client.trigger("held", wait=False)
            wait_for(lambda: client.run(run.id).outcome == "running")
    finally:
        dev.signal(signal.SIGINT)
        dev.wait_for_output("Stopping")
        dev.signal(signal.SIGINT)

    assert dev.wait() == 0
    assert "The worker was still busy" in dev.output
    assert "Using the broker at" in dev.output
    assert valkey.client.ping()


@pytest.mark.slow
def test_an_installed_wheel_asks_for_the_extra_and_then_serves_it_all(
    unserved, tmp_path_factory, pytestconfig
):
    home = tmp_path_factory.mktemp("installed")

    def run(*command, exits=0):
        done = subprocess.run(command, cwd=unserved.directory, capture_output=True, text=True)
        assert done.returncode == exits, done.stdout + done.stderr
        return done.stderr

    run("uv", "build", "--wheel", "--python", sys.executable, "--out-dir", home, pytestconfig.rootpath)
    [wheel] = home.glob("*.whl")
    run("uv", "venv", "--python", sys.executable, home / "env")
    run("uv", "pip", "install", "--python", home / "env", wheel)
    unserved.write(SOURCE)
    beatqueue = [home / "env/bin/beatqueue", "-A", "shop"]
    for command in ("admin", "dev"):
        assert "pip install 'beatqueue[admin]'" in run(*beatqueue, command, exits=1)

    run("uv", "pip", "install", "--python", home / "env", f"{wheel}[admin]")
    dev = Process(
        [*beatqueue, "dev", "--port", "0"], home / "dev.log", unserved.directory, {"PYTHONPATH": ""}
    )
    unserved.processes.append(dev)
    with client_of(dev) as client:
        assert client.trigger("report").success
    url, token = re.search(r"(http://\S+)/#token=(\w+)", dev.output).groups()
    page = httpx.get(f"{url}/schedules", headers={"Authorization": f"Bearer {token}"}).text
    assert "Nightly report" in page
    assert [httpx.get(url + path).status_code for path in re.findall(r'"(/static/\S+)"', page)] == [200] * 5

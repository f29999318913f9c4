"""A real PostgreSQL on loopback."""

import atexit
import os
import shutil
import subprocess
import tempfile
from functools import cache
from itertools import count
from pathlib import Path

import psycopg

from beatqueue.testing.process import free_port

USER = "beatqueue"
PASSWORD = "correct-horse-battery"


def _programs():
    """Debian keeps the server's programs off PATH."""
    if on_path := shutil.which("pg_ctl"):
        return Path(on_path).parent
    installed = Path("/usr/lib/postgresql").glob("*/bin/pg_ctl")
    if newest := max(installed, key=lambda path: float(path.parts[-3]), default=None):
        return newest.parent
    raise FileNotFoundError("PostgreSQL's pg_ctl was not found. Install the PostgreSQL server.")


class Postgres:
    """`durable=False` turns fsync off, which tests can spare and benchmarks must not."""

    def __init__(self, durable=False):
        # PostgreSQL refuses to run as root, and another user cannot enter pytest's directories.
        self._user = "nobody" if os.geteuid() == 0 else None
        self._directory = Path(tempfile.mkdtemp(prefix="beatqueue-postgres-"))
        self._numbers = count(1)
        self._durable = durable
        self.port = free_port()
        self.running = False
        password_file = self._directory / "password"
        password_file.write_text(PASSWORD)
        if self._user:
            for path in (self._directory, password_file):
                shutil.chown(path, self._user)
        options = ["--username", USER, "--pwfile", password_file, "--auth", "password", "--encoding", "UTF8"]
        self._run("initdb", *options, "--no-locale", "--no-sync")

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        options += "" if self._durable else " -c fsync=off"
        self._run("pg_ctl", "start", "--wait", "--log", self._directory / "log", "--options", options)
        self.running = True

    def stop(self):
        """Drop every connection at once, as a crash would."""
        self._run("pg_ctl", "stop", "--wait", "--mode", "immediate")
        self.running = False

    def create_database(self):
        """Return the URL of a new, empty database."""
        name = f"test{next(self._numbers)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def remove(self):
        if self.running:
            self.stop()
        shutil.rmtree(self._directory)

    def _url(self, name):
        return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def _run(self, program, *arguments):
        command = [_programs() / program, "--pgdata", self._directory / "data", *arguments]
        done = subprocess.run(command, user=self._user, cwd=self._directory, capture_output=True, text=True)
        if done.returncode:
            raise ChildProcessError(f"{program} failed:\n{done.stdout}{done.stderr}")


@cache
def _shared():
    server = Postgres()
    atexit.register(server.remove)
    return server


def shared_postgres():
    """This process's server, running. It is removed when the process ends."""
    server = _shared()
    if not server.running:
        server.start()
    return server

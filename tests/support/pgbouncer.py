"""A real PgBouncer in transaction mode, in front of the shared PostgreSQL."""

import atexit
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

from beatqueue.testing.process import Process, free_port
from tests.support.mariadb import server_program
from tests.support.postgres import PASSWORD, USER, shared_postgres

# Each transaction gets another server connection, wiped clean, so that any reliance on a session shows.
CONFIGURATION = """
[databases]
* = host=127.0.0.1 port={postgres}

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = plain
auth_file = {users}
pool_mode = transaction
server_round_robin = 1
server_reset_query_always = 1
server_idle_timeout = 1
log_connections = 0
log_disconnections = 0
"""


class PgBouncer:
    def __init__(self):
        self._directory = Path(tempfile.mkdtemp(prefix="beatqueue-pgbouncer-"))
        self._directory.chmod(0o755)
        self.port = free_port()
        users, settings = self._directory / "users", self._directory / "pgbouncer.ini"
        users.write_text(f'"{USER}" "{PASSWORD}"\n')
        settings.write_text(
            CONFIGURATION.format(postgres=shared_postgres().port, port=self.port, users=users)
        )
        # It refuses to run as root.
        user = ["--user", "nobody"] if os.geteuid() == 0 else []
        self._process = Process([server_program("pgbouncer"), *user, str(settings)], self._directory / "log")
        self._process.wait_for_output("process up")

    def create_database(self):
        postgres = shared_postgres()
        return postgres.create_database().replace(f":{postgres.port}/", f":{self.port}/")

    def remove(self):
        self._process.kill()
        shutil.rmtree(self._directory)


@cache
def shared_pgbouncer():
    pooler = PgBouncer()
    atexit.register(pooler.remove)
    return pooler

"""A real MariaDB on loopback."""

import atexit
import getpass
import os
import shutil
import tempfile
from functools import cache
from itertools import count
from pathlib import Path

import pymysql

from beatqueue.testing.process import Process, free_port


def server_program(name):
    if program := shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin"):
        return program
    raise FileNotFoundError(f"{name} was not found. scripts/test installs it.")


class MariaDB:
    """It has no accounts, which saves the seconds that making its system tables would take."""

    def __init__(self):
        self._directory = Path(tempfile.mkdtemp(prefix="beatqueue-mariadb-"))
        self._numbers = count(1)
        self.port = free_port()
        (self._directory / "data").mkdir()
        command = [server_program("mariadbd"), "--no-defaults", f"--datadir={self._directory / 'data'}"]
        command += ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self._directory / 's'}"]
        command += [f"--user={getpass.getuser()}", "--skip-grant-tables", "--innodb-log-file-size=16M"]
        command += ["--innodb-flush-log-at-trx-commit=0", "--innodb-file-per-table=0", "--debug-no-sync"]
        self._process = Process(command, self._directory / "log")
        self._process.wait_for_output("ready for connections")

    def create_database(self):
        """Return the URL of a new, empty database. Its default character set holds little but ASCII."""
        name = f"test{next(self._numbers)}"
        with pymysql.connect(host="127.0.0.1", port=self.port, user="beatqueue") as connection:
            connection.query(f"CREATE DATABASE {name} CHARACTER SET latin1")
        return f"mariadb://beatqueue@127.0.0.1:{self.port}/{name}"

    def remove(self):
        self._process.kill()
        shutil.rmtree(self._directory)


@cache
def shared_mariadb():
    """This process's server. It is removed when the process ends."""
    server = MariaDB()
    atexit.register(server.remove)
    return server

"""A real Valkey on loopback, configured as beatqueue recommends."""

import shutil
from pathlib import Path
from typing import Self

from redis import Redis

from beatqueue.testing.ports import lasting_port
from beatqueue.testing.process import Process


def find_server() -> str:
    program = shutil.which("valkey-server")
    if program is None:
        raise FileNotFoundError("valkey-server is not on PATH. Install Valkey 7.2 or later.")
    return program


class Valkey:
    """`options` are extra command-line words, such as `"--maxmemory", "8mb"`."""

    def __init__(self, directory: Path, *options: str, port: int | None = None) -> None:
        self.directory = directory
        self.port = port or lasting_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = Redis.from_url(self.url)
        self.options = options

    def start(self) -> None:
        """Start the server, on the data it had if it ran before."""
        program = find_server()
        self.directory.mkdir(parents=True, exist_ok=True)
        command = [program, "--bind", "127.0.0.1", "--port", str(self.port), "--dir", str(self.directory)]
        command += ["--appendonly", "yes", "--save", "", "--maxmemory-policy", "noeviction", *self.options]
        self.process = Process(command, self.directory / "valkey.log")
        self.process.wait_for_output("Ready to accept connections")

    def kill(self) -> None:
        self.client.connection_pool.disconnect()
        if hasattr(self, "process"):
            self.process.kill()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

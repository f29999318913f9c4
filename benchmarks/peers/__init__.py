"""The contenders that are not Celery. Each is a program with the commands `send`, `bulk` and `work`."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.contenders import BULLMQ, DRAMATIQ

_HERE = Path(__file__).parent
_NODE_DIRECTORY = _HERE.parents[1] / ".tools" / "bullmq"


class Peer(NamedTuple):
    command: Callable[[], list[str]]
    #: What each of its stored tasks holds, and nothing else does.
    mark: bytes


def _bullmq() -> list[str]:
    if not (shutil.which("node") and shutil.which("npm")):
        raise FileNotFoundError("BullMQ needs Node.js 26. Install it, or choose other contenders with -c.")
    _NODE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    for name in ("package.json", "bullmq.mjs"):
        shutil.copy(_HERE / name, _NODE_DIRECTORY)
    if not (_NODE_DIRECTORY / "node_modules" / "bullmq").is_dir():
        subprocess.run(
            ["npm", "install", "--silent", "--no-audit", "--no-fund"], cwd=_NODE_DIRECTORY, check=True
        )
    return ["node", str(_NODE_DIRECTORY / "bullmq.mjs")]


PEERS = {
    DRAMATIQ: Peer(lambda: [sys.executable, "-m", "benchmarks.peers.on_dramatiq"], b'"actor_name"'),
    BULLMQ: Peer(_bullmq, b'"number"'),
}

import json
import re
import subprocess
import sys
from pathlib import Path

import mypy.api
import pytest

SOURCE = """\
from uuid import UUID, uuid4
from typing import Any
from beatqueue import task

@task
def bare(id: UUID, count: int = 1) -> str: return ""

@task(queue="email", attempts=5)
def configured(id: UUID) -> None: ...

@task(bind=True)
def bound(self: Any, count: int) -> int: return count

@task
async def fetch(url: str) -> bytes: return b""

@task(injected=["request"])
def injected(request: object, count: int) -> None: ...

text: str = bare.delay(uuid4(), count=2).get(timeout=1)
body: bytes = fetch.delay("a").get()
bound.delay(1)
injected.delay(1)
configured.s() | configured.si(uuid4())
configured.apply_async([uuid4()], countdown=1).forget()
text = bare.using(object()).delay(uuid4()).get() + bare.delay_many([(uuid4(),)])[0].get()
bare.delay_on_commit(uuid4())

async def send() -> str:
    await bare.adelay(1)  # arg-type
    return (await bare.adelay(uuid4())).get()

bare.using(object()).delay(1)  # arg-type
bare.delay_on_commit(1)  # arg-type
bare.delay("a")  # arg-type
bare.delay()  # call-arg
bare(uuid4(), "2")  # arg-type
configured.delay(uuid4(), other=1)  # call-arg
configured.si(1)  # arg-type
bound.delay("a")  # arg-type
fetch.delay(1)  # arg-type
number: int = fetch.delay("a").get()  # assignment
"""


def test_mypy_flags_each_wrong_call_and_no_right_one(tmp_path, monkeypatch):
    root = Path(__file__).parents[2]
    monkeypatch.chdir(root)
    (tmp_path / "shop.py").write_text(SOURCE)
    options = ["--follow-imports=silent", "--cache-dir", str(root / ".mypy_cache" / "tests")]
    report, _, _ = mypy.api.run([*options, str(tmp_path / "shop.py")])
    found = re.findall(r"shop\.py:(\d+): error: .*\[([\w-]+)\]$", report, re.MULTILINE)
    lines = enumerate(SOURCE.splitlines(), 1)
    assert found == [(str(number), line.split("# ")[1]) for number, line in lines if "# " in line], report


@pytest.mark.slow
def test_pyright_flags_the_same_lines(tmp_path):
    (tmp_path / "shop.py").write_text(SOURCE)
    (tmp_path / "pyrightconfig.json").write_text(json.dumps({"extraPaths": [str(Path(__file__).parents[2])]}))
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable]
    report = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True, check=False).stdout)
    found = {
        each["range"]["start"]["line"] for each in report["generalDiagnostics"] if each["severity"] == "error"
    }
    assert found == {number for number, line in enumerate(SOURCE.splitlines()) if "# " in line}, report

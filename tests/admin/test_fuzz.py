"""Schemathesis, on a real admin process. `BEATQUEUE_TEST_EXAMPLES` makes it search for longer."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.admin.shop import NEVER, TOKEN

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# Most requests name a job and a queue that exist, or they would get no further than a 404.
CONFIGURATION = """
[dictionaries]
jobs = {values = ["report", "broken", "fuzzed", "refused"]}
queues = {values = ["celery"]}
tasks = {values = ["shop.echo", "shop.kept"]}
[parameters]
"path.id" = {dictionary = "jobs", probability = 0.7}
"path.name" = {dictionary = "queues", probability = 0.7}
"body.task" = {dictionary = "tasks", probability = 0.5}
"query.wait" = 0
"""


@pytest.mark.slow
def test_no_request_gets_a_server_error_or_an_answer_that_the_schema_does_not_describe(shop, tmp_path):
    shop.client.upsert("fuzzed", "shop.echo", cron=NEVER)
    shop.client.trigger("broken")
    shop.send("echo", countdown=3600)
    (tmp_path / "schemathesis.toml").write_text(CONFIGURATION)
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{shop.url}/openapi.json"]
    command += ["--header", f"Authorization: Bearer {TOKEN}", "--checks", CHECKS, "--seed", "1"]
    command += [
        "--max-examples",
        os.environ.get("BEATQUEUE_TEST_EXAMPLES", "10"),
        "--phases",
        "coverage,fuzzing",
    ]
    command += ["--suppress-health-check", "all", "--request-timeout", "60", "--no-color"]
    # A real rollback waits for a lease.
    command += ["--exclude-operation-id", "roll_back"]

    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    print(done.stdout, done.stderr)
    assert done.returncode == 0
    assert "Traceback" not in shop.admin.output

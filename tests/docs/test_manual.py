"""The README and the manual, against the code."""

import re
import shutil
import subprocess
import sys
from collections import defaultdict
from dataclasses import fields
from pathlib import Path

import click
import pytest

from beatqueue.broker.options import Options
from beatqueue.cli.main import main
from beatqueue.settings import PREFIX, Settings
from beatqueue.testing.process import free_port

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
README = ROOT / "README.md"
REFERENCE = (ROOT / "docs/reference.md").read_text()
LOCAL_BROKER = "redis://localhost:6379/0"


def examples_in(page, addresses):
    """`addresses` maps each URL that the examples show to one of the test's own."""
    for example in re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        yield re.sub(r"""(?<=["'])\w+://[^"']*""", lambda url: addresses[url[0]], example)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_reference_has_every_setting_and_no_other():
    assert set(re.findall(rf"^\| `{PREFIX}(\w+)`", REFERENCE, re.MULTILINE)) == set(Settings.model_fields)


def test_every_transport_option_is_in_the_manual():
    text = (ROOT / "docs/settings.md").read_text()
    assert [field.name for field in fields(Options) if f"`{field.name}`" not in text] == []


def test_the_reference_has_every_command_and_no_other():
    rows = re.findall(r"^\| `(\w+)` \|([^|]*)\|", REFERENCE.partition("## Commands")[2], re.MULTILINE)
    context = click.Context(main)
    commands = {name: main.get_command(context, name) for name in main.list_commands(context)}
    assert {name: set(re.findall(r"`([\w-]+)`", cell)) for name, cell in rows} == {
        name: set(getattr(command, "commands", ())) for name, command in commands.items()
    }


@pytest.mark.parametrize("page", [README, ROOT / "CHANGELOG.md", *MANUAL], ids=lambda page: page.name)
def test_every_link_within_the_project_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+://)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)
    assert page.parent == ROOT or f"(docs/{page.name})" in README.read_text()


def test_the_readmes_app_runs_as_it_says(project, valkey):
    (project.directory / "shop.py").write_text(next(examples_in(README, {LOCAL_BROKER: valkey.url})))
    worker = project.start("celery", "worker")
    project.start("celery", "beat")
    worker.wait_for_output("beatqueue is active on")
    worker.wait_for_output("hello")
    assert project.start("beatqueue", "doctor").wait() == 0


@pytest.fixture
def shop(project, valkey, monkeypatch):
    shutil.copy(HERE / "shop.py", project.directory)
    shutil.copy(HERE / "run_examples.py", project.directory)
    monkeypatch.setenv("SHOP_URL", valkey.url)
    monkeypatch.chdir(project.directory)
    return project


@pytest.mark.slow
def test_the_manuals_examples_run(shop, valkey):
    port = free_port()
    addresses = defaultdict(lambda: valkey.url) | {
        "https://ops.example.com/jobs": f"http://127.0.0.1:{port}",
        "postgresql://shop:PASSWORD@db/shop": "sqlite:///shop.sqlite3",
    }
    paths = []
    for page in MANUAL:
        for number, example in enumerate(examples_in(page, addresses)):
            paths.append(shop.directory / f"{page.stem}-{number}.py")
            paths[-1].write_text(example)
    shop.worker()
    shop.start("celery", "beat", "-l", "INFO").wait_for_output("Scheduling")
    shop.start("beatqueue", "admin", "--port", str(port)).wait_for_output(f"127.0.0.1:{port}")

    assert len(paths) > 20
    subprocess.run([sys.executable, "run_examples.py", *paths], check=True, timeout=120)


@pytest.mark.slow
def test_the_manuals_tests_pass(shop):
    start = "import pytest\nfrom shop import *\n\n@pytest.fixture\ndef mailbox():\n    return sent_mail\n"
    examples = list(examples_in(ROOT / "docs/testing.md", {}))
    Path("test_shop.py").write_text("\n".join([start, *examples]))
    run = subprocess.run([sys.executable, "-m", "pytest"], capture_output=True, text=True, timeout=120)
    assert f"{len(examples)} passed" in run.stdout, run.stdout

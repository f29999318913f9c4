"""A Celery app in a scratch directory, and the real processes that run it."""

import importlib.util
import json
import sys
import textwrap
from itertools import count

from celery import _state
from kombu import pools

from beatqueue.broker import dead_letters
from beatqueue.broker.leases import Leases, all_holders
from beatqueue.broker.server import Server
from beatqueue.testing.process import Process
from beatqueue.testing.waiting import wait_for

POOLS = ["prefork", "solo", "threads", "gevent", "beatqueue"]

HEADER = '''\
import json, os, signal, time
from pathlib import Path

from celery import Celery

HERE = Path(__file__).parent
app = Celery("shop")
app.conf.update({settings!r})
app.conf.update(json.loads(os.environ.get("SHOP_SETTINGS", "{{}}")))


def record(name, value=None):
    """Leave a line for `Project.records`. A file, so that it works while the broker is away."""
    with open(HERE / f"{{name}}.records", "a") as file:
        file.write(json.dumps(value) + "\\n")


def hold(gate):
    """Wait until `Project.open` is called for this gate."""
    while not (HERE / f"{{gate}}.gate").exists():
        time.sleep(0.01)


'''


class Project:
    def __init__(self, directory, broker_url):
        self.directory = directory
        self.broker_url = broker_url
        self.processes = []
        self.shop = None
        self._numbers = count(1)

    def write(self, source, **settings):
        """Write the module `shop`: `app`, `record` and `hold`, then `source`."""
        settings = {"broker_url": self.broker_url, "broker_transport": "beatqueue:Transport", **settings}
        text = HEADER.format(settings=settings) + textwrap.dedent(source)
        (self.directory / "shop.py").write_text(text)

    def define(self, source, **settings):
        """Write the module `shop` and import it here, where the test is the producer."""
        self.write(source, **settings)
        self._shared_tasks = set(_state._on_app_finalizers)
        spec = importlib.util.spec_from_file_location("shop", self.directory / "shop.py")
        self.shop = sys.modules["shop"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.shop)
        return self.shop

    def start(self, program, *arguments, settings=None, env=None):
        """Run `python -m program -A shop ...`. `settings` override the app's, for this process alone."""
        log = self.directory / f"{program}-{next(self._numbers)}.log"
        env = {"SHOP_SETTINGS": json.dumps(settings or {}), "C_FORCE_ROOT": "1", **(env or {})}
        env |= {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1"}
        process = Process([sys.executable, "-m", program, "-A", "shop", *arguments], log, self.directory, env)
        self.processes.append(process)
        return process

    def worker(
        self, *arguments, pool="solo", concurrency=2, mingle=False, wait=True, log_level="INFO", **options
    ):
        name = f"worker{next(self._numbers)}@test"
        if pool == "beatqueue":
            options["settings"] = {"worker_pool": "beatqueue:Pool", **(options.get("settings") or {})}
        else:
            arguments += ("-P", pool)
        arguments += ("-c", str(concurrency), "-n", name, "-l", log_level)
        arguments += () if mingle else ("--without-mingle",)
        process = self.start("celery", "worker", *arguments, **options)
        process.name = name
        if wait:
            process.wait_for_output(f"{name} ready." if log_level == "INFO" else "beatqueue is active")
        return process

    def records(self, name):
        path = self.directory / f"{name}.records"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]

    def wait_for_records(self, name, at_least=1, **options):
        wait_for(lambda: len(self.records(name)) >= at_least, f"{at_least} {name!r} records", **options)
        return self.records(name)

    @property
    def server(self):
        return self.shop.app.connection().transport.server

    def dead(self):
        """The dead letters, oldest first."""
        boxes = dead_letters.boxes(self.server)
        return sorted(letter for box in boxes for letter in dead_letters.read_letters(self.server, box))

    def wait_for_dead(self, at_least=1):
        """Return the reason of each dead letter, by task id."""
        wait_for(lambda: len(self.dead()) >= at_least, f"{at_least} dead letters")
        return {letter.cover.task_id: letter.box.reason for letter in self.dead()}

    def leased(self):
        return sum(len(Leases(self.server, holder).tokens()) for holder in all_holders(self.server))

    def open(self, gate):
        (self.directory / f"{gate}.gate").touch()

    def close(self):
        for process in self.processes:
            process.kill()
            print(f"--- {process.log.name}\n{process.output[-6000:]}")
        if self.shop is not None:
            self.shop.app.close()
            pools.reset()
            Server.close_shared()
            # Celery gives every task it has seen to every later app.
            _state._on_app_finalizers.intersection_update(self._shared_tasks)
            sys.modules.pop("shop", None)

"""What `celery -A` loads in a benchmark's worker."""

import json
import os
from pathlib import Path

from benchmarks.app import build_task
from benchmarks.ledger import Ledger

settings = json.loads(os.environ["BENCHMARK_SETTINGS"])
app = build_task(settings, Ledger(Path(os.environ["BENCHMARK_LEDGER"]))).app

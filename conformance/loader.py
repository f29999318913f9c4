"""Sets the transport in every app that the suite builds, in its subprocesses too, through CELERY_LOADER."""

import os
from typing import Any

from celery.loaders.app import AppLoader


class Loader(AppLoader):  # type: ignore[misc]
    # Not in the constructor: under Django, that runs before the app has its signals.
    @property
    def conf(self) -> Any:
        self.app.on_after_configure.connect(choose_transport)
        return super().conf


def choose_transport(source: Any, **_: Any) -> None:
    # Some tests use the in-memory broker on purpose.
    if source.broker_url == os.environ["TEST_BROKER"]:
        source.broker_transport = os.environ["CONFORMANCE_TRANSPORT"]

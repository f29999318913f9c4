"""The two ways to get an app with beatqueue's defaults."""

from typing import Any

import celery
from celery.loaders.app import AppLoader

from beatqueue.app.defaults import adopt


class Celery(celery.Celery):  # type: ignore[misc]
    """A Celery app that uses beatqueue's transport and scheduler, unless its settings name others."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        adopt(self)


class Loader(AppLoader):  # type: ignore[misc]
    """With `CELERY_LOADER=beatqueue:Loader`, any app behaves as a `beatqueue.Celery`."""

    def __init__(self, app: Any, **kwargs: Any) -> None:
        super().__init__(app, **kwargs)
        adopt(app)

"""The private parts of Celery that changing an app's defaults cannot avoid."""

from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from celery import Celery, group
from celery.fixups.django import DjangoFixup


def when_configured(app: Any, act: Callable[[Any], None]) -> None:
    """Call `act(app)` each time the settings are loaded, before anything reads them.

    `app` may be inside its constructor, where it has no signals yet, or halfway through loading.
    """

    def again(sender: Any, **_: Any) -> None:
        act(sender)

    def first() -> dict[str, Any]:
        act(app)
        app.on_after_configure.connect(again, weak=False)
        return {}

    app._pending_defaults.appendleft(first)


def replace_defaults(app: Any, values: Mapping[str, Any]) -> None:
    """`add_defaults` would beat the app's own configuration module, so Celery's defaults are edited."""
    defaults = app.conf.maps[-1]
    for name, value in values.items():
        # An app with upper-case settings also has upper-case defaults.
        defaults[next(key for key in _spellings(app.conf, name) if key in defaults)] = value


def is_set(app: Any, name: str) -> bool:
    """Whether the user gave this setting, under any of its spellings."""
    conf = app.conf.finalize()
    return any(key in given for given in conf.maps[:-1] for key in _spellings(conf, name))


def forget_backend(app: Any) -> None:
    """The next use makes a new one."""
    app._backend_cache = None
    vars(app._local).pop("backend", None)


def keep_django_task(app: Any) -> None:
    """Celery 5.6 takes any subclass of `Celery` to have chosen its own task class."""
    if app.task_cls is Celery.task_cls and any(isinstance(fixup, DjangoFixup) for fixup in app._fixups):
        app.task_cls = "celery.contrib.django.task:DjangoTask"


def sends_a_group(frame: FrameType) -> bool:
    """Whether this is the loop that sends a group's members, around which Celery has no hook."""
    return frame.f_code is group._apply_tasks.__code__


def _spellings(conf: Any, name: str) -> tuple[str, ...]:
    return (*conf._to_keys(name), *(convert(name) for convert in conf._keys))

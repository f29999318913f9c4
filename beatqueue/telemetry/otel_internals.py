"""The private names of OpenTelemetry's API that beatqueue uses. Importing this does not import the API."""

import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

TRACES = "opentelemetry.trace"
METRICS = "opentelemetry.metrics._internal"
_SETTERS = {TRACES: "_set_tracer_provider", METRICS: "_set_meter_provider"}
_GLOBALS = {TRACES: "_TRACER_PROVIDER", METRICS: "_METER_PROVIDER"}


def global_provider(api: str) -> Any:
    """None until one is set."""
    return getattr(sys.modules.get(api), _GLOBALS[api], None)


def lend_provider(api: str, provider: Any) -> None:
    """Make it the global one, but leave the app its one chance to set another."""
    module = sys.modules[api]
    setattr(module, _GLOBALS[api], provider)
    if api == METRICS:
        module._PROXY_METER_PROVIDER.on_set_meter_provider(provider)


def on_provider_set(callback: Callable[[], None]) -> None:
    """The API has no such event, and asking it at each send would cost those who have no SDK."""
    for api in _SETTERS:
        _after_import(api, partial(_call_after_setter, callback))


def _call_after_setter(callback: Callable[[], None], module: Any) -> None:
    name = _SETTERS[module.__name__]
    if (setter := getattr(module, name, None)) is None:
        return

    def set_then_call(*args: Any, **kwargs: Any) -> None:
        setter(*args, **kwargs)
        callback()

    setattr(module, name, set_then_call)


def _after_import(name: str, action: Callable[[Any], None]) -> None:
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, _ImportWatch(name, action))


class _ImportWatch:
    """Stays in `sys.meta_path`, as removing it would make another thread's import skip a finder."""

    def __init__(self, name: str, action: Callable[[Any], None]) -> None:
        self._name = name
        self._action = action
        self._is_finding = False

    def find_spec(self, name: str, *_: Any, **__: Any) -> Any:
        if name != self._name or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec: Any = find_spec(name)
        finally:
            self._is_finding = False
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, self._action)
        return spec


class _Loader:
    def __init__(self, loader: Any, action: Callable[[Any], None]) -> None:
        self._loader = loader
        self._action = action

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._action(module)

"""One decorated function, and the task class that it becomes in each app."""

import functools
import inspect
import types
from collections.abc import Callable, Mapping
from typing import Any
from weakref import ref

from celery import Task

from beatqueue.tasks.celery_internals import current_app
from beatqueue.tasks.options import class_attributes
from beatqueue.tasks.payload.parameters import Annotations
from beatqueue.tasks.payload.schema import Schema
from beatqueue.tasks.policies.enforcing import Ruled, unlocking
from beatqueue.tasks.policies.rules import Rules
from beatqueue.tasks.results import Results
from beatqueue.tasks.retrying import Retrying
from beatqueue.tasks.running import run
from beatqueue.tasks.sending import AfterBase, Sending
from beatqueue.tasks.transactions.methods import Transactional


class Definition:
    def __init__(
        self, function: Callable[..., Any], options: Mapping[str, Any], scope: Mapping[str, Any]
    ) -> None:
        self._function = function
        self._options = options
        self._bind = bool(options.get("bind"))
        # Every use of the task looks it up, nearly always in the same app.
        self._last: tuple[Callable[[], Any], Any, str] = (lambda: None, {}, "")
        annotations = Annotations(
            function, scope, options.get("pydantic_strict", False), options.get("pydantic_context")
        )
        self._signature = annotations.signature()
        injected = options.get("injected") or ()
        injected = [injected] if isinstance(injected, str) else list(injected)
        self._check_function(injected)
        self._schema = Schema(annotations, self._bind, injected, options.get("upgrade"))
        passed = list(self._signature.parameters.values())
        if self._bind and passed[0].kind is not passed[0].VAR_POSITIONAL:
            del passed[0]
        passed = [parameter for parameter in passed if parameter.name not in injected]
        self._rules = Rules(options, self._signature.replace(parameters=passed))

    def register(self, app: Any) -> None:
        function = self._function

        @functools.wraps(function)
        def bound_run(task: Any, /, *args: Any, **kwargs: Any) -> Any:
            return run(task, functools.partial(function, task), args, kwargs)

        @functools.wraps(function)
        def unbound_run(*args: Any, **kwargs: Any) -> Any:
            return run(task, function, args, kwargs)

        wrapper: Any = bound_run if self._bind else unbound_run
        # Celery reads it to tell an errback that takes the exception from one that takes an id.
        wrapper.__signature__ = self._signature
        base = self._base(self._options.get("base") or app.Task)
        task = app.task(wrapper, name=self._name(app), base=base, bind=self._bind, shared=False, lazy=False)
        if self._rules.is_unique:
            # Around Celery's autoretry_for, which decides whether the task has ended.
            task.run = unlocking(task, task.run)

    def current_task(self) -> Any:
        app = current_app()
        last_app, tasks, name = self._last
        if app is not last_app():
            tasks, name = app.tasks, self._name(app)
            self._last = ref(app), tasks, name
        return tasks[name]

    def _name(self, app: Any) -> str:
        function = self._function
        name: str = self._options.get("name") or app.gen_task_name(function.__name__, function.__module__)
        return name

    def _base(self, base: Any) -> type:
        """The user's base with our behaviour around it, so that the base-class slot stays theirs."""
        adds_arguments = base.apply_async is not Task.apply_async and not self._schema.injected
        rules = self._rules
        attributes = class_attributes(self._options, base) | {
            "beatqueue_schema": self._schema,
            "beatqueue_base": base,
            "beatqueue_base_adds_arguments": adds_arguments,
            "beatqueue_rules": rules,
            "beatqueue_keep_completed": rules.keep_completed,
            "beatqueue_keep_failed": rules.keep_failed,
        }
        after_base = [AfterBase] * adds_arguments + [Ruled] * rules.has_headers
        configured = types.new_class(
            "ConfiguredTask",
            (*after_base, base) if base is Task else (base, *after_base),
            exec_body=lambda namespace: namespace.update(attributes),
        )
        return types.new_class("CheckedTask", (Transactional, Sending, Results, Retrying, configured))

    def _check_function(self, injected: list[str]) -> None:
        label = self._function.__qualname__
        parameters = self._signature.parameters
        if inspect.isgeneratorfunction(self._function) or inspect.isasyncgenfunction(self._function):
            raise TypeError(f"{label} is a generator, whose body a worker would never run. Return a list.")
        if self._bind and not parameters:
            raise TypeError(f"{label} has bind=True, so it needs a first parameter for the task")
        for name in injected:
            if name not in parameters:
                raise TypeError(f"@task(injected=...) names {name!r}, which is not a parameter of {label}")

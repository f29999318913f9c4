"""A task's options, checked at import, and the headers that they give each call."""

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

from beatqueue.broker import limits
from beatqueue.broker.limits import LIMITS_HEADER
from beatqueue.broker.locks import DEBOUNCE_HEADER, UNIQUE_HEADER
from beatqueue.tasks.policies import amounts
from beatqueue.tasks.policies.keys import Key

OPTIONS = frozenset({
    "unique", "unique_until", "debounce", "debounce_by", "concurrency", "rate", "limit_by", "limits",
    "keep_completed", "keep_failed",
})  # fmt: skip
_LIMIT_FIELDS = ("concurrency", "rate", "by", "name")


class _Rule(NamedTuple):
    key: Key
    terms: dict[str, Any]
    #: Tasks whose rules have the same name share them.
    name: str | None = None


class Rules:
    def __init__(self, options: Mapping[str, Any], signature: inspect.Signature) -> None:
        given = {name: options[name] for name in OPTIONS & options.keys()}
        given = {name: value for name, value in given.items() if value is not None and value is not False}
        _check_together(given)
        self._signature = signature
        self.keep_completed = amounts.keep("keep_completed", given.get("keep_completed"))
        self.keep_failed = amounts.keep("keep_failed", options.get("keep_failed"))
        self._locks: dict[str, _Rule] = {}
        if "unique" in given:
            until = _until(given.get("unique_until", "finished"))
            self._locks[UNIQUE_HEADER] = _Rule(Key("unique", given["unique"], signature), {"until": until})
        if "debounce" in given:
            key = Key("debounce_by", given.get("debounce_by", True), signature)
            terms = {"seconds": amounts.seconds("debounce", given["debounce"])}
            self._locks[DEBOUNCE_HEADER] = _Rule(key, terms)
        self._limits = [self._limit(each) for each in _listed_limits(given)]
        names = [limit.name for limit in self._limits if limit.name]
        if len(self._limits) > limits.MAX_LIMITS_PER_TASK or len(set(names)) < len(names):
            raise ValueError(
                f"@task takes up to {limits.MAX_LIMITS_PER_TASK} limits, no two of the same name"
            )
        #: The options in use, all of which need beatqueue's transport.
        self.names = sorted(given)
        self.has_headers = bool(self._locks or self._limits)
        self.is_unique = "unique" in given

    def headers(self, task: str, args: Any, kwargs: Any, may_drop: bool) -> dict[str, Any]:
        """From converted arguments. Only with `may_drop` can another task stand for this call."""
        headers: dict[str, Any] = {
            header: {"key": rule.key.of(task, args, kwargs), **rule.terms}
            for header, rule in self._locks.items()
            if may_drop
        }
        if self._limits:
            headers[LIMITS_HEADER] = [
                {"key": rule.key.of(rule.name or f"{task} {index}", args, kwargs), **rule.terms}
                for index, rule in enumerate(self._limits)
            ]
        return headers

    def _limit(self, given: Any) -> _Rule:
        if not isinstance(given, Mapping) or not given.keys() <= {*_LIMIT_FIELDS}:
            raise TypeError(
                f"@task(limits=...) takes a list of dicts with the keys {', '.join(_LIMIT_FIELDS)}"
            )
        terms: dict[str, Any] = {}
        if given.get("concurrency") is not None:
            terms["concurrency"] = amounts.count("concurrency", given["concurrency"], limits.MAX_CONCURRENCY)
        if given.get("rate") is not None:
            terms["rate"] = list(amounts.rate(given["rate"]))
        if not terms:
            raise TypeError("Each limit of a @task needs a concurrency or a rate")
        name = given.get("name")
        return _Rule(
            Key("limit_by", given.get("by") or (), self._signature), terms, name and f"shared {name}"
        )


def _check_together(given: Mapping[str, Any]) -> None:
    if "unique" in given and "debounce" in given:
        raise TypeError("@task takes unique= or debounce=, not both: one keeps the first call, one the last.")
    for option, needed in (("unique_until", "unique"), ("debounce_by", "debounce")):
        if option in given and needed not in given:
            raise TypeError(f"@task({option}=...) needs {needed}= as well")


def _until(given: Any) -> str | float:
    word = given.strip().lower() if isinstance(given, str) else None
    if word in ("started", "finished"):
        return word
    try:
        return amounts.seconds("unique_until", given)
    except ValueError as error:
        raise ValueError(f"{error}. It also takes 'started' and 'finished'.") from None


def _listed_limits(given: Mapping[str, Any]) -> list[Any]:
    listed = given.get("limits", [])
    listed = list(listed) if isinstance(listed, list | tuple) else [listed]
    if given.keys() & {"concurrency", "rate", "limit_by"}:
        own = {
            "concurrency": given.get("concurrency"),
            "rate": given.get("rate"),
            "by": given.get("limit_by"),
        }
        listed.insert(0, own)
    return listed

"""`beatqueue schedules`"""

import json
import re
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stdout
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate

import click

from beatqueue.cli.app import current_app, pass_app
from beatqueue.cli.commands import _choosing as choosing
from beatqueue.cli.commands import _schedule_output as output
from beatqueue.cli.errors import Failure
from beatqueue.cli.output import confirm, json_option, note, print_json, print_table, say, yes_option
from beatqueue.cli.text import counted, show
from beatqueue.cli.times import DURATION, PAST, parse_moment

if TYPE_CHECKING:
    from beatqueue.schedule.api.schedules import Schedules

_by_option = click.option("--by", metavar="NAME", help="Who to record. By default this user and host.")


def pass_schedules[**P, T](command: Callable[Concatenate[Schedules, P], T]) -> Callable[P, T]:
    @wraps(command)
    def with_schedules(*args: P.args, **kwargs: P.kwargs) -> T:
        from beatqueue.schedule.api.schedules import Schedules

        with Schedules(current_app()) as schedules:
            _import_quietly(current_app())
            return command(schedules, *args, **kwargs)

    return with_schedules


def _json_value(_context: click.Context, _parameter: click.Parameter, text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except ValueError as error:
        raise click.BadParameter(f'{error}. Give JSON, such as [1, "two"] or {{"size": 3}}.') from None


def _moment(_context: click.Context, _parameter: click.Parameter, text: str | None) -> datetime | str | None:
    """A date is left as text, so that it is read in the schedule's zone and not this machine's."""
    try:
        is_date = text is not None and re.match(r"\s*\d{4}-?\d\d", text)
        return text if text is None or is_date else parse_moment(text, datetime.now(UTC), 1)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.group()
def command() -> None:
    """List, pause, run and edit schedules, and see their history."""


@command.command("list")
@click.argument("search", nargs=-1)
@click.option("--state", help="idle, running, paused, disabled, finished, refused or failing.")
@click.option("--declared", is_flag=True, help="What the code declares. Needs no broker or database.")
@click.option("--refused", is_flag=True, help="Only the jobs and files that were refused, with reasons.")
@choosing.page_options
@json_option
@pass_schedules
def list_(
    schedules: Schedules,
    /,
    search: tuple[str, ...],
    state: str | None,
    declared: bool,
    refused: bool,
    limit: int | None,
    offset: int,
    as_json: bool,
) -> None:
    """List schedules by id. Each word of SEARCH must be in the id, name or task."""
    refusals = schedules.refused(declared=declared)
    if refused:
        rows = [(one.kind, one.id, one.reason) for one in refusals]
        print_json(refusals) if as_json else print_table(
            ["kind", "id", "reason"], rows, "Nothing is refused."
        )
        return
    limit = choosing.page_size(limit, as_json)
    listing = schedules.declared if declared else schedules.all
    page = listing(search=" ".join(search), state=state, limit=limit, offset=offset)
    print_json(page) if as_json else output.print_schedules(page)
    if not as_json and len(page) == limit:
        choosing.note_the_rest(len(page), offset, page.total)
    for refusal in refusals:
        note(str(refusal))
    output.note_if_degraded(page)
    if page and not declared and not schedules.health().has_live_scheduler:
        note("No scheduler is running, so nothing is being sent.")


@command.command("show")
@click.argument("id")
@json_option
@pass_schedules
def show_(schedules: Schedules, /, id: str, as_json: bool) -> None:
    """Show a schedule or, given a run's id, that run with its log."""
    if run := schedules.run(id):
        print_json(run) if as_json else output.print_run(run)
        output.note_if_degraded(run)
        return
    schedule = schedules[id]
    print_json(schedule) if as_json else output.print_schedule(schedule)
    output.note_if_degraded(schedule)


@command.command()
@click.argument("schedule")
@click.option("-n", "--count", default=5, type=click.IntRange(1), help="How many slots.")
@click.option("--timezone", "--tz", metavar="ZONE", help="For a cron string. By default the app's, or UTC.")
@click.option("--after", callback=_moment, metavar="TIME", help="For a cron string. By default now.")
@click.option("--dst", default="once", help="For a cron string: once or wall.")
@json_option
def preview(schedule: str, count: int, timezone: str | None, after: Any, dst: str, as_json: bool) -> None:
    """Show the coming slots of a schedule's id, or of a quoted cron string, which needs no app."""
    from beatqueue.schedule.readings import app_zone
    from beatqueue.schedule.timetables import looks_like_cron, next_runs

    if looks_like_cron(schedule):
        has_app = click.get_current_context().find_root().params["app"]
        if timezone is None and has_app and "TZ=" not in schedule.upper():
            timezone = app_zone(current_app())
        slots = next_runs(schedule, timezone=timezone, after=after, count=count, dst=dst)
    elif timezone or after:
        raise click.UsageError("--timezone and --after go with a cron string, not with a schedule's id.")
    else:
        slots = pass_schedules(lambda schedules: schedules.preview(schedule, count))()
    if as_json:
        print_json(slots)
        return
    rows = ((f"{slot:%a} {slot.isoformat(' ')}", slot.tzname(), slot - datetime.now(UTC)) for slot in slots)
    print_table(["slot", "zone", "from now"], rows, "No coming slots can be told.")


def _steering_command(name: str, summary: str) -> None:
    @command.command(name, help=summary)
    @click.argument("ids", metavar="ID...", nargs=-1, required=True)
    @_by_option
    @pass_schedules
    def steer(schedules: Schedules, /, ids: tuple[str, ...], by: str | None) -> None:
        # All are looked up first, so that a slip in one changes none.
        for schedule in [schedules[schedule_id] for schedule_id in ids]:
            changed = getattr(schedules, name)(schedule.id, by=by)
            next_run = f" Next run: {show(changed.next_run_at)}." if changed.next_run_at else ""
            state = "enabled" if changed.enabled else "disabled" if changed.override is None else "paused"
            say(f"{changed.id} is {state}.{next_run}")


_steering_command("pause", "Stop schedules on all replicas, across deploys. Their slots are not made up.")
_steering_command("resume", "Run schedules from their next slot, even if the code disables them.")
_steering_command("reset", "Undo a pause or a resume, so that the definition decides again.")


@command.command()
@click.argument("id")
@click.option(
    "--wait/--no-wait", default=False, help="Wait for the end, and exit with 1 unless it succeeded."
)
@click.option("--timeout", type=DURATION, help="Wait for this long. 60s by default.")
@_by_option
@json_option
@pass_schedules
def trigger(
    schedules: Schedules, /, id: str, wait: bool, timeout: timedelta | None, by: str | None, as_json: bool
) -> None:
    """Run a schedule now, even if it is paused. Its slots do not move."""
    run = schedules.trigger(id, wait=timeout.total_seconds() if timeout else wait, by=by)
    if as_json:
        print_json(run)
    elif wait or timeout:
        output.print_run(run)
    else:
        say(f"Sent. To follow it: beatqueue schedules show {run.id}")
    if (wait or timeout) and not run.success:
        raise Failure(f"The run {f'ended as {run.outcome}' if run.finished else f'is still {run.outcome}'}.")


@command.command()
@click.argument("id")
@click.option("-n", "--limit", default=20, type=int, help="How many runs.")
@click.option("--before", type=PAST, help="Only slots before: 2h, yesterday, a date.")
@click.option("--outcome", multiple=True, help="Such as failed, timed_out, lost, skipped or missed.")
@json_option
@pass_schedules
def history(schedules: Schedules, /, id: str, limit: int, as_json: bool, **filters: Any) -> None:
    """List a schedule's runs, newest first."""
    runs = schedules.history(id, limit, **filters)
    print_json(runs) if as_json else output.print_runs(runs)
    output.note_if_degraded(runs)


@command.command()
@click.argument("id", required=False)
@click.option("-n", "--limit", default=50, type=int, help="How many changes.")
@json_option
@pass_schedules
def changes(schedules: Schedules, /, id: str | None, limit: int, as_json: bool) -> None:
    """List who changed what, newest first."""
    found = schedules.changes(id, limit=limit)
    rows = ((one.at, one.by, one.action, one.target, one.detail) for one in found)
    print_json(found) if as_json else print_table(["at", "by", "action", "of", "detail"], rows, "No changes.")


@command.command()
@click.argument("id")
@click.argument("task")
@click.option("--cron", metavar="STRING", help="Such as '0 3 * * *'.")
@click.option("--every", type=DURATION, help="Such as 15m.")
@click.option("--at", callback=_moment, metavar="TIME", help="Once: '2030-01-31 14:00', or 2h from now.")
@click.option("--timezone", "--tz", metavar="ZONE", help="For --cron and for dates. By default the app's.")
@click.option("--args", callback=_json_value, metavar="JSON", help="A list.")
@click.option("--kwargs", callback=_json_value, metavar="JSON", help="An object.")
@click.option("--options", callback=_json_value, metavar="JSON", help="For apply_async.")
@click.option("--queue")
@click.option("--name")
@click.option("--description")
@click.option("--start", callback=_moment, metavar="TIME", help="No slot before this.")
@click.option("--end", callback=_moment, metavar="TIME", help="No slot after this.")
@click.option("--limit", type=int, help="How many slots in all.")
@click.option("--jitter", type=DURATION, help="Put each slot off by up to this.")
@click.option("--catch-up", help="off, latest, a window such as 2h, all or all:20.")
@click.option("--overlap/--no-overlap", default=True, help="Whether a run may start before the last ends.")
@click.option("--dst", help="once or wall.")
@click.option("--enabled/--disabled", default=True)
@json_option
@_by_option
@pass_schedules
def upsert(schedules: Schedules, /, id: str, task: str, as_json: bool, **spec: Any) -> None:
    """Create a schedule, or replace its whole definition."""
    schedule = schedules.upsert(id, task, **spec)
    print_json(schedule) if as_json else output.print_schedule(schedule)
    if schedule.task not in (tasks := current_app().tasks):
        guess = "".join(f" Did you mean {name!r}?" for name in get_close_matches(schedule.task, tasks, n=1))
        note(f"This app has no task {schedule.task!r}, so another's workers must run it.{guess}")


@command.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@yes_option
@_by_option
@pass_schedules
def remove(schedules: Schedules, /, ids: tuple[str, ...], yes: bool, by: str | None) -> None:
    """Remove schedules that `upsert` made."""
    names = list(dict.fromkeys(schedules[schedule_id].id for schedule_id in ids))
    confirm(f"Remove {', '.join(names)}?", yes)
    for name in names:
        schedules.remove(name, by=by)
        say(f"Removed {name}.")


@command.command("import")
@click.argument("source", type=click.Choice(["django-celery-beat", "redbeat"], case_sensitive=False))
@click.option("--url", help="Its database or Redis. By default Django's database, or RedBeat's settings.")
@click.option("--dry-run", is_flag=True, help="Show what would be done.")
@_by_option
@json_option
@pass_app
def import_(app: Any, /, source: str, url: str | None, dry_run: bool, by: str | None, as_json: bool) -> None:
    """Copy another scheduler's entries, with their pauses. Stop it first. It is only read."""
    from beatqueue.schedule.importing.django_beat import read_django_beat
    from beatqueue.schedule.importing.foreign import import_entries
    from beatqueue.schedule.importing.redbeat import read_redbeat

    _import_quietly(app)
    entries = read_redbeat(app, url) if source == "redbeat" else read_django_beat(url)
    results = import_entries(app, entries, dry_run, by)
    rows = ((one.id, one.action, one.paused, one.reason) for one in results)
    print_json(results) if as_json else print_table(["id", "action", "pause", "reason"], rows, "No entries.")
    done = Counter(one.action for one in results)
    note(f"{'Would create' if dry_run else 'Created'} {counted(done['create'], 'schedule')}.")
    if done["refused"]:
        raise Failure(f"{done['refused']:,} cannot be imported.")


@command.command("hand-back")
@click.argument("target", type=click.Choice(["stock", "django-celery-beat", "redbeat"], case_sensitive=False))
@click.option(
    "-s", "--schedule", metavar="FILE", help="Stock beat's file, if it is started with this option."
)
@click.option("--url", help="RedBeat's Redis. By default where its settings say.")
@json_option
@pass_app
def hand_back(app: Any, /, target: str, schedule: str | None, url: str | None, as_json: bool) -> None:
    """Give the scheduler that you return to the last runs and pauses, so that it repeats no slot.

    Run it with beatqueue's settings, while no scheduler of either kind is running. It is safe to repeat.
    """
    from beatqueue.schedule.importing.django_beat import hand_back_to_django_beat
    from beatqueue.schedule.importing.handover import Handover
    from beatqueue.schedule.importing.redbeat import hand_back_to_redbeat
    from beatqueue.schedule.importing.stock_file import hand_back_to_stock

    if (schedule and target != "stock") or (url and target != "redbeat"):
        raise click.UsageError("--schedule is only for stock, and --url only for redbeat.")
    _import_quietly(app)
    handover = Handover(app)
    if target == "stock":
        hand_back_to_stock(schedule or app.conf.beat_schedule_filename, handover)
    elif target == "redbeat":
        hand_back_to_redbeat(app, url, handover)
    else:
        hand_back_to_django_beat(handover)
    results = handover.results()
    rows = ((one.id, one.last_run_at, one.warning) for one in results)
    print_json(results) if as_json else print_table(["id", "last run", "warning"], rows, "No entries.")


@command.command()
@click.option("--max-age", type=DURATION, default="30s", help="How long ago a tick may be. 30s by default.")
@pass_app
def alive(app: Any, /, max_age: timedelta) -> None:
    """A liveness probe: exit with 1 unless this machine's scheduler has just completed a tick.

    An outage is shown but does not fail it, since a restart would not help.
    """
    from beatqueue.schedule.liveness import last_tick, liveness_path
    from beatqueue.settings import load_settings

    if (tick := last_tick(path := liveness_path(load_settings(app)))) is None:
        raise Failure(f"No scheduler has completed a tick here: there is no {path}.")
    age = timedelta(seconds=time.time() - tick.at)
    if age > max_age:
        raise Failure(f"The scheduler's last tick was {show(age)} ago.")
    say(f"The scheduler's last tick was {show(age)} ago.")
    for name, problem in (("database", tick.database_problem), ("broker", tick.broker_problem)):
        if problem:
            say(f"It is waiting for the {name}: {problem}")


def _import_quietly(app: Any) -> None:
    """What the app's modules and cron files print while they load would spoil --json."""
    from beatqueue.schedule.declarations import import_tasks

    with redirect_stdout(sys.stderr):
        import_tasks(app)

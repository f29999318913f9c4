"""`beatqueue rollback`"""

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from beatqueue.cli.commands._choosing import pass_queues
from beatqueue.cli.errors import Failure
from beatqueue.cli.output import confirm, json_option, print_json, progress, say, yes_option
from beatqueue.cli.text import counted, show
from beatqueue.masking import masked_text

if TYPE_CHECKING:
    from beatqueue.queues.queues import Queues
    from beatqueue.queues.records import Rollback


@click.command()
@click.option("--dry-run", is_flag=True, help="Count, and change nothing.")
@yes_option
@json_option
@pass_queues
def command(queues: Queues, dry_run: bool, yes: bool, as_json: bool) -> None:
    """Hand all tasks back to Celery's own Redis transport.

    Run it once every beatqueue worker and scheduler has stopped. It may wait one lease, to tell
    them from ones that were killed. It is safe to repeat, and exits with 1 until all is done.
    """
    if not dry_run:
        confirm(
            f"Move {counted(queues.count_delayed(), 'delayed task')}, and any orphans, to stock's lists?", yes
        )
    with progress("Rolling back") as report:
        done = queues.rollback(dry_run=dry_run, progress=report)
    if as_json:
        problems = [masked_text(problem) for problem in done.unannounced]
        print_json(asdict(done) | {"unannounced": problems, "complete": done.complete})
    else:
        _describe(done)
    if not done.complete:
        raise Failure(_what_is_left(done))


def _describe(done: Rollback) -> None:
    if done.dry_run:
        say("Dry run: nothing was changed. A real run would give:")
    say(
        f"{counted(done.delayed, 'delayed task')} returned to stock's lists, where workers honour their ETAs."
    )
    say(f"{counted(done.orphaned, 'orphaned task')} recovered from lost workers.")
    if done.interrupted:
        say(f"  {done.interrupted:,} may have started. If they acknowledge early, they are dead letters.")
    if done.revoked:
        say(f"{counted(done.revoked, 'revoked task')} made to expire, so that stock workers do not run them.")
    if done.announced:
        say(f"{counted(done.announced, 'dead task')} announced to results, errbacks and chords.")
    say(
        f"{counted(done.dead_letters, 'dead letter')} kept. Stock workers neither run nor trim them; "
        "`beatqueue dead` still lists, replays and deletes them."
    )
    if done.paused_queues:
        say(
            f"Paused: {show(done.paused_queues)}. Stock workers ignore pauses, so leave those out of -Q "
            "to keep them idle. The pauses hold again if you return to beatqueue."
        )
    if done.limited_queues:
        say(f"Limited: {show(done.limited_queues)}. Stock workers ignore every limit.")
    if done.delayed:
        say("Set visibility_timeout above your longest delay, or stock can run a delayed task twice.")


def _what_is_left(done: Rollback) -> str:
    left = []
    if done.live_workers:
        skipped = f", so {show(done.skipped_queues)} stayed with them" if done.skipped_queues else ""
        left.append(
            f"beatqueue workers are still alive ({show(done.live_workers)}){skipped}. Stop them with TERM."
        )
    if done.live_schedulers:
        left.append(
            f"{counted(done.live_schedulers, 'scheduler')} still on beatqueue's transport, so producers "
            "may go on parking delayed tasks. Switch or stop them."
        )
    if done.unannounced:
        left.append(
            f"{counted(len(done.unannounced), 'dead task')} could not be announced ({done.unannounced[0]}). "
            "Check the result backend."
        )
    return " ".join([*left, "Then run rollback again."])

"""The command line of the conformance run."""

import os
import signal
from collections import Counter
from pathlib import Path
from tempfile import mkdtemp

import click

from conformance import shards, suite

OURS = "beatqueue:Transport"
STOCK = "redis"


def to_repeat(shard: shards.Shard, verdicts: dict[str, str]) -> shards.Shard:
    # Tests share a worker, so a failure is compared fairly only after the same tests.
    if any(verdicts[test] == shards.FAILED for test in shard):
        return shard
    # An expected failure on our transport may be a pass on stock's.
    return tuple(test for test in shard if verdicts[test] != shards.PASSED)


@click.command()
@click.option("-k", "--keyword", default="", help="Run only the tests that match, as with pytest's -k.")
@click.option("--shards", "at_once", type=click.IntRange(min=1), default=4, help="How many run at once.")
@click.option("--pool", is_flag=True, help="Use beatqueue:Pool in place of prefork.")
def main(keyword: str, at_once: int, pool: bool) -> None:
    """Run Celery's integration suite on beatqueue. Fail if a test passes only on stock's transport."""
    # Shards have their own process groups, so they end only if this process gets to stop them.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ["CONFORMANCE_POOL"] = "beatqueue:Pool" if pool else "prefork"
    directory = Path(mkdtemp(prefix="beatqueue-conformance-"))
    click.echo(f"The suite and its logs are in {directory}")
    root = suite.download(directory)
    left_out = suite.left_out(root, pool)
    for name, reason in left_out.items():
        click.echo(f"Left out: {name} ({reason})")
    collected = shards.collect(root, keyword, OURS, directory / "collection")
    tests = [test for test in collected if suite.is_wanted(test, left_out)]

    click.echo(f"Running {len(tests)} tests of {root.name} on beatqueue")
    plan = shards.split(tests)
    ours = shards.run(root, plan, OURS, at_once, directory / "beatqueue")
    doubtful = [test for test, verdict in ours.items() if verdict != shards.PASSED]
    click.echo(f"{len(doubtful)} did not plainly pass. Running those on stock's transport")
    second_plan = [again for shard in plan if (again := to_repeat(shard, ours))]
    stock = shards.run(root, second_plan, STOCK, at_once, directory / "stock")

    for test in doubtful:
        if not ours[test] == stock[test] == shards.SKIPPED:
            click.echo(f"{test}\n    beatqueue: {ours[test]}; stock: {stock[test]}")
    click.echo(", ".join(f"{count} {verdict}" for verdict, count in Counter(ours.values()).most_common()))
    passing = {shards.PASSED, shards.PASSED_ON_RETRY}
    if worse := [test for test in doubtful if stock[test] in passing and ours[test] not in passing]:
        raise click.ClickException(
            f"Tests that pass on stock's transport and not on beatqueue's: {len(worse)}"
        )
    if not passing & set(ours.values()):
        raise click.ClickException("No test passed on either transport.")
    click.echo("All that passes on stock's transport passes on beatqueue's.")


if __name__ == "__main__":
    main()

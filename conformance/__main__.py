"""The command line of the conformance run."""

from collections import Counter
from pathlib import Path
from tempfile import mkdtemp

import click

from conformance import shards, suite

OURS = "beatqueue:Transport"
STOCK = "redis"


@click.command()
@click.option("-k", "--keyword", default="", help="Run only the tests that match, as with pytest's -k.")
@click.option("--shards", "shard_count", type=click.IntRange(min=1), default=4, show_default=True)
def main(keyword: str, shard_count: int) -> None:
    """Run Celery's integration suite on beatqueue. Fail if a test passes only on stock's transport."""
    directory = Path(mkdtemp(prefix="beatqueue-conformance-"))
    click.echo(f"The suite and its logs are in {directory}")
    root = suite.download(directory)
    for name, reason in suite.left_out(root).items():
        click.echo(f"Left out: {name} ({reason})")
    tests = shards.collect(root, keyword, OURS, directory / "collection")

    click.echo(f"Running {len(tests)} tests of {root.name} on beatqueue")
    ours = shards.run(root, tests, OURS, shard_count, directory / "beatqueue")
    # Skips run again too: an expected failure on ours may be a pass on stock's.
    doubtful = [test for test, verdict in ours.items() if verdict != shards.PASSED]
    click.echo(f"Running the {len(doubtful)} that did not plainly pass on stock's transport")
    stock = shards.run(root, doubtful, STOCK, shard_count, directory / "stock")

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

"""The command line of the scheduler's benchmarks."""

from collections import defaultdict
from contextlib import ExitStack

import click

from benchmarks.job import Figure
from benchmarks.report import describe_machine, summary
from benchmarks.schedulers import jobs
from benchmarks.schedulers.bench import OURS, PEERS, Bench

# Each job's measure, its number of schedules, and who can run it.
JOBS = {
    "burst": (jobs.burst, 10_000, (*OURS, *PEERS)),
    "history": (jobs.history, 10_000, OURS),
    "crowd": (jobs.crowd, 100_000, OURS),
    "failover": (jobs.failover, jobs.FEW, OURS),
    "listings": (jobs.listings, 100_000, OURS),
}


@click.command()
@click.argument("names", metavar="[JOB]...", nargs=-1, type=click.Choice(JOBS))
@click.option("-c", "--contender", "chosen", type=click.Choice((*OURS, *PEERS)), multiple=True)
@click.option("-r", "--rounds", type=click.IntRange(min=1), default=3, help="Trials of each contender.")
@click.option("-n", "--size", type=click.IntRange(min=10), help="Schedules in a trial.")
@click.option("--patience", type=float, default=60, help="Seconds to wait for a burst to be sent.")
def main(
    names: tuple[str, ...], chosen: tuple[str, ...], rounds: int, size: int | None, patience: float
) -> None:
    """Measure beatqueue's scheduler, on sqlite and on postgres, beside its peers.

    The jobs are burst, history, crowd, failover and listings. The default is all.
    """
    click.echo(f"{describe_machine()}\nMedians ± half the range of the rounds.")
    for name in names or JOBS:
        measure, usual_size, able = JOBS[name]
        contenders = [contender for contender in able if contender in (chosen or able)]
        samples = defaultdict[Figure, dict[str, list[float]]](lambda: defaultdict(list))
        for contender in contenders * rounds:
            with ExitStack() as cleanup:
                for figure, value in measure(Bench(cleanup, contender, size or usual_size, patience)).items():
                    samples[figure][contender].append(value)
        click.echo(f"\n{name:24}{''.join(f'{contender:>14}' for contender in contenders)}")
        for figure, values in samples.items():
            cells = "".join(f"{summary(values.get(contender)):>14}" for contender in contenders)
            click.echo(f"{f'{figure.name}, {figure.unit}':24}{cells}")


if __name__ == "__main__":
    main()

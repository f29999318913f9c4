"""The app that is listed. Its broker and database come from the environment."""

from beatqueue.app.app import Celery

app = Celery("listings-benchmark")
app.conf.result_expires = None


def remind(tenant: int, fail_with: str | None = None) -> None:
    if fail_with:
        raise ValueError(f"{fail_with} for tenant {tenant}")


app.task(remind, name="remind")

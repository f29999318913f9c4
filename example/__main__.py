"""A tour of the shop: Valkey, a worker and two schedulers, with this process as the web app."""

import os
import signal
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from beatqueue import PayloadError
from beatqueue.testing.valkey import Valkey
from example.services import Services

RESULT_SECONDS = 60


def say(text: str) -> None:
    print(f"\n{text}", flush=True)


def place_an_order(services: Services) -> None:
    # Imported only now, because the app reads Valkey's address as it loads.
    from example.shop import Line, app, ask_for_review, book_courier, send_receipt

    services.callback(app.close)

    say("A checked task: the worker gets a UUID and models, and the caller gets a Decimal back.")
    lines = [Line(product="tea", quantity=2, price="4.50"), Line(product="teapot", quantity=1, price="19.90")]
    receipt = send_receipt.delay(uuid4(), lines)
    services.watch_until("worker", "Receipt for order")
    print(f"  result: {receipt.get(RESULT_SECONDS)!r}")

    say("A bad payload is refused here in the caller, and nothing is queued.")
    try:
        send_receipt.delay("order-17", [{"product": "tea", "quantity": 0, "price": "4.50"}])
    except PayloadError as error:
        print(f"  PayloadError: {error}")

    say("A plain Celery task.")
    courier = book_courier.delay("Lisbon")
    services.watch_until("worker", "Courier booked")
    print(f"  result: {courier.get(RESULT_SECONDS)!r}")

    say("A countdown of 3 s. The task waits in Valkey, not in the worker's memory.")
    ask_for_review.apply_async(("customer 42",), countdown=3, ignore_result=True)
    services.watch_until("worker", "Asked customer 42")


def tour(services: Services) -> None:
    say("Starting a worker.")
    services.start("worker", "worker", "--concurrency", "2", "--hostname", "worker@shop")
    services.watch_until("worker", "ready.")

    place_an_order(services)

    say("Starting two schedulers. They share one SQLite file, and only one of them sends each 2 s slot.")
    schedulers = ("scheduler-1", "scheduler-2")
    for name in schedulers:
        services.start(name, "beat")
    for name in schedulers:
        services.watch_until(name, "Scheduling")
    watch_stock_checks(services)

    busiest = max(schedulers, key=lambda name: services.count(name, "Sending due task"))
    say(f"Killing {busiest} with SIGKILL. The other carries on.")
    services.kill(busiest)
    watch_stock_checks(services)


def watch_stock_checks(services: Services) -> None:
    services.watch_until("worker", "Stock checked", times=services.count("worker", "Stock checked") + 2)


def main() -> None:
    # The services have their own process groups, so they end only if this process gets to stop them.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with (
        TemporaryDirectory(prefix="beatqueue-example-") as directory,
        Valkey(Path(directory)) as valkey,
        Services(Path(directory)) as services,
    ):
        print(f"Valkey is at {valkey.url}. Press Ctrl-C to stop early.")
        # Settings for some other app, left in this shell, would send the shop's tasks to that app's servers.
        for name in [name for name in os.environ if name.startswith(("CELERY_", "BEATQUEUE_"))]:
            del os.environ[name]
        os.environ["SHOP_VALKEY_URL"] = valkey.url
        tour(services)
        say("Stopping.")


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
    say("All is stopped and removed. The app is in example/shop.py.")

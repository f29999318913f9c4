"""A shop's background work: an ordinary Celery app, with two settings and two decorators from beatqueue.

Run it with `beatqueue -A example.shop dev`. Some of it fails on purpose, to give you something to fix.
"""

import os
import random
import time
from decimal import Decimal
from uuid import UUID, uuid4

from celery import Celery
from pydantic import BaseModel, PositiveInt

from beatqueue import CronContext, PayloadError, cron, task

# Not the usual port, so that the shop never shares a server with your own apps.
app = Celery("shop", broker=os.environ.get("SHOP_VALKEY_URL", "redis://127.0.0.1:6391/0"))
app.conf.broker_transport = "beatqueue:Transport"
app.conf.beat_scheduler = "beatqueue:Scheduler"
app.conf.beat_schedule = {"check-stock": {"task": "example.shop.check_stock", "schedule": 10}}
app.conf.task_routes = {"example.shop.book_courier": {"queue": "shipping"}}
app.conf.worker_log_format = "%(message)s"

PRICES = {"tea": Decimal("4.50"), "teapot": Decimal("19.90"), "honey": Decimal("6.20")}


class Line(BaseModel):
    product: str
    quantity: PositiveInt
    price: Decimal


class CourierAway(Exception):
    pass


@task(queue="email", attempts=5, keep_completed=100)
def send_receipt(order_id: UUID, lines: list[Line]) -> None:
    """The sender checks these arguments, and the worker gets them as the annotated types."""
    total = sum(line.quantity * line.price for line in lines)
    print(f"Receipt for order {order_id.hex[:8]}: {total} EUR")


# Plain Celery tasks work as they always did.
@app.task(throws=(CourierAway,))
def book_courier(city):
    if city == "Funchal":  # Take this out and save. Then replay the dead letters in the dashboard.
        print(f"No courier for {city}: the task is now a dead letter")
        raise CourierAway(f"no courier serves {city}")
    print(f"Courier booked for {city}")


@app.task
def ask_for_review(order_id):
    print(f"Asked for a review of order {order_id[:8]}")


@app.task
def check_stock():
    print("Stock checked")


@cron("@every 5s", id="take-orders", name="Take orders")
def take_orders(ctx: CronContext) -> dict[str, str]:
    """Stands in for the web app, and sends the tasks of one order."""
    order_id, city = uuid4(), random.choice(["Lisbon", "Porto", "Braga", "Faro", "Funchal"])
    products = random.sample(list(PRICES), 2)
    lines = [Line(product=name, quantity=random.randint(1, 3), price=PRICES[name]) for name in products]
    ctx.log("New order", {"id": order_id, "city": city, "cardNumber": "4242424242424242"})  # It is masked.
    send_receipt.delay(order_id, lines)
    book_courier.delay(city)
    # It waits in Valkey, not in the worker's memory.
    ask_for_review.apply_async((str(order_id),), countdown=120)
    return {"order": order_id.hex[:8], "city": city}


@cron("* * * * *", id="import-orders", name="Import marketplace orders")
def import_orders(ctx: CronContext) -> dict[str, int]:
    """Shows a bad payload being refused by its sender, with nothing queued."""
    try:
        send_receipt.delay("order-17", [{"product": "tea", "quantity": 0, "price": "4.50"}])
    except PayloadError as error:
        ctx.log(error)
        return {"refused": 1}
    return {"refused": 0}


@cron("@every 30s", id="exchange-rates", name="Fetch exchange rates", timeout=10)
def fetch_exchange_rates(ctx: CronContext) -> dict[str, float]:
    """Asks a bank that does not always answer."""
    ctx.log("Asking the bank for today's rates")
    time.sleep(random.uniform(0.2, 0.9))
    if random.random() < 0.3:
        raise ConnectionError("the bank answered 503 Service Unavailable")
    return {"USD": 1.08, "GBP": 0.85}


@cron("0 3 * * *", id="expire-carts", name="Expire carts", timezone="Europe/Lisbon")
def expire_carts(ctx: CronContext) -> dict[str, int]:
    """Empties the carts that were left a week ago."""
    ctx.log("Looking for carts left a week before", ctx.scheduled_at)
    return {"expired": random.randint(0, 40)}

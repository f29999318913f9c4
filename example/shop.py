"""A shop's background work: an ordinary Celery app, with two settings and one decorator from beatqueue."""

import os
from decimal import Decimal
from uuid import UUID

from celery import Celery
from pydantic import BaseModel, PositiveInt

from beatqueue import task

VALKEY_URL = os.environ.get("SHOP_VALKEY_URL", "redis://localhost:6379/0")

app = Celery("shop", broker=VALKEY_URL, backend="rpc://")
app.conf.broker_transport = "beatqueue:Transport"
app.conf.beat_scheduler = "beatqueue:Scheduler"
app.conf.beat_schedule = {"check-stock": {"task": "example.shop.check_stock", "schedule": 2.0}}
app.conf.worker_log_format = "%(asctime)s %(message)s"


class Line(BaseModel):
    product: str
    quantity: PositiveInt
    price: Decimal


@task(attempts=5)
def send_receipt(order_id: UUID, lines: list[Line]) -> Decimal:
    """The sender checks these arguments, and the worker gets them as the annotated types."""
    total = sum((line.quantity * line.price for line in lines), Decimal())
    print(f"Receipt for order {order_id.hex[:8]}: {len(lines)} lines, {total} EUR")
    return total


# Plain Celery tasks work as they always did.
@app.task
def book_courier(city):
    print(f"Courier booked for {city}")
    return f"parcel-to-{city.lower()}"


@app.task
def ask_for_review(customer):
    print(f"Asked {customer} for a review")


@app.task(ignore_result=True)
def check_stock():
    print("Stock checked")

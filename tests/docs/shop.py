"""The shop that the manual's examples speak of."""

import os
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace
from uuid import UUID, uuid4

from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column
from starlette.applications import Starlette

from beatqueue import Celery, CronContext, cron, task

app = celery_app = Celery("shop", broker=os.environ["SHOP_URL"], backend=os.environ["SHOP_URL"])
app.conf.beatqueue_database_url = "sqlite:///shop.sqlite3"
app.conf.beatqueue_admin_token = token = "a token for the manual's examples"
site, sent_mail = Starlette(), []


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[UUID] = mapped_column(primary_key=True)
    total: Mapped[str]


engine = create_engine("sqlite:///shop.sqlite3")
session = Session(engine, expire_on_commit=False)
order = Order(id=uuid4(), total="9.50")
orders = [order]
Trial = customers = SimpleNamespace()


@task(queue="email")
def send_receipt(order_id: UUID, total: Decimal) -> None:
    sent_mail.append(order_id)


@task(queue="billing")
def refund(order_id: UUID) -> None: ...


@task
def send_digest(user_id: int) -> None: ...


@cron("@yearly")
def expire_trials(ctx: CronContext) -> dict[str, int]:
    return {"expired": 3 if ctx.scheduled_at <= datetime(2027, 1, 1, tzinfo=UTC) else 0}


@cron("@yearly")
def report(ctx: CronContext) -> None: ...


def checkout(order):
    send_receipt.delay(order.id, order.total)

import traceback
from pathlib import Path

import pytest
from celery.exceptions import ImproperlyConfigured

from beatqueue.schedule.store.url import database_url, shown
from beatqueue.settings import Settings


def parse(text):
    return database_url(Settings(database_url=text), Path())


def test_the_default_is_a_file_in_the_working_directory():
    assert parse(None).database == str(Path.cwd() / "beatqueue.sqlite3")


@pytest.mark.parametrize(
    "scheme", ["postgres", " PostgreSQL", "postgresql+asyncpg", "db+postgresql+psycopg2"]
)
def test_any_spelling_of_postgres_is_taken(scheme):
    url = parse(f"{scheme}://shop:p%40ss/word@127.0.0.1/shop\n")
    assert (url.drivername, url.password, url.database) == ("postgresql+psycopg", "p@ss/word", "shop")


@pytest.mark.parametrize("text", ["u:hunter2@127.0.0.1/shop", "u@127.0.0.1/shop?password=hunter2"])
def test_the_url_is_shown_without_its_password(text):
    url = shown(parse(f"postgres://{text}"))
    assert url.endswith("@127.0.0.1/shop")
    assert "hunter2" not in url


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("postgresql://shop:a@hunter2@127.0.0.1/shop", "%40"),
        ("postgresql://shop:a@hunter2/b@127.0.0.1/shop", "%40"),
        ("postgresql://shop:hunter2/shop", "Write it as"),
        ("password=hunter2 dbname=shop", "Write it as"),
        ("oracle://shop:hunter2@127.0.0.1/shop", "'oracle', which is not supported"),
        ("sqlite://", "must name a file"),
        ("sqlite://data/beat.db", "must name a file"),
        ("sqlite:///:memory:", "must name a file"),
    ],
)
def test_an_unusable_url_is_refused_without_being_quoted(text, advice):
    with pytest.raises(ImproperlyConfigured, match=advice) as caught:
        parse(text)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))

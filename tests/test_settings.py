import subprocess
import sys
from types import SimpleNamespace

import pytest
from celery import Celery
from celery.exceptions import ImproperlyConfigured

from beatqueue.settings import load_settings

URL = "postgresql://shop:hunter2@127.0.0.1/shop"


def make_app(main="shop", **settings):
    app = Celery(main, set_as_current=False)
    app.conf.update(settings)
    return app


def django_app(**settings):
    app = Celery("shop", set_as_current=False)
    app.config_from_object(SimpleNamespace(**settings), namespace="CELERY")
    return app


def test_an_app_needs_no_settings():
    settings = load_settings(make_app())
    assert (settings.database_url, settings.namespace, settings.history_days) == (None, "shop", 30)


def test_an_app_without_a_name_is_in_the_default_namespace():
    assert load_settings(make_app(None)).namespace == "default"


def test_settings_are_read_from_the_app():
    settings = load_settings(make_app(beatqueue_database_url=URL, beatqueue_history_days="7"))
    assert (settings.database_url.get_secret_value(), settings.history_days) == (URL, 7)


@pytest.mark.parametrize("name", ["CELERY_BEATQUEUE_NAMESPACE", "BEATQUEUE_NAMESPACE"])
def test_settings_are_read_under_djangos_namespace(name):
    assert load_settings(django_app(**{name: "billing"})).namespace == "billing"


def test_the_environment_beats_the_app(monkeypatch):
    monkeypatch.setenv("BEATQUEUE_NAMESPACE", "staging")
    assert load_settings(make_app(beatqueue_namespace="billing")).namespace == "staging"


def test_empty_values_and_unknown_environment_names_are_ignored(monkeypatch):
    monkeypatch.setenv("BEATQUEUE_DATABASE_URL", "")
    monkeypatch.setenv("BEATQUEUE_SERVICE_PORT", "80")
    settings = load_settings(make_app(beatqueue_namespace=None, beatqueue_database_url=""))
    assert (settings.database_url, settings.namespace) == (None, "shop")


def test_a_misspelt_setting_suggests_the_right_name():
    with pytest.raises(ImproperlyConfigured, match=r"Did you mean beatqueue_database_url\?"):
        load_settings(make_app(beatqueue_db_url=URL))


def test_the_suggestion_is_spelt_as_django_settings_are():
    with pytest.raises(ImproperlyConfigured, match=r"Did you mean CELERY_BEATQUEUE_DATABASE_URL\?"):
        load_settings(django_app(CELERY_BEATQUEUE_DATABSE_URL=URL))


def test_a_setting_like_no_other_lists_them_all():
    with pytest.raises(ImproperlyConfigured, match="The settings are beatqueue_database_url, "):
        load_settings(make_app(beatqueue_colour="red"))


@pytest.mark.parametrize("days", [0, -1, "soon", float("nan"), float("inf")])
def test_a_bad_value_names_its_setting(days):
    with pytest.raises(ImproperlyConfigured, match="beatqueue_history_days: "):
        load_settings(make_app(beatqueue_history_days=days))


def test_the_password_is_in_no_error_repr_or_report():
    with pytest.raises(ImproperlyConfigured) as caught:
        load_settings(make_app(beatqueue_database_url=[URL]))
    app, django = make_app(beatqueue_database_url=URL), django_app(CELERY_BEATQUEUE_DATABASE_URL=URL)
    shown = f"{caught.value} {load_settings(app)!r} {app.bugreport()} {django.conf.table()}"
    assert "beatqueue_database_url: '********'" in shown
    assert "hunter2" not in shown


def test_settings_load_no_sqlalchemy():
    code = "import sys, beatqueue.settings; sys.exit('sqlalchemy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

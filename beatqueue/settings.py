"""The `beatqueue_*` settings of a Celery app."""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from celery.exceptions import ImproperlyConfigured
from pydantic import Field, SecretStr, StringConstraints, ValidationError
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

PREFIX = "beatqueue_"
DEFAULT_NAMESPACE = "default"
DEFAULT_HISTORY_DAYS = 30
MAX_HISTORY_DAYS = 36_500
MAX_NAMESPACE_LENGTH = 128


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True)

    # Celery masks this one in `report` and `inspect conf` because its name contains "database".
    database_url: SecretStr | None = None
    namespace: Annotated[
        str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_NAMESPACE_LENGTH)
    ] = DEFAULT_NAMESPACE
    history_days: Annotated[float, Field(gt=0, le=MAX_HISTORY_DAYS)] = DEFAULT_HISTORY_DAYS
    auto_migrate: bool = True
    # For an app whose own database is not the scheduler's.
    outbox_database_url: SecretStr | None = None
    # How many async tasks each child of beatqueue:Pool runs at once.
    async_concurrency: Annotated[int, Field(ge=1, le=50_000)] = 1000
    crons_dir: Path | None = None
    liveness_file: Path | None = None
    # Celery masks these because their names contain "token".
    admin_token: SecretStr | None = None
    admin_read_token: SecretStr | None = None

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """The environment beats the app's configuration, as `CELERY_BROKER_URL` does."""
        return env_settings, init_settings


def load_settings(app: Any) -> Settings:
    """Read and check the app's settings. Raises Celery's `ImproperlyConfigured`, which quotes no value."""
    try:
        return Settings(**{"namespace": app.main or DEFAULT_NAMESPACE, **_configured(app.conf.finalize())})
    except ValidationError as error:
        problems = (f"{PREFIX}{problem['loc'][0]}: {problem['msg']}." for problem in error.errors())
        raise ImproperlyConfigured(" ".join(problems)) from None


def _configured(conf: Any) -> dict[str, Any]:
    django_prefix = (conf.prefix or "").lower()
    values = {}
    for key in conf:
        plain_key = str(key).lower().removeprefix(django_prefix)
        if not plain_key.startswith(PREFIX):
            continue
        name = plain_key.removeprefix(PREFIX)
        if name not in Settings.model_fields:
            raise ImproperlyConfigured(f"{key} is not a setting. {_suggestion(key, name)}")
        if conf[key] not in (None, ""):
            values[name] = conf[key]
    return values


def _suggestion(key: str, name: str) -> str:
    def as_typed(field: str) -> str:
        return key[: len(key) - len(name)] + (field.upper() if key.isupper() else field)

    if close := get_close_matches(name, Settings.model_fields, n=1):
        return f"Did you mean {as_typed(close[0])}?"
    return f"The settings are {', '.join(map(as_typed, Settings.model_fields))}."

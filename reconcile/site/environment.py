"""The site's configuration: environment variables, over the same names in a TOML file."""

import json
import os
import secrets
import tempfile
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, urlsplit

from django.core.exceptions import ImproperlyConfigured

NAMES = (
    *("DATABASE_URL", "RECONCILE", "OPERATIONS", "RECONCILE_APPS", "RECONCILE_STAGES", "RECONCILE_URL"),
    *("RECONCILE_ENVIRONMENT", "RECONCILE_SECRET_KEY", "RECONCILE_ALLOWED_HOSTS", "RECONCILE_PROXIES"),
    *("RECONCILE_FILES", "RECONCILE_TIME_ZONE", "RECONCILE_LOG_LEVEL", "RECONCILE_PGBOUNCER"),
    *("EMAIL_HOST", "EMAIL_PORT", "EMAIL_HOST_USER", "EMAIL_HOST_PASSWORD", "EMAIL_USE_TLS", "EMAIL_USE_SSL"),
    *("DEFAULT_FROM_EMAIL", "OIDC_ISSUER", "OIDC_CLIENT_ID", "OIDC_CLIENT_SECRET", "OIDC_TRUST_EMAIL"),
)
DEMO_FILE = "demo.json"
_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def data_folder(environ: Mapping[str, str] = os.environ) -> Path:
    return Path(environ.get("RECONCILE_DATA") or ".data").expanduser().resolve()


class Environment:
    def __init__(self, environ: Mapping[str, str] = os.environ, *, with_file: bool = True) -> None:
        self.data = data_folder(environ)
        self._environ = {name: environ[name] for name in NAMES if environ.get(name)}
        named = environ.get("RECONCILE_CONFIG")
        path = Path(named) if named else self.data / "settings.toml"
        self._file = _read(path) if with_file and (named or path.exists()) else {}

    def _get(self, name: str, default: Any) -> Any:
        return self._environ.get(name, self._file.get(name, default))

    def text(self, name: str, default: str = "") -> str:
        return str(self._get(name, default)).strip()

    def number(self, name: str, default: int) -> int:
        if not (text := self.text(name, str(default))).isdecimal():
            raise ImproperlyConfigured(f"{name} must be a whole number, not {text!r}.")
        return int(text)

    def flag(self, name: str) -> bool:
        if (text := self.text(name, "false").lower()) not in _TRUTH:
            raise ImproperlyConfigured(f"{name} must be true or false, not {text!r}.")
        return _TRUTH[text]

    def names(self, name: str) -> list[str]:
        given = self._get(name, "")
        return list(map(str, given)) if isinstance(given, list) else str(given).replace(",", " ").split()

    def table(self, name: str) -> dict[str, Any]:
        """The file's table with the variable's JSON laid over it, so secrets can stay out of the file."""
        try:
            layers = self._file.get(name, {}), json.loads(self._environ.get(name, "{}"))
        except ValueError as error:
            raise ImproperlyConfigured(f"The environment variable {name} is not JSON: {error}.") from None
        if not all(isinstance(layer, dict) for layer in layers):
            raise ImproperlyConfigured(f"{name} must be a JSON object or a TOML table.")
        return _merged(*layers)

    def site_url(self) -> str:
        url = self.text("RECONCILE_URL", str(self.table("RECONCILE").get("BASE_URL", ""))).rstrip("/")
        parts = split_url("RECONCILE_URL", url)
        more = parts.path or parts.query or "@" in parts.netloc
        if url and (parts.scheme not in ("http", "https") or not parts.hostname or more):
            raise ImproperlyConfigured(
                "RECONCILE_URL must be a scheme and a host, as in https://example.com."
            )
        return f"{parts.scheme}://{parts.netloc}" if url else ""

    def make_data_folder(self) -> Path:
        try:
            self.data.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise ImproperlyConfigured(
                f"The data folder {self.data} cannot be made: {error.strerror}. Set RECONCILE_DATA."
            ) from None
        return self.data

    def secret_key(self) -> str:
        if given := self.text("RECONCILE_SECRET_KEY"):
            return given
        path = self.make_data_folder() / "secret_key"
        try:
            if not path.exists():
                # Processes that start together must all end up with the one key that won.
                with tempfile.NamedTemporaryFile("w", dir=self.data) as draft, suppress(FileExistsError):
                    draft.write(secrets.token_urlsafe(50))
                    draft.flush()
                    os.fsync(draft.fileno())
                    os.link(draft.name, path)
            return path.read_text().strip()
        except OSError as error:
            raise ImproperlyConfigured(
                f"The secret key cannot be kept in {path}: {error.strerror}. Set RECONCILE_SECRET_KEY."
            ) from None


def split_url(name: str, url: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        parts.port  # noqa: B018 It is checked only when it is read.
    except ValueError:
        raise ImproperlyConfigured(f"{name} has a host or a port that cannot be read.") from None
    return parts


def _read(path: Path) -> dict[str, Any]:
    try:
        found = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ImproperlyConfigured(f"The settings file {path} cannot be read: {error}.") from None
    for name in sorted(found.keys() - set(NAMES)):
        hint = "".join(f" Did you mean {near!r}?" for near in get_close_matches(name.upper(), NAMES, n=1))
        raise ImproperlyConfigured(f"{path} has {name!r}, which is not a setting of the site.{hint}")
    return found


def _merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    both = {name for name in over if isinstance(over[name], dict) and isinstance(under.get(name), dict)}
    return {**under, **over, **{name: _merged(under[name], over[name]) for name in both}}

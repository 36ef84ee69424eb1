"""Django's settings for the standalone site, from an `Environment`."""

import logging
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import dj_database_url
import django
from django.core.exceptions import ImproperlyConfigured

from reconcile.core import redaction
from reconcile.site.environment import Environment, split_url

Settings = dict[str, Any]

DATABASE_FILE = "db.sqlite3"
LOOPBACK = ["localhost", "127.0.0.1", "[::1]"]

_HERE = Path(__file__).resolve().parent
# A wheel has the repository's templates/ inside this package.
_TEMPLATES = _HERE / "templates" if (_HERE / "templates").is_dir() else _HERE.parent.parent / "templates"


def site_settings(env: Environment, *, keeps_data: bool = True) -> Settings:
    """Without `keeps_data` there is no database and no kept key, and nothing is written."""
    found = {**_project(env), **_address(env), **_sign_in(env), **_mail(env), "LOGGING": _logging(env)}
    if keeps_data:
        return {**found, "SECRET_KEY": env.secret_key(), "DATABASES": {"default": _database(env)}}
    nowhere = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    return {**found, "SECRET_KEY": "signs nothing", "DATABASES": {"default": nowhere}}


def _project(env: Environment) -> Settings:
    options = env.table("RECONCILE")
    given = {"ENVIRONMENT": env.text("RECONCILE_ENVIRONMENT"), "BASE_URL": env.site_url()}
    contrib = ("auth", "contenttypes", "sessions", "messages", "staticfiles")
    processors = [
        "django.template.context_processors.request",
        "django.contrib.auth.context_processors.auth",
        "django.contrib.messages.context_processors.messages",
    ]
    return {
        "RECONCILE": {**options, **{name: value for name, value in given.items() if value}},
        "OPERATIONS": env.table("OPERATIONS"),
        "SITE_STAGES": env.names("RECONCILE_STAGES"),
        "INSTALLED_APPS": [
            *(f"django.contrib.{name}" for name in contrib),
            *("axes", "django_q", "django_tables2", "reconcile", "reconcile.site", "operations"),
            *env.names("RECONCILE_APPS"),
        ],
        "MIDDLEWARE": [
            "django.middleware.security.SecurityMiddleware",
            "whitenoise.middleware.WhiteNoiseMiddleware",
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.middleware.common.CommonMiddleware",
            "django.middleware.csrf.CsrfViewMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
            "django.contrib.messages.middleware.MessageMiddleware",
            "django.middleware.clickjacking.XFrameOptionsMiddleware",
            "reconcile.site.middleware.as_the_viewer_sees",
            "axes.middleware.AxesMiddleware",
        ],
        "TEMPLATES": [
            {
                "BACKEND": "django.template.backends.django.DjangoTemplates",
                "DIRS": [_TEMPLATES],
                "APP_DIRS": True,
                "OPTIONS": {"context_processors": processors},
            }
        ],
        "ROOT_URLCONF": "reconcile.site.urls",
        "WSGI_APPLICATION": "reconcile.site.wsgi.application",
        "DEFAULT_AUTO_FIELD": "django.db.models.BigAutoField",
        "TIME_ZONE": _zone(env),
        "MEDIA_ROOT": str(Path(env.text("RECONCILE_FILES") or env.data / "files").resolve()),
        "STATIC_URL": "/static/",
        "WHITENOISE_USE_FINDERS": True,  # So there is nothing to collect.
        "Q_CLUSTER": {"timeout": 30, "retry": 60},  # Unused, but django-q2 warns about its own defaults.
    }


def _zone(env: Environment) -> str:
    name = env.text("RECONCILE_TIME_ZONE", "UTC")
    try:
        return name if name == "UTC" else ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ImproperlyConfigured("RECONCILE_TIME_ZONE must name a zone, such as Europe/Berlin.") from None


def _database(env: Environment) -> Settings:
    if not (url := env.text("DATABASE_URL")):
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": str(env.make_data_folder() / DATABASE_FILE)}
    if url.partition(":")[0] not in ("postgres", "postgresql", "sqlite"):
        raise ImproperlyConfigured("DATABASE_URL must begin with postgres://, postgresql:// or sqlite://.")
    try:
        database: Settings = dict(dj_database_url.parse(url, conn_max_age=60, conn_health_checks=True))
    except ValueError:
        raise ImproperlyConfigured(
            "DATABASE_URL cannot be read. Percent-encode any @, / or # in its password."
        ) from None
    if database["NAME"] == ":memory:":
        raise ImproperlyConfigured("DATABASE_URL names no file, as sqlite:////srv/db.sqlite3 does.")
    if "postgresql" in database["ENGINE"]:
        database["OPTIONS"] = {"connect_timeout": 10, **database.get("OPTIONS", {})}
        database["DISABLE_SERVER_SIDE_CURSORS"] = env.flag("RECONCILE_PGBOUNCER")
    return database


def _address(env: Environment) -> Settings:
    url = env.site_url()
    host, https = urlsplit(url).hostname or "", url.startswith("https:")
    proxies = env.number("RECONCILE_PROXIES", int(https))
    own = [f"[{host}]" if ":" in host else host] if host else []
    return {
        "ALLOWED_HOSTS": [*own, *env.names("RECONCILE_ALLOWED_HOSTS"), *LOOPBACK],
        "CSRF_TRUSTED_ORIGINS": [url] if url else [],
        "CSRF_FAILURE_VIEW": "reconcile.site.errors.stale_form",
        "SITE_PROXIES": proxies,
        "SECURE_PROXY_SSL_HEADER": ("HTTP_X_FORWARDED_PROTO", "https") if proxies else None,
        "SECURE_REDIRECT_EXEMPT": [r"^health/", r"^metrics/?$"],
        "SECURE_HSTS_SECONDS": 31_536_000 if https else 0,
        **dict.fromkeys(["SECURE_SSL_REDIRECT", "SESSION_COOKIE_SECURE", "CSRF_COOKIE_SECURE"], https),
        **dict.fromkeys(["SECURE_HSTS_INCLUDE_SUBDOMAINS", "SECURE_HSTS_PRELOAD"], https),
    }


def _sign_in(env: Environment) -> Settings:
    validators = [
        {"NAME": f"django.contrib.auth.password_validation.{name}Validator", "OPTIONS": options}
        for name, options in {
            "MinimumLength": {"min_length": 12},
            "UserAttributeSimilarity": {},
            "CommonPassword": {},
            "NumericPassword": {},
        }.items()
    ]
    oidc = _oidc(env)
    return {
        "LOGIN_URL": "site:sign-in",
        "LOGIN_REDIRECT_URL": "site:home",
        "LOGOUT_REDIRECT_URL": "site:sign-in",
        "AUTH_PASSWORD_VALIDATORS": validators,
        "AUTHENTICATION_BACKENDS": [
            "axes.backends.AxesStandaloneBackend",
            "django.contrib.auth.backends.ModelBackend",
            *(["reconcile.site.accounts.oidc.Backend"] if oidc["OIDC_ISSUER"] else []),
        ],
        # By name alone, anyone could lock an approver out. By address alone, one typist could lock an office.
        "AXES_LOCKOUT_PARAMETERS": [["username", "ip_address"]],
        "AXES_FAILURE_LIMIT": 5,
        "AXES_COOLOFF_TIME": timedelta(minutes=15),
        "AXES_RESET_ON_SUCCESS": True,
        "AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT": False,
        "AXES_CLIENT_IP_CALLABLE": "reconcile.site.accounts.lockout.address_of",
        "AXES_USERNAME_CALLABLE": "reconcile.site.accounts.lockout.name_tried",
        "AXES_LOCKOUT_CALLABLE": "reconcile.site.accounts.lockout.locked_out",
        "AXES_WHITELIST_CALLABLE": "reconcile.site.accounts.lockout.is_single_sign_on",
        "AXES_ENABLE_ADMIN": False,
        "AXES_VERBOSE": False,
        **oidc,
    }


def _oidc(env: Environment) -> Settings:
    if not (issuer := env.text("OIDC_ISSUER")):
        return {"OIDC_ISSUER": ""}
    if not find_spec("mozilla_django_oidc"):
        raise ImproperlyConfigured("OIDC_ISSUER needs an extra: pip install 'reconcile-console[oidc]'.")
    if not (env.text("OIDC_CLIENT_ID") and env.text("OIDC_CLIENT_SECRET")):
        raise ImproperlyConfigured("OIDC_ISSUER needs OIDC_CLIENT_ID and OIDC_CLIENT_SECRET.")
    parts = split_url("OIDC_ISSUER", issuer)
    if parts.scheme != "https" and parts.hostname not in ("localhost", "127.0.0.1", "::1"):
        raise ImproperlyConfigured("OIDC_ISSUER must begin with https://.")
    return {
        "OIDC_ISSUER": issuer,
        "OIDC_TRUST_EMAIL": env.flag("OIDC_TRUST_EMAIL"),
        "OIDC_RP_CLIENT_ID": env.text("OIDC_CLIENT_ID"),
        "OIDC_RP_CLIENT_SECRET": env.text("OIDC_CLIENT_SECRET"),
        "OIDC_RP_SIGN_ALGO": "RS256",
        "OIDC_USE_PKCE": True,
        "OIDC_CREATE_USER": False,
        "OIDC_TIMEOUT": 10,
        "OIDC_AUTHENTICATION_CALLBACK_URL": "site:oidc-callback",
    }


def _mail(env: Environment) -> Settings:
    if env.flag("EMAIL_USE_TLS") and env.flag("EMAIL_USE_SSL"):  # Django would say so at the first alert.
        raise ImproperlyConfigured("Set EMAIL_USE_TLS or EMAIL_USE_SSL, and not both.")
    server = {
        "host": env.text("EMAIL_HOST", "localhost"),
        "port": env.number("EMAIL_PORT", 25),
        "timeout": 10,
    }
    server |= {"use_tls": env.flag("EMAIL_USE_TLS"), "use_ssl": env.flag("EMAIL_USE_SSL")}
    user, password = env.text("EMAIL_HOST_USER"), env.text("EMAIL_HOST_PASSWORD")
    redaction.protect(password)
    found: Settings = {"DEFAULT_FROM_EMAIL": env.text("DEFAULT_FROM_EMAIL", "reconcile@localhost")}
    if django.VERSION >= (6, 1):
        return found | {
            "MAILERS": {"default": {"OPTIONS": {**server, "username": user, "password": password}}}
        }
    server |= {"host_user": user, "host_password": password}
    return found | {f"EMAIL_{name.upper()}": value for name, value in server.items()}


def _logging(env: Environment) -> Settings:
    level = env.text("RECONCILE_LOG_LEVEL", "info").upper()
    if level not in logging.getLevelNamesMapping():
        raise ImproperlyConfigured(
            f"RECONCILE_LOG_LEVEL must be debug, info, warning or error, not {level!r}."
        )
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"json": {"()": "reconcile.logs.JsonFormatter"}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
        "root": {"handlers": ["stderr"], "level": "WARNING"},
        "loggers": {
            "django": {"handlers": [], "level": "WARNING"},
            "axes": {"level": "ERROR"},  # django-axes's warnings quote the request.
            "reconcile": {"level": level},
            "operations": {"level": level},
        },
    }
